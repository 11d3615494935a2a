"""A bound is a plain Python value that compares exactly, whatever unit, scale or width it was stored in."""

from decimal import Decimal
from typing import Any

import pyarrow as pa

from joinshuffle.plan.types import TEXT, UNIT_DIGITS, is_bytes, is_numeric

Bound = Any  # a number, a date in days, a time in nanoseconds, or the bytes of a text or blob


def nanoseconds_in(unit: str) -> int:
    return int(10 ** (9 - UNIT_DIGITS[unit]))


def bound_of(scalar: pa.Scalar) -> Bound:
    """Convert a scalar to a bound. It must be of a comparable engine type, and not NULL."""
    if pa.types.is_date(scalar.type):
        return scalar.value
    if pa.types.is_temporal(scalar.type):
        return scalar.value * nanoseconds_in(scalar.type.unit)
    return scalar.as_buffer().to_pybytes() if is_bytes(scalar.type) else scalar.as_py()


def has_same_bounds(first: pa.DataType, second: pa.DataType) -> bool:
    """Tell whether the bounds of two engine types can be compared."""
    tests = (is_numeric, is_bytes, pa.types.is_timestamp)
    return first == second or any(test(first) and test(second) for test in tests)


def scalar_of(bound: Bound, kind: pa.DataType) -> pa.Scalar | None:
    """Convert a bound back to a scalar, or return None if the engine type `kind` has no such value."""
    try:
        if kind == TEXT:
            return pa.scalar(bound.decode(errors="ignore"), kind)  # A writer may have cut a character short.
        if pa.types.is_temporal(kind) and not pa.types.is_date(kind):
            return pa.scalar(bound // nanoseconds_in(kind.unit), kind)
        return pa.scalar(Decimal(bound) if pa.types.is_decimal(kind) else bound, kind)
    except (pa.ArrowException, OverflowError):
        return None


def distinct_between(low: pa.Scalar | None, high: pa.Scalar | None, rows: float) -> float | None:
    """Return the most distinct values that so many rows can have, or None if the type's values cannot be counted."""
    if low is None or high is None:
        return None
    kind = low.type
    if pa.types.is_decimal(kind):
        steps = (bound_of(high) - bound_of(low)).scaleb(kind.scale)
    elif pa.types.is_integer(kind) or pa.types.is_date(kind) or pa.types.is_boolean(kind):
        steps = bound_of(high) - bound_of(low)
    else:
        return None
    return min(float(steps) + 1, rows)
