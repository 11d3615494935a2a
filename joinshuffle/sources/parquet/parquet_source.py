"""This kind of source opens Parquet files."""

from joinshuffle.sources.files.formats import PARQUET
from joinshuffle.sources.parquet.parquet_table import ParquetTable
from joinshuffle.sources.source_kind import OpenRequest, SourceKind


def _takes(request: OpenRequest) -> bool:
    return request.csv is None and request.formats.keys() == {PARQUET}


def _open(request: OpenRequest) -> ParquetTable:
    assert request.listing
    return ParquetTable.open(request.listing, request.files, request.partitions)


PARQUET_FILES = SourceKind(_takes, _open, PARQUET)
