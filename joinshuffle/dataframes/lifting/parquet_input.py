"""`read_parquet` becomes a scan of the same files, for the columns that Dask would read without changing a value."""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pyarrow as pa

from joinshuffle.cluster.dask_internals.frame_parquet import ParquetRead
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.common.redaction import secrets_of
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.lifting.facts import Compute, Found, Survey
from joinshuffle.dataframes.merges.merge_dtypes import dtypes_of
from joinshuffle.errors import Error
from joinshuffle.plan.types import BIGINT, BLOB, BOOLEAN, DATE, TEXT, is_scalar_key, logical_type
from joinshuffle.sources.files.listing import Listing
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.parquet.numbered_table import NumberedTable
from joinshuffle.sources.parquet.parquet_table import ParquetTable
from joinshuffle.sources.table import ROW_NUMBER, Table

_OBJECT = np.dtype(object)


@dataclass(frozen=True)
class _Unopened:
    """This stands for the table until its footers are read, and serves only to find the columns that a plan needs."""

    schema: pa.Schema
    rows: int = 0


@dataclass(frozen=True)
class ParquetInput:
    step: Step
    read: ParquetRead

    @property
    def name(self) -> str:
        return re.split(r"[.?]", posixpath.basename(self._root))[0] or "read_parquet"

    @property
    def _root(self) -> str:
        """Return the one file, or else the deepest folder that has all the files."""
        first, last = min(self.read.paths), max(self.read.paths)
        return first if first == last else posixpath.commonprefix([first, last]).rpartition("/")[0]

    def guess(self) -> Survey:
        meta, stored = self.read.meta, self.read.index_fields
        fields = [*(stored if len(stored) == meta.index.nlevels else [None] * meta.index.nlevels), *meta.columns]
        found = {at: self._guessed(*column) for at, column in enumerate(zip(fields, dtypes_of(meta), strict=True))}
        return Survey(cast(Table, _Unopened(self.read.schema.append(pa.field(ROW_NUMBER, BIGINT)))), found)

    def _guessed(self, field: Any, dtype: Any) -> Found | str:
        if not isinstance(field, str) or (at := self.read.schema.get_field_index(field)) < 0:
            return "its index, which the files do not store, is used"
        kind, carrier = logical_type(self.read.schema.field(at)), Carrier.of(dtype)
        if carrier.is_object and kind in (TEXT, BLOB, DATE):
            carrier = Carrier(dtype, kind)
        if carrier.is_categorical or logical_type(carrier.type) != kind:
            return f"Dask makes {dtype} of the {kind} in column {field}"
        if carrier.numpy_kind in ("i", "u", "b"):
            return Found(field, carrier, may_lack=False)
        return Found(field, carrier, has_nan=carrier.dtype.kind == "f")

    def survey(self, positions: Collection[int], compute: Compute | None) -> Survey | str:
        filesystem, guessed = self.read.filesystem, self.guess().found
        location = Location(filesystem, self._root, secrets_of("", filesystem.storage_options))
        try:
            with location.reporting(f"cannot read {location}", "a file is gone"):
                files = location.map(lambda path: location.file(filesystem.info(path)), self.read.paths)
            table = _opened(location, tuple(files))
            return Survey(table, {at: _checked(guessed[at], table.table) for at in positions})
        except Error as problem:
            return str(problem)


@functools.lru_cache(maxsize=32)
def _opened(location: Location, files: Sequence[File]) -> NumberedTable:
    """Open the files once for as long as they stay the same, since their statistics take a while to gather."""
    return NumberedTable(ParquetTable.open(Listing(location, ()), files, None))


def _checked(guess: Found | str, table: ParquetTable) -> Found | str:
    if isinstance(guess, str):
        return guess
    field, carrier = guess.field, guess.carrier
    if table.stored_types(field) != {kind := logical_type(carrier.type)}:
        return f"column {field} is not {kind} in every file"
    has_nulls = table.has_nulls(field) if is_scalar_key(kind) else None
    if has_nulls is False or guess.may_lack:
        return Found(field, carrier, may_lack=has_nulls is not False or guess.has_nan, has_nan=guess.has_nan)
    if kind != BOOLEAN:
        return Found(field, carrier, has_gap=has_nulls)
    return Found(field, Carrier(_OBJECT, BOOLEAN)) if has_nulls else f"column {field} may have NULLs among booleans"
