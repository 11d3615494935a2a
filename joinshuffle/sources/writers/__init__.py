"""This package writes a result as files, so that a failure leaves what was there.

Workers run `file_writer`. The client commits their files to a folder in `parquet_writer`, or to a table in `delta`.
It may import `parquet`, `lakes` and `files`.
"""
