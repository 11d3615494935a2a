"""This package runs a lazy DataFrame's query from inside Dask's graph: one task drives it, and others read the result.

Of `dataframes`, it may import `lifting`, `merges` and `conversion`.
"""
