"""Implements the scalar functions and operators, in folders by kind. `function_table` lists them all.

They may import `casts`, `rendering` and `values`.
"""
