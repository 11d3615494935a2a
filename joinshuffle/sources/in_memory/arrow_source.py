"""This kind of source opens a pyarrow Table or RecordBatch."""

import pyarrow as pa

from joinshuffle.sources.memory_table import MemoryTable
from joinshuffle.sources.source_kind import OpenRequest, SourceKind


def _takes(request: OpenRequest) -> bool:
    return isinstance(request.source, pa.Table | pa.RecordBatch)


def _open(request: OpenRequest) -> MemoryTable:
    data = request.source
    return MemoryTable(data if isinstance(data, pa.Table) else pa.Table.from_batches([data]), request.partitions)


ARROW_TABLE = SourceKind(_takes, _open)
