"""The scalar functions and operators. `function_table` lists them all, and the folders implement them by kind.

They may import `casts` and `values`.
"""
