"""Turn a result's values into text, for CSV and for the terminal."""

import json
from typing import Any

import pyarrow as pa

from joinshuffle.columns.boundary import to_plain
from joinshuffle.expressions.casts.to_text import can_spell, spell
from joinshuffle.plan.types import INTERVAL, TEXT, LogicalType, logical_type, stored


def as_text(array: pa.Array, field: pa.Field) -> pa.Array:
    """Returns the values as CAST(... AS VARCHAR) writes them, and lists, structs and maps as JSON. NULL stays NULL.

    A logical type that has no spelling is shown as it is stored.
    """
    kind = logical_type(field)
    values = to_plain(array, kind)
    if pa.types.is_nested(values.type):
        return pa.array([_json(_with_meaning(value, kind)) for value in values.to_pylist()], TEXT)
    kind = kind if can_spell(kind) else stored(kind)
    return spell(values, kind) if can_spell(kind) else values.cast(TEXT)


def _with_meaning(value: Any, kind: pa.DataType) -> Any:
    """Returns the Python value with text in place of the parts, such as intervals, whose stored form would mislead."""
    if value is None:
        return None
    if kind == INTERVAL or (isinstance(kind, LogicalType) and can_spell(kind)):
        return spell(pa.array([value], stored(kind)), kind)[0].as_py()
    if pa.types.is_struct(kind):
        return {field.name: _with_meaning(value[field.name], field.type) for field in kind}
    if pa.types.is_map(kind):
        return [(_with_meaning(key, kind.key_type), _with_meaning(item, kind.item_type)) for key, item in value]
    if pa.types.is_large_list(kind):
        item_type = kind.value_type
        return [_with_meaning(item, item_type) for item in value]
    return value


def _json(value: Any) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False, default=str)
