"""How many rows and bytes each node will give. Estimates choose between plans, and never decide an answer.

It imports no other folder of `optimizer`.
"""
