"""Rewrites of a logical plan, one to a file. `optimizer.RULES` gives their order.

They may import `physical` and `estimates`.
"""
