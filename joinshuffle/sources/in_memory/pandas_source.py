"""This kind of source opens a pandas DataFrame."""

import sys

from joinshuffle.columns.pandas_io import from_pandas
from joinshuffle.sources.memory_table import MemoryTable
from joinshuffle.sources.source_kind import OpenRequest, SourceKind


def _takes(request: OpenRequest) -> bool:
    pandas = sys.modules.get("pandas")  # Whoever has a DataFrame has imported pandas.
    return pandas is not None and isinstance(request.source, pandas.DataFrame)


def _open(request: OpenRequest) -> MemoryTable:
    return MemoryTable(from_pandas(request.source), request.partitions)


PANDAS_FRAME = SourceKind(_takes, _open)
