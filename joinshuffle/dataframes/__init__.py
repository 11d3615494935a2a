"""This package provides `js.merge`, which runs a pandas merge of pandas or Dask DataFrames as a join.

It may import any layer but `cli` and `api`.
"""
