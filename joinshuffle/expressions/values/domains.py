"""Describes the values that each type can hold.

Integers, decimals, dates, times, timestamps and durations all count equal steps, called ticks here. Temporal values are
measured in seconds, so one exact fraction stands for a value of any of these types.
"""

import functools
import math
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa

from joinshuffle.plan.types import BIGINT, DATE, HUGEINT, INTERVAL, UNIT_DIGITS, is_comparable

DAY_SECONDS = 86_400
MONTH_DAYS = 30  # A month has this many days when intervals are compared.


def is_decimal(kind: pa.DataType) -> bool:
    """Tells whether it is a decimal type that can be computed with. Wider ones and odd scales are only carried."""
    return bool(pa.types.is_decimal(kind)) and is_comparable(kind)


def is_whole(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or kind == HUGEINT)


def is_exact(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind)) or is_decimal(kind)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind)) or is_exact(kind)


def is_instant(kind: pa.DataType) -> bool:
    return bool(kind == DATE or pa.types.is_timestamp(kind))


def is_span(kind: pa.DataType) -> bool:
    return bool(kind == INTERVAL or pa.types.is_duration(kind))


def is_counted(kind: pa.DataType) -> bool:
    """Tells whether values of this type are whole numbers of ticks."""
    return is_exact(kind) or is_instant(kind) or bool(pa.types.is_duration(kind) or pa.types.is_time(kind))


def same_family(first: pa.DataType, second: pa.DataType) -> bool:
    return any(member(first) and member(second) for member in (is_exact, is_instant, is_span, pa.types.is_time))


def scale(kind: pa.DataType) -> int:
    """Returns the digits after the point, of a number or of a temporal value's seconds."""
    if pa.types.is_decimal(kind):
        return int(kind.scale)
    return UNIT_DIGITS["ns" if kind == INTERVAL else getattr(kind, "unit", "s")]


@functools.cache
def tick(kind: pa.DataType) -> Fraction:
    """Returns the step between neighbouring values of the type, in seconds if it is temporal."""
    return Fraction(DAY_SECONDS) if kind == DATE else Fraction(1, 10 ** scale(kind))


@functools.cache
def bounds(kind: pa.DataType) -> tuple[int, int]:
    """Returns the least and the greatest number of ticks that the type holds."""
    if pa.types.is_decimal(kind):
        return 1 - 10**kind.precision, 10**kind.precision - 1
    if pa.types.is_time(kind):
        return 0, DAY_SECONDS * 10 ** scale(kind)
    if pa.types.is_unsigned_integer(kind):
        return 0, 2**kind.bit_width - 1
    return -(2 ** (kind.bit_width - 1)), 2 ** (kind.bit_width - 1) - 1


def whole_digits(kind: pa.DataType) -> int:
    return len(str(bounds(kind)[1])) - scale(kind)


@functools.cache
def covers(target: pa.DataType, source: pa.DataType) -> bool:
    """Tells whether `target` reaches as far as `source` in both directions, even after rounding."""
    ratio = tick(source) / tick(target)
    low, high = bounds(source)
    return bounds(target)[0] <= math.floor(low * ratio) and math.ceil(high * ratio) <= bounds(target)[1]


def exact_value(scalar: pa.Scalar) -> Fraction:
    """Returns a finite number, or a temporal value in seconds, as an exact fraction."""
    if is_number(scalar.type):
        return Fraction(scalar.as_py())
    if scalar.type == INTERVAL:
        months, days, nanoseconds = scalar.as_py()
        return Fraction(nanoseconds, 10**9) + int(months * MONTH_DAYS + days) * DAY_SECONDS
    return int(scalar.value) * tick(scalar.type)


def from_ticks(ticks: int, kind: pa.DataType) -> pa.Scalar | None:
    """Returns the scalar of the type `kind` that has this many ticks, or None if that is out of range."""
    low, high = bounds(kind)
    if not low <= ticks <= high:
        return None
    return pa.scalar(Decimal(f"{ticks}e-{kind.scale}") if pa.types.is_decimal(kind) else ticks, kind)


def from_exact(value: Fraction, kind: pa.DataType) -> pa.Scalar | None:
    """Returns the value as a scalar of the type `kind`, or None if the type cannot hold it exactly."""
    ticks = value / tick(kind)
    return from_ticks(ticks.numerator, kind) if ticks.denominator == 1 else None


def ticks_of(array: pa.Array) -> pa.Array:
    """Returns a temporal array's ticks as int64."""
    return array.view(pa.int32()).cast(BIGINT) if array.type == DATE else array.view(BIGINT)
