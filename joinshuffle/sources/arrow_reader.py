"""Open pyarrow's Parquet reader, with the options that every reading needs."""

from typing import Any

import pyarrow.parquet as pq

from joinshuffle.columns.library_versions import parquet_reader_options


def open_reader(stream: Any, large_binary: bool = False, **options: Any) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    options |= parquet_reader_options(large_binary)
    try:
        # In nanoseconds, Spark's INT96 timestamps would silently wrap outside the years 1677 to 2262.
        reader.open(stream, coerce_int96_timestamp_unit="us", pre_buffer=False, **options)
    except OSError as problem:
        if "Logical type Undefined" not in str(problem):
            raise
        raise OSError("a column has a type, such as VARIANT, that only a newer pyarrow reads") from None
    return reader
