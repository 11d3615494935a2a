"""Gather a file's statistics for a Delta log. Readers skip files by them, so a bound in doubt is left out."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from datetime import date, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.plan.types import BLOB, TEXT

_MOST_COLUMNS = 32  # as Spark does by default
_LONGEST_TEXT = 32
_LAST_CHARACTER = "\U0010ffff"


class FileStatistics:
    def __init__(self, schema: pa.Schema) -> None:
        fields = [field for field in schema if not pa.types.is_nested(field.type)][:_MOST_COLUMNS]
        self._rows = 0
        self._nulls = {field.name: 0 for field in fields}
        self._extremes: dict[str, list[pa.Scalar]] = {field.name: [] for field in fields if field.type != BLOB}

    def counted(self, table: pa.Table) -> pa.Table:
        self._rows += len(table)
        for name in self._nulls:
            self._nulls[name] += table[name].null_count
        for name in list(self._extremes):
            # Readers disagree on where NaN sorts, and Arrow skips it.
            if pa.types.is_floating(table[name].type) and pc.any(pc.is_nan(table[name])).as_py():
                del self._extremes[name]
            else:
                self._extremes[name] += pc.min_max(table[name]).values()
        return table

    def as_json(self) -> str:
        lows, highs = {}, {}
        for name, scalars in self._extremes.items():
            low, high = scalars if len(scalars) == 2 else pc.min_max(pa.array(scalars, scalars[0].type)).values()
            if low.is_valid and (least := _bound(low, is_upper=False)) and (greatest := _bound(high, is_upper=True)):
                lows[name], highs[name] = least, greatest
        parts = {"minValues": _object(lows), "maxValues": _object(highs), "nullCount": json.dumps(self._nulls)}
        return _object({"numRecords": str(self._rows), **parts})


def _object(members: Mapping[str, str]) -> str:
    """Joins values that are JSON already. Python's encoder cannot write a decimal as a number."""
    return "{" + ",".join(f"{json.dumps(name)}:{value}" for name, value in members.items()) + "}"


def _bound(scalar: pa.Scalar, is_upper: bool) -> str | None:
    """Returns JSON for the value, rounded outwards where Delta keeps less of it, or None if it has none."""
    kind = scalar.type
    try:
        if pa.types.is_timestamp(kind):
            milliseconds = -(-scalar.value // 1000) if is_upper else scalar.value // 1000
            text = (datetime(1970, 1, 1) + timedelta(milliseconds=milliseconds)).isoformat(timespec="milliseconds")
            return json.dumps(f"{text}Z" if kind.tz else text)
        if pa.types.is_date(kind):
            return json.dumps((date(1970, 1, 1) + timedelta(scalar.value)).isoformat())
    except OverflowError:
        return None
    value = scalar.as_py()
    if pa.types.is_decimal(kind):
        return f"{value:f}"
    if kind == TEXT and len(value) > _LONGEST_TEXT:
        if is_upper and value[_LONGEST_TEXT] == _LAST_CHARACTER:
            return None
        value = value[:_LONGEST_TEXT] + (_LAST_CHARACTER if is_upper else "")
    return None if isinstance(value, float) and math.isinf(value) else json.dumps(value)
