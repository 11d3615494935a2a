"""From whatever a user registers to a `Table`."""

import numbers
import os
import sys
from typing import Any

import pyarrow as pa

from joinshuffle.columns.pandas_io import from_pandas
from joinshuffle.errors import Error
from joinshuffle.sources.files import Location
from joinshuffle.sources.memory import MemoryTable
from joinshuffle.sources.parquet_table import ParquetTable
from joinshuffle.sources.table import Table

MAX_PARTITIONS = 1 << 20  # one for each hash bucket


def open_table(source: object, *, partitions: int | None = None) -> Table:
    """A table over a Parquet file or folder, a pyarrow Table or RecordBatch, or a pandas DataFrame."""
    if partitions is not None:
        partitions = _checked_partitions(partitions)
    if isinstance(source, str | os.PathLike):
        return ParquetTable.open(Location.parse(os.fsdecode(source)), partitions)
    if isinstance(source, pa.RecordBatch):
        return MemoryTable(pa.Table.from_batches([source]), partitions)
    if isinstance(source, pa.Table):
        return MemoryTable(source, partitions)
    pandas = sys.modules.get("pandas")  # whoever has a DataFrame has imported it
    if pandas and isinstance(source, pandas.DataFrame):
        return MemoryTable(from_pandas(source), partitions)
    kind = f"{type(source).__module__.partition('.')[0]}.{type(source).__name__}".removeprefix("builtins.")
    raise Error(
        f"cannot make a table from a {kind}: "
        "pass the path of a Parquet file or folder, a pyarrow Table or a pandas DataFrame"
    )


def _checked_partitions(partitions: Any) -> int:
    is_whole = isinstance(partitions, numbers.Integral) and not isinstance(partitions, bool)
    if not is_whole or not 1 <= partitions <= MAX_PARTITIONS:
        raise Error(f"partitions must be a whole number from 1 to {MAX_PARTITIONS}, not {partitions!r}")
    return int(partitions)
