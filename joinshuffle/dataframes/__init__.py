"""The door for pandas and Dask DataFrames: `js.merge`, which means what pandas means and runs as a join.

It may import any layer but `cli` and `api`.
"""
