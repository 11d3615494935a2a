"""Infers the Arrow type of Python objects. Arrow itself looks only at the first ones, and coerces the others."""

from __future__ import annotations

import datetime as dt
import uuid
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from joinshuffle.plan.types import MAX_PRECISION, NULL, TIMESTAMP, is_numeric, logical_type, result_field


def type_of_objects(objects: Iterable[Any]) -> pa.DataType:
    """Returns the one type that holds all the objects with their meaning. Raises `ValueError` if there is none."""
    import pandas as pd

    by_class = defaultdict(list)
    for value in objects:
        by_class[type(value)].append(value)
    united, first = NULL, ""
    for cls, values in by_class.items():
        if not issubclass(cls, dict | list | tuple | set | np.ndarray | str):
            values = [value for value in values if value is not None and pd.isna(value) is not True]
        kind = _type_of_class(cls, values) if values else NULL
        if (wider := united_type(united, kind)) is None:
            raise ValueError(f"it mixes {first} and {cls.__name__} values that no type holds together")
        united, first = wider, first if kind == NULL else cls.__name__
    return united


def _type_of_class(cls: type, values: list[Any]) -> pa.DataType:
    if issubclass(cls, uuid.UUID):
        return pa.uuid()
    if issubclass(cls, dict):
        members = defaultdict(list)
        for mapping in values:
            for key, member in mapping.items():
                members[key].append(member)
        if odd := [key for key in members if not isinstance(key, str)]:
            raise ValueError(f"the keys of a dict must be text, and {odd[0]!r} is not")
        return pa.struct([(key, type_of_objects(each)) for key, each in members.items()])
    if issubclass(cls, np.ndarray) and len({value.dtype for value in values}) == 1 and values[0].dtype != object:
        return pa.infer_type(values[:1])
    if issubclass(cls, list | tuple | set | np.ndarray):
        return pa.list_(type_of_objects(item for value in values for item in value))
    if issubclass(cls, dt.datetime | dt.time) and (zoned := sum(value.tzinfo is not None for value in values)):
        if issubclass(cls, dt.time):
            raise ValueError("a time of day cannot keep its time zone")
        if zoned < len(values):
            raise ValueError("it mixes times with and without a time zone")
    kind = pa.array(values).type
    if any(getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0) for value in _if_times(kind, values)):
        return pa.timestamp("ns", kind.tz) if pa.types.is_timestamp(kind) else pa.duration("ns")
    return kind


def _if_times(kind: pa.DataType, values: list[Any]) -> list[Any]:
    return values if pa.types.is_timestamp(kind) or pa.types.is_duration(kind) else []


def united_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """Returns a type that holds the values of both with their meaning, or None. Converting to it checks the range."""
    kinds = pa.types
    if first == second or second == NULL:
        return first
    if first == NULL:
        return second
    pair = (first, second)
    if any(map(kinds.is_dictionary, pair)):
        values = united_type(*(kind.value_type if kinds.is_dictionary(kind) else kind for kind in pair))
        if values is None or not all(map(kinds.is_dictionary, pair)):
            return values
        return pa.dictionary(pa.int32(), values, first.ordered and second.ordered)
    if all(map(kinds.is_struct, pair)):
        members = {field.name: field.type for field in first}
        members |= {field.name: united_type(members.get(field.name, NULL), field.type) for field in second}
        return None if any(member is None for member in members.values()) else pa.struct(members)
    if all(map(kinds.is_list, pair)):
        items = united_type(first.value_type, second.value_type)
        return None if items is None else pa.list_(items)
    if (shared := logical_type(first)) == logical_type(second):
        return result_field("", shared).type
    if any(map(kinds.is_timestamp, pair)):
        first, second = (TIMESTAMP if kinds.is_date(kind) else kind for kind in pair)  # A date becomes its midnight.
        if not (kinds.is_timestamp(first) and kinds.is_timestamp(second)) or (first.tz is None) != (second.tz is None):
            return None
        return _promoted(first, pa.timestamp(second.unit, first.tz))
    if any(map(kinds.is_decimal, pair)) and all(kinds.is_decimal(kind) or kinds.is_integer(kind) for kind in pair):
        return pa.decimal128(MAX_PRECISION, max(getattr(kind, "scale", 0) for kind in pair))
    is_number = all(is_numeric(kind) and not kinds.is_decimal(kind) for kind in pair)
    return _promoted(first, second) if is_number or all(map(kinds.is_duration, pair)) else None


def _promoted(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    return pa.unify_schemas([pa.schema({"": first}), pa.schema({"": second})], promote_options="permissive")[0].type


def dates_as_midnights(objects: Iterable[Any]) -> list[Any]:
    """Replaces each date with its midnight, since Arrow does not accept a date among timestamps."""
    return [dt.datetime.combine(value, dt.time()) if type(value) is dt.date else value for value in objects]
