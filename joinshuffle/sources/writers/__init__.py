"""Writing a result as files, so that a failure leaves what was there before. Start at `parquet_writer`.

It may import `parquet` and `files`.
"""
