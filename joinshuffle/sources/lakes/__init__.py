"""This package reads Delta and Iceberg tables. Their libraries list a snapshot's files, and `parquet` reads those.

It may import `parquet` and `files`. Only the client imports deltalake or pyiceberg, and only when a table needs it.
"""
