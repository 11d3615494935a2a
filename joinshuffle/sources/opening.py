"""From whatever a user registers to a `Table`."""

import numbers
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from joinshuffle.columns.pandas_io import from_pandas
from joinshuffle.errors import Error
from joinshuffle.sources.csv.csv_options import CsvOptions
from joinshuffle.sources.csv.csv_table import CsvTable
from joinshuffle.sources.files.formats import CSV, PARQUET, format_of
from joinshuffle.sources.files.listing import Listing
from joinshuffle.sources.memory_table import MemoryTable
from joinshuffle.sources.parquet.parquet_table import ParquetTable
from joinshuffle.sources.table import Table

MAX_PARTITIONS = 1 << 20  # one for each hash bucket


def open_table(
    source: object,
    *,
    partitions: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    csv: Mapping[str, Any] | None = None,
) -> Table:
    """A table over Parquet or CSV files, a pandas DataFrame, or anything that gives a stream of Arrow batches."""
    if partitions is not None:
        partitions = _checked_partitions(partitions)
    paths: Sequence[Any] = source if isinstance(source, list | tuple) and source else [source]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        return _open_files(Listing.of(list(map(os.fsdecode, paths)), storage_options), partitions, csv)
    if storage_options is not None or csv is not None:
        raise Error("storage_options and csv are for files, and this source is not a path")
    if isinstance(source, pa.RecordBatch):
        return MemoryTable(pa.Table.from_batches([source]), partitions)
    if isinstance(source, pa.Table):
        return MemoryTable(source, partitions)
    pandas = sys.modules.get("pandas")  # whoever has a DataFrame has imported it
    if pandas and isinstance(source, pandas.DataFrame):
        return MemoryTable(from_pandas(source), partitions)
    kind = f"{type(source).__module__.partition('.')[0]}.{type(source).__name__}".removeprefix("builtins.")
    if hasattr(source, "__arrow_c_stream__") or hasattr(source, "to_arrow_reader"):
        return MemoryTable(_streamed(source, kind), partitions)
    raise Error(
        f"cannot make a table from a {kind}: "
        "pass the path of Parquet or CSV files, a DataFrame, a pyarrow Table, or anything with __arrow_c_stream__"
    )


def _open_files(listing: Listing, partitions: int | None, csv: Mapping[str, Any] | None) -> Table:
    options = CsvOptions.checked({} if csv is None else csv)
    location, files = listing.location, listing.files()
    example_of = {format_of(path): path for path in map(location.shown, files)}
    # With `csv`, the user says what a misnamed file holds. Beside files that are named as CSV, it is a stray.
    if csv is None or CSV in example_of:
        for name, path in example_of.items():
            if name not in (CSV, PARQUET):
                raise Error(
                    f"{path} is named as {name}, and only Parquet and CSV files can be read. "
                    "Convert it, or choose the table's files with a glob, such as *.parquet or *.csv"
                )
    if csv is None and len(example_of) > 1:
        raise Error(
            f"{example_of[CSV]} is named as a CSV file, and {example_of[PARQUET]} is not. "
            "Choose the table's files with a glob, such as *.parquet or *.csv"
        )
    if csv is not None or CSV in example_of:
        return CsvTable(listing, files, options, partitions)
    return ParquetTable.open(listing, files, partitions)


def _streamed(source: Any, kind: str) -> pa.Table:
    """The result of DuckDB's `execute` is no stream itself, but gives one."""
    try:
        stream = source if hasattr(source, "__arrow_c_stream__") else source.to_arrow_reader()
        return pa.RecordBatchReader.from_stream(stream).read_all()
    except Exception as problem:  # each library has classes of its own
        raise Error(f"cannot make a table from this {kind}: {problem}") from None


def _checked_partitions(partitions: Any) -> int:
    is_whole = isinstance(partitions, numbers.Integral) and not isinstance(partitions, bool)
    if not is_whole or not 1 <= partitions <= MAX_PARTITIONS:
        raise Error(f"partitions must be a whole number from 1 to {MAX_PARTITIONS}, not {partitions!r}")
    return int(partitions)
