"""Decide a Delta table's columns and partitioning after a write, and match the result's columns to them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.types import NULL, sql_name
from joinshuffle.sources.writers.delta.written_types import Json, arrow_field, delta_field, fits
from joinshuffle.sources.writers.file_layout import PANDAS_INDEX, Outputs, partition_names


class TableSchema(NamedTuple):
    fields: Sequence[Json] = ()
    partitions: tuple[str, ...] = ()

    @property
    def struct(self) -> Json:
        return {"type": "struct", "fields": list(self.fields)}

    def arrow_fields(self) -> dict[str, pa.Field]:
        return {field["name"]: arrow_field(field, field["name"]) for field in self.fields}


def for_append(old: TableSchema, outputs: Outputs, partition_by: Any) -> Outputs:
    """Returns the outputs under the table's names, in its order."""
    wanted, given = old.arrow_fields(), {name.lower(): (name, column) for name, column in outputs}
    matched: list[tuple[str, Column]] = []
    for name, field in wanted.items():
        if (found := given.pop(name.lower(), None)) is None:
            if PANDAS_INDEX.fullmatch(name) and field.nullable:
                continue
            raise Error(
                f'Cannot append: the table has a column "{name}", which the result lacks. Add NULL AS "{name}".'
            )
        if not fits(kind := found[1].type, field.type):
            raise Error(
                f'Cannot append: column "{name}" is {sql_name(kind)} in the result, '
                f"but {sql_name(field.type)} in the table. Cast it."
            )
        matched.append((name, found[1]))
    if extra := [name for name, _ in given.values() if not PANDAS_INDEX.fullmatch(name)]:
        raise Error(f'Cannot append: the table has no column "{extra[0]}". It has {", ".join(wanted)}.')
    schema = pa.schema(wanted[name] for name, _ in matched)
    _check_same(old, partition_names(schema, old.partitions if partition_by is None else partition_by))
    return tuple(matched)


def for_new_rows(old: TableSchema | None, outputs: Outputs, partition_by: Any) -> tuple[TableSchema, Outputs]:
    """Returns the result's own schema. A column that keeps its name and type keeps its NOT NULL and comment too."""
    known = {field["name"].lower(): field for field in old.fields} if old else {}
    fields = []
    for name, column in outputs:
        before = known.get(name.lower())
        field = before if before and column.type == NULL else delta_field(name, column.type, name)
        fields.append(before if before and _plain(before["type"]) == _plain(field["type"]) else field)
    schema = pa.schema(TableSchema(fields).arrow_fields().values())
    if old and (lost := [name for name in old.partitions if name.lower() not in map(str.lower, schema.names)]):
        raise Error(f'Cannot overwrite: the table is partitioned by "{lost[0]}", which the result lacks. {_KEPT}')
    partitions = partition_names(schema, old.partitions if old and partition_by is None else partition_by)
    if old:
        _check_same(old, partitions)
    return TableSchema(fields, partitions), tuple(zip(schema.names, (column for _, column in outputs), strict=True))


_KEPT = "A Delta table keeps its partitioning, so write a new table to change it."


def _check_same(old: TableSchema, partitions: tuple[str, ...]) -> None:
    if partitions != old.partitions:
        how = f"partitioned by {', '.join(old.partitions)}" if old.partitions else "not partitioned"
        raise Error(f"partition_by differs from the table, which is {how}. {_KEPT}")


def _plain(kind: Json) -> Json:
    """Returns the type without its fields' NOT NULL and metadata."""
    if isinstance(kind, list):
        return list(map(_plain, kind))
    if isinstance(kind, dict):
        ignored = ("nullable", "metadata", "containsNull", "valueContainsNull")
        return {key: _plain(value) for key, value in kind.items() if key not in ignored}
    return kind
