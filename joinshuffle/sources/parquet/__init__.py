"""This package reads Parquet files as a table, bucketed or not. Start at `parquet_table`.

It may import `files` and the loose modules of `sources`, other than `opening`.
"""
