"""This package writes a result as files, so that a failure leaves what was there. Start at `parquet_writer`.

It may import `parquet` and `files`.
"""
