"""Each file here is one rewrite of a logical plan. `optimizer.RULES` gives their order.

They may import `physical` and `estimates`.
"""
