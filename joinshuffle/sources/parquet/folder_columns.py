"""A folder's name holds a value but not its type, so each file that we write records its partition columns' types.

The record is in the footer, so that it travels with the file through a glob, a copy or a partial overwrite.
"""

from __future__ import annotations

import base64
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from joinshuffle.columns.boundary import categories_of, empty_table, positions_in
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.types import engine_type, is_ordered
from joinshuffle.sources.files.hive import folder_constants
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.parquet.parquet_footer import Footer
from joinshuffle.sources.schemas import united_schema

RECORD_KEY = b"joinshuffle.partitions"
_POSITION = b"position"
_MOST_UNORDERED_CATEGORIES = 256  # Every file repeats the categories, which only an order makes necessary.


class Recorded(NamedTuple):
    field: pa.Field
    position: int  # among all the table's columns
    empty: pa.Array  # It has no rows, but a categorical's has the categories.


def record_of(outputs: Sequence[tuple[str, Column]], names: Sequence[str]) -> bytes:
    """Describes the outputs with these names, as an Arrow IPC stream without rows, in Base64."""
    fields, arrays = [], []
    for position, (name, column) in enumerate(outputs):
        if name in names:
            field, categories = column.result_field(name), column.categories
            array = empty_table(pa.schema([field])).column(0).chunk(0)
            if categories is not None and (column.ordered or len(categories) <= _MOST_UNORDERED_CATEGORIES):
                entries = categories.cast(field.type.value_type)
                array = pa.DictionaryArray.from_arrays(array.indices, entries, ordered=field.type.ordered)
            fields.append(field.with_metadata({_POSITION: str(position)}))
            arrays.append(array)
    with pa.ipc.new_stream(stream := pa.BufferOutputStream(), schema := pa.schema(fields)) as writer:
        writer.write_batch(pa.record_batch(arrays, schema=schema))
    return base64.b64encode(stream.getvalue())


def recorded_in(footer: Footer) -> tuple[Recorded, ...]:
    record = (footer.metadata.metadata or {}).get(RECORD_KEY)
    return _decoded(record) if record else ()


@functools.lru_cache(maxsize=64)
def _decoded(record: bytes) -> tuple[Recorded, ...]:
    try:
        batch = pa.ipc.open_stream(base64.b64decode(record)).read_next_batch()
        batch.validate(full=True)
        return tuple(
            Recorded(field.remove_metadata(), int((field.metadata or {})[_POSITION]), array)
            for field, array in zip(batch.schema, batch.columns, strict=True)
        )
    except (ValueError, KeyError, OSError, StopIteration, pa.ArrowException):
        return ()


class FolderColumns:
    """Has the columns that a table's files get from their folders, in the recorded types where all values fit those."""

    def __init__(self, location: Location, footers: Mapping[File, Footer]) -> None:
        self._footers = footers
        self._records = {file: recorded_in(footer) if "=" in file.name else () for file, footer in footers.items()}
        # Files with equal records share one object, so this has a file for each distinct record.
        distinct = {id(record): file for file, record in self._records.items() if record}.values()
        self._distinct = [one for file in distinct for one in self._records[file]]
        schemas = ((location.shown(file), pa.schema(one.field for one in self._records[file])) for file in distinct)
        self._declared = {field.name: field.type for field in united_schema(schemas)}
        self._kinds = {name: engine_type(kind) for name, kind in self._declared.items()}
        self.constants = folder_constants({file: footer.leaves for file, footer in footers.items()}, self._kinds)

    def schema_of(self, file: File) -> pa.Schema:
        """Returns the file's own columns and its folders', in the order in which they were written."""
        stored, constants = self._footers[file].schema, self.constants[file]
        if not constants:
            return stored
        named = {
            name: pa.field(name, self._declared[name] if value.type == self._kinds.get(name) else value.type)
            for name, value in constants.items()
        }
        fields = list(stored)
        for one in self._records[file]:
            fields.insert(one.position, named.pop(one.field.name, None))
        return pa.schema([*(field for field in fields if field is not None), *named.values()])

    def categories(self, field: str) -> pa.Array | None:
        """Returns the recorded categories, or None unless they cover every folder and agree on any order."""
        lists = [one.empty for one in self._distinct if one.field.name == field]
        if len({is_ordered(array.type) for array in lists}) > 1 or (categories := categories_of(lists)) is None:
            return None
        values = pa.array([own[field] for own in self.constants.values() if field in own], categories.type)
        return categories if positions_in(values, categories).null_count == values.null_count else None
