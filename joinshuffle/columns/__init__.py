"""Rows in memory: the batch of Arrow arrays, its encodings, and conversion to bytes, results and pandas.

It may import `plan` and `kernels`.
"""
