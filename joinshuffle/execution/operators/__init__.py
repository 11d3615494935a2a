"""Operators are algorithms over streams of batches, within a memory budget. They know nothing of Dask.

Of `execution`, they may import only `memory`.
"""
