"""This package reads a Dask DataFrame as a table.

It may import the loose modules of `sources`, other than `opening`.
"""
