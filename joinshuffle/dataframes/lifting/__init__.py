"""This package translates steps of a Dask DataFrame program into a plan that means exactly the same.

`step_table` lists the steps that can be lifted, and `cutting` chooses which of them are. Nothing here runs: what only
the data can tell is asked for as `facts`. Of `dataframes`, it may import `merges` and `conversion`.
"""
