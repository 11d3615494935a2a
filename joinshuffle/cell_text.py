"""A result's values as text, for CSV and for the terminal."""

import json
from typing import Any

import pyarrow as pa

from joinshuffle.columns.boundary import to_plain
from joinshuffle.expressions.to_text import can_spell, spell
from joinshuffle.plan.types import TEXT, engine_type


def as_text(array: pa.Array) -> pa.Array:
    """As CAST(... AS VARCHAR) spells them, and lists, structs and maps as JSON. NULL stays NULL."""
    kind = engine_type(array.type)
    values = to_plain(array, kind)
    if pa.types.is_nested(kind):
        return pa.array([_json(value) for value in values.to_pylist()], TEXT)
    return spell(values, kind) if can_spell(kind) else values.cast(TEXT)


def _json(value: Any) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False, default=str)
