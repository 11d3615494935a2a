"""Check a write's arguments, and say which columns go into files and which into folders' names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.types import logical_type, sql_name
from joinshuffle.sources.files.partition_values import can_name_folders

CODECS = ("snappy", "zstd", "gzip", "brotli", "lz4", "none")
PANDAS_INDEX = re.compile(r"__index_level_[0-9]+__")  # pandas saves an index that has no name under these names

Outputs = tuple[tuple[str, Column], ...]


@dataclass(frozen=True)
class Layout:
    outputs: Outputs
    partition_names: tuple[str, ...] = ()
    keys: tuple[Column, ...] = ()  # Rows that agree in these belong in one folder, and arrive together.
    compression: str = CODECS[0]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([column.result_field(name) for name, column in self.outputs])

    @property
    def stored(self) -> Outputs:
        return tuple(output for output in self.outputs if output[0] not in self.partition_names)

    @property
    def partitions(self) -> Outputs:
        return tuple((name, dict(self.outputs)[name]) for name in self.partition_names)


def checked_codec(compression: Any) -> str:
    codec = "none" if compression is None else str(compression).lower().replace("uncompressed", "none")
    if codec not in CODECS:
        raise Error(f"compression must be one of {', '.join(CODECS)}, not {compression!r}.")
    return codec


def written_positions(names: Sequence[str]) -> list[int]:
    """Returns the columns to write, and refuses a repeated name.

    A join of two of pandas' files repeats their old row labels, which label no row of the result and are left out.
    """
    counts = Counter(map(str.lower, names))
    kept = [at for at, name in enumerate(names) if counts[name.lower()] == 1 or not PANDAS_INDEX.fullmatch(name)]
    if repeated := [names[at].lower() for at in kept or range(len(names)) if counts[names[at].lower()] > 1]:
        raise Error(f'Two columns are named "{repeated[0]}", which readers refuse. Rename one with AS.')
    return kept


def partition_names(schema: pa.Schema, partition_by: Any) -> tuple[str, ...]:
    """Checks a name or a list of them, and returns them in the schema's own spelling."""
    given = () if partition_by is None else [partition_by] if isinstance(partition_by, str) else partition_by
    if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
        raise Error(f"partition_by must be a column's name or a list of names, not {partition_by!r}.")
    fields, names = {field.name.lower(): field for field in schema}, []
    for name in given:
        if not name or (field := fields.get(name.lower())) is None:
            raise Error(f'Cannot partition by the unknown column "{name}": there are {", ".join(schema.names)}.')
        if field.name in names:
            raise Error(f'partition_by names "{name}" twice.')
        if not can_name_folders(kind := logical_type(field)):
            raise Error(
                f'Cannot partition by "{name}", since a folder\'s name cannot hold a value of type {sql_name(kind)}. '
                "Cast it to text, a number, a date, a timestamp or a boolean."
            )
        names.append(field.name)
    if len(names) == len(schema):
        raise Error(f"Cannot partition by every column ({', '.join(names)}): a Parquet file needs one of its own.")
    return tuple(names)
