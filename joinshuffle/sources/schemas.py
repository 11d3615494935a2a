"""A table's schema, from those of its parts."""

from collections import Counter
from collections.abc import Iterable

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.plan.types import DOUBLE, MAX_PRECISION, UNIT_DIGITS, engine_type


def checked_schema(schema: pa.Schema, origin: str) -> pa.Schema:
    """Names and types only."""
    if not schema.names:
        raise Error(f"{origin} has no columns")
    for name, count in Counter(schema.names).items():
        if count > 1:
            raise Error(f"{origin} has a duplicate column name: {name}")
    return pa.schema([(field.name, field.type) for field in schema])


def united_schema(files: Iterable[tuple[str, pa.Schema]]) -> pa.Schema:
    """Every column of every file, in a type that holds all its values. It is NULL in a file that lacks it."""
    types: dict[str, pa.DataType] = {}
    previous = None
    for path, schema in files:
        if previous is not None and schema.equals(previous):
            continue
        previous = schema
        absent = {name.casefold(): name for name in types.keys() - set(schema.names)}
        for field in checked_schema(schema, path):
            if field.name not in types and (other := absent.get(field.name.casefold())):
                raise Error(f"column {field.name} of {path} is spelled {other} in the files before it")
            known = types.get(field.name, field.type)
            if (wider := _wider(known, field.type)) is None:
                raise Error(f"column {field.name} is {field.type} in {path}, but {known} in the files before it")
            types[field.name] = wider
    return pa.schema(types.items())


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """Reading checks each cast, so the rare value that does not fit (2**53 + 1 as a double) is an error there."""
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    pair = first, second = engine_type(first), engine_type(second)
    if first == second:
        return first
    if all(map(pa.types.is_integer, pair)):
        return _wider_integer(first, second)
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in pair):
        return DOUBLE
    if all(pa.types.is_integer(kind) or pa.types.is_decimal128(kind) for kind in pair):
        return _wider_decimal(first, second)
    instants = all(map(pa.types.is_timestamp, pair)) and (first.tz is None) == (second.tz is None)
    if instants or all(map(pa.types.is_duration, pair)) or all(map(pa.types.is_time, pair)):
        return max(pair, key=lambda kind: UNIT_DIGITS[kind.unit])
    return None


def _wider_integer(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if pa.types.is_signed_integer(first) == pa.types.is_signed_integer(second):
        return first if first.bit_width > second.bit_width else second
    bits = max(kind.bit_width * (1 if pa.types.is_signed_integer(kind) else 2) for kind in (first, second))
    return pa.type_for_alias(f"int{bits}") if bits <= 64 else _wider_decimal(first, second)


def _wider_decimal(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    left, right = (
        pa.decimal128(len(str(2**kind.bit_width)), 0) if pa.types.is_integer(kind) else kind for kind in (first, second)
    )
    scale = max(left.scale, right.scale)
    precision = max(left.precision - left.scale, right.precision - right.scale) + scale
    return pa.decimal128(precision, scale) if precision <= MAX_PRECISION else None
