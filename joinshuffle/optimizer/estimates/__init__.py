"""This folder estimates each node's rows and bytes. Estimates choose between plans, and never decide an answer.

It imports no other folder of `optimizer`.
"""
