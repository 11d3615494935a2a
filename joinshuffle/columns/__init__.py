"""Holds rows in memory as batches of Arrow arrays, and converts them to bytes, results and pandas.

It may import `plan`, `kernels` and `common`.
"""
