"""Map a result's types to Delta's, and convert its values without loss.

A Delta type is held as the engine type of its values, with each field's NOT NULL.
"""

from __future__ import annotations

import re
from typing import Any

import pyarrow as pa

from joinshuffle.columns.boundary import offsets_and_items
from joinshuffle.errors import Error
from joinshuffle.plan.types import (
    BIGINT,
    BLOB,
    BOOLEAN,
    DATE,
    DOUBLE,
    INTEGER,
    NULL,
    TEXT,
    TIMESTAMP,
    is_scalar_key,
    sql_name,
)

Json = Any  # a type or a field, as a Delta log has it

_INSTANT = pa.timestamp("us", "UTC")
_ANY_INTEGER = pa.decimal128(20, 0)
_PRIMITIVES = {
    "string": TEXT,
    "binary": BLOB,
    "boolean": BOOLEAN,
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": INTEGER,
    "long": BIGINT,
    "float": pa.float32(),
    "double": DOUBLE,
    "date": DATE,
    "timestamp": _INSTANT,
    "timestamp_ntz": TIMESTAMP,
}
_NAMES = {kind: name for name, kind in _PRIMITIVES.items()}
_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): INTEGER, pa.uint32(): BIGINT, pa.uint64(): _ANY_INTEGER}
_DECIMAL = re.compile(r"decimal\(([0-9]+), *([0-9]+)\)")


def delta_field(name: str, kind: pa.DataType, column: str) -> Json:
    return {"name": name, "type": _delta_type(kind, column), "nullable": True, "metadata": {}}


def _delta_type(kind: pa.DataType, column: str) -> Json:
    if pa.types.is_large_list(kind):
        return {"type": "array", "elementType": _delta_type(kind.value_type, column), "containsNull": True}
    if pa.types.is_map(kind):
        key, value = _delta_type(kind.key_type, column), _delta_type(kind.item_type, column)
        return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}
    if pa.types.is_struct(kind) and 0 < kind.num_fields == len({field.name.lower() for field in kind}):
        return {"type": "struct", "fields": [delta_field(field.name, field.type, column) for field in kind]}
    if pa.types.is_timestamp(kind):
        return _NAMES[_INSTANT if kind.tz else TIMESTAMP]
    kind = _SIGNED.get(kind, kind)
    if pa.types.is_decimal(kind) and is_scalar_key(kind):
        return f"decimal({kind.precision},{kind.scale})"
    if kind not in _NAMES:
        raise Error(f'Column "{column}" holds the type {sql_name(kind)}, which Delta lacks. Cast it, or leave it out.')
    return _NAMES[kind]


def arrow_field(field: Json, column: str) -> pa.Field:
    return pa.field(field["name"], _arrow_type(field["type"], column), field["nullable"])


def _arrow_type(kind: Json, column: str) -> pa.DataType:
    match kind:
        case {"type": "struct"}:
            return pa.struct(arrow_field(field, column) for field in kind["fields"])
        case {"type": "array"}:
            return pa.large_list(pa.field("element", _arrow_type(kind["elementType"], column), kind["containsNull"]))
        case {"type": "map"}:
            value = pa.field("value", _arrow_type(kind["valueType"], column), kind["valueContainsNull"])
            return pa.map_(_arrow_type(kind["keyType"], column), value)
        case str() if digits := _DECIMAL.fullmatch(kind):
            return pa.decimal128(int(digits[1]), int(digits[2]))
        case str() if kind in _PRIMITIVES:
            return _PRIMITIVES[kind]
    raise Error(f'Column "{column}" of the Delta table has the type {kind}, which joinshuffle cannot write.')


def fits(kind: pa.DataType, wanted: pa.DataType) -> bool:
    """Tells whether `converted` takes values of a logical type. It still checks each value."""
    types = pa.types
    if kind == NULL:
        return True
    if types.is_struct(kind) and types.is_struct(wanted):
        own = {field.name.lower(): field.type for field in kind}
        names_agree = len(own) == kind.num_fields and own.keys() == {field.name.lower() for field in wanted}
        return names_agree and all(fits(own[field.name.lower()], field.type) for field in wanted)
    if types.is_map(kind) and types.is_map(wanted):
        return fits(kind.key_type, wanted.key_type) and fits(kind.item_type, wanted.item_type)
    if types.is_large_list(kind) and types.is_large_list(wanted):
        return fits(kind.value_type, wanted.value_type)
    if types.is_timestamp(kind) and types.is_timestamp(wanted):
        return (kind.tz is None) == (wanted.tz is None)
    if types.is_integer(kind) or types.is_decimal128(kind):
        is_exact = types.is_integer(wanted) or types.is_decimal(wanted)
        return bool(is_exact or (types.is_integer(kind) and wanted == DOUBLE))
    return bool(kind == wanted or (kind == pa.float32() and wanted == DOUBLE))


def converted(array: pa.Array, wanted: pa.Field, column: str, present: pa.Array | None = None) -> pa.Array:
    """Returns an engine array in the field's type, with every field nullable, as Spark writes them.

    `present` marks the rows in which the enclosing struct is not NULL.
    """
    if not wanted.nullable and (array if present is None else array.filter(present)).null_count:
        raise Error(f'Column "{column}" has a NULL, but the Delta table declares it NOT NULL.')
    kind = wanted.type
    if array.type == NULL:
        array = pa.nulls(len(array), kind)
    if pa.types.is_struct(kind):
        own = {field.name.lower(): child for field, child in zip(array.type, array.flatten(), strict=True)}
        children = [converted(own[f.name.lower()], f, f"{column}.{f.name}", array.is_valid()) for f in kind]
        return pa.StructArray.from_arrays(children, [field.name for field in kind], mask=array.is_null())
    if pa.types.is_nested(kind):
        # Taking the rows drops any items that lie under a NULL.
        offsets, items = offsets_and_items(array.take(pa.array(range(len(array)))) if array.null_count else array)
        if pa.types.is_large_list(kind):
            items = converted(items, kind.value_field, column)
            return pa.LargeListArray.from_arrays(offsets, items, mask=array.is_null())
        keys = converted(items.field(0), kind.key_field, column)
        values = converted(items.field(1), kind.item_field, column)
        return pa.MapArray.from_arrays(pa.array(offsets, INTEGER), keys, values, mask=array.is_null())
    try:
        # Arrow casts an integer only to a decimal that could hold any integer.
        is_widened = pa.types.is_integer(array.type) and pa.types.is_decimal(kind)
        return (array.cast(_ANY_INTEGER) if is_widened else array).cast(kind)
    except pa.ArrowInvalid as problem:
        unit = " in microseconds" if pa.types.is_timestamp(kind) else ""
        raise Error(
            f'Column "{column}" has a value that Delta\'s {sql_name(kind)}{unit} cannot hold ({problem}). '
            "If it may be rounded, cast it."
        ) from None
