"""This kind of source opens any stream of Arrow batches, such as a Polars DataFrame or a DuckDB result."""

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.sources.memory_table import MemoryTable
from joinshuffle.sources.source_kind import OpenRequest, SourceKind


def _takes(request: OpenRequest) -> bool:
    # The result of DuckDB's `execute` is no stream itself, but gives one.
    return hasattr(request.source, "__arrow_c_stream__") or hasattr(request.source, "to_arrow_reader")


def _open(request: OpenRequest) -> MemoryTable:
    source = request.source
    try:
        stream = source if hasattr(source, "__arrow_c_stream__") else source.to_arrow_reader()
        data = pa.RecordBatchReader.from_stream(stream).read_all()
    except Exception as problem:  # Each library raises classes of its own.
        raise Error(f"cannot make a table from this {request.type_name}: {problem}") from None
    return MemoryTable(data, request.partitions)


ARROW_STREAM = SourceKind(_takes, _open)
