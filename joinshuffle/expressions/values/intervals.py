"""Converts intervals to and from their three fields, amounts of a unit, and text."""

import re
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import from_values, plain
from joinshuffle.columns.views import values
from joinshuffle.errors import Error
from joinshuffle.expressions.values import decimals
from joinshuffle.expressions.values.domains import DAY_SECONDS, MONTH_DAYS, bounds, scale, ticks_of
from joinshuffle.expressions.values.vectors import Value, as_arrays, only_where
from joinshuffle.kernels.compiler import empty
from joinshuffle.plan.types import BIGINT, BLOB, INTEGER, INTERVAL, MAX_PRECISION

SECOND = 10**9  # nanoseconds
SECONDS = pa.decimal128(MAX_PRECISION, 9)
_SORTABLE = pa.binary(32)
_LAYOUT = np.dtype([("months", np.int32), ("days", np.int32), ("nanoseconds", np.int64)])


class Fields(NamedTuple):
    """Holds the three fields of intervals, each as int64."""

    months: Value
    days: Value
    nanoseconds: Value


# This gives the months, days and nanoseconds in one of each unit.
UNITS = {
    "millennium": (12_000, 0, 0),
    "century": (1200, 0, 0),
    "decade": (120, 0, 0),
    "year": (12, 0, 0),
    "quarter": (3, 0, 0),
    "month": (1, 0, 0),
    "week": (0, 7, 0),
    "day": (0, 1, 0),
    "hour": (0, 0, 3600 * SECOND),
    "minute": (0, 0, 60 * SECOND),
    "second": (0, 0, SECOND),
    "millisecond": (0, 0, 10**6),
    "microsecond": (0, 0, 10**3),
}
_ABBREVIATIONS = {
    "millennium": "millennia mil mils",
    "century": "centuries cent c",
    "decade": "dec decs",
    "year": "y yr yrs",
    "month": "mon mons",
    "week": "w weekofyear",
    "day": "d dayofmonth",
    "hour": "h hr hrs",
    "minute": "m min mins",
    "second": "s sec secs",
    "millisecond": "ms msec msecs msecond mseconds",
    "microsecond": "us usec usecs usecond useconds",
}
_SPELLINGS = {word: unit for unit in UNITS for word in (f"{unit}s", *_ABBREVIATIONS.get(unit, "").split())}

_TERM = re.compile(
    r"\s*(-?)(?:(\d{1,18}):([0-5]?\d)(?::([0-5]?\d(?:\.\d{0,30})?))?|(\d{1,18}(?:\.\d{0,30})?)\s*([a-z]*))", re.ASCII
)


def unit_name(word: str) -> str:
    """Returns a unit's standard name, such as `day` for DAYS or d. An unknown word is only put in lower case."""
    return _SPELLINGS.get(word.lower(), word.lower())


def fields(value: Value) -> Fields:
    if isinstance(value, pa.Scalar):
        return Fields(*(pa.scalar(field, BIGINT) for field in value.as_py()))
    records = values(value, _LAYOUT)
    return Fields(*(from_values(records[name].astype(np.int64), BIGINT, value) for name in Fields._fields))


def from_fields(months: Value, days: Value, nanoseconds: Value) -> pa.Array:
    """Builds intervals from their fields, with NULL where a field is NULL or too large."""
    first, second, third = as_arrays([months, days, nanoseconds])
    parts = [decimals.within(first, *bounds(INTEGER)), decimals.within(second, *bounds(INTEGER)), third]
    records = empty(len(third), _LAYOUT)
    for name, part in zip(Fields._fields, parts, strict=True):
        records[name] = values(part, np.int64)
    return from_values(records, INTERVAL, pc.bit_wise_or(pc.bit_wise_or(parts[0], parts[1]), parts[2]))


def from_duration(array: pa.Array) -> pa.Array:
    seconds = decimals.rescaled(ticks_of(array), pa.decimal128(19, scale(array.type)), SECONDS)
    zero = pa.scalar(0, BIGINT)
    return from_fields(zero, zero, decimals.to_integer(seconds, BIGINT))


def from_amount(amount: pa.Array, unit: str) -> pa.Array:
    """Builds intervals of `amount` units. Only seconds and milliseconds keep the fraction of the DOUBLE `amount`."""
    if unit in ("second", "millisecond"):
        amount, unit = pc.round(pc.multiply(amount, UNITS[unit][2] / 1000)), "microsecond"
    whole = only_where(pc.less(pc.abs(amount), 2.0**63), amount).cast(BIGINT, safe=False)
    result = from_fields(*(pc.multiply_checked(whole, size) for size in UNITS[unit]))
    if result.null_count > amount.null_count:
        raise OverflowError
    return result


def to_seconds(array: pa.Array) -> pa.Array:
    """Returns each interval's length in seconds, as the decimal type `SECONDS`."""
    months, days, nanoseconds = fields(array)
    whole = pc.multiply(pc.add(pc.multiply(months, MONTH_DAYS), days), DAY_SECONDS)
    return decimals.combine("+", decimals.rescaled(whole, pa.decimal128(19, 0), SECONDS), nanoseconds, SECONDS)


def parse(text: str) -> pa.Scalar | None:
    """Parses text such as `1 year 2 days 03:04:05`. Returns None if it is not an interval."""
    text = text.strip().lower().removeprefix("@")
    direction = -1 if text.endswith(" ago") else 1
    text = text.removesuffix(" ago").rstrip()
    totals = [0, 0, 0]
    position = 0
    while position < len(text) or not position:
        term = _TERM.match(text, position)
        if not term:
            return None
        minus, hours, minutes, seconds, amount, word = term.groups()
        if hours:
            parts = _spread(int(hours) * 3600 + int(minutes) * 60 + Fraction(seconds or 0), "second")
        elif unit_name(word) in UNITS or term.group() == text == minus + amount:
            parts = _spread(Fraction(amount), unit_name(word or "second"))
        else:
            return None
        sign = -direction if minus else direction
        totals = [total + sign * part for total, part in zip(totals, parts, strict=True)]
        position = term.end()
    if max(abs(totals[0]), abs(totals[1])) >= 2**31 or abs(totals[2]) >= 2**63:
        raise Error(f"Overflow: the interval '{text}' is too long")
    return pa.scalar(tuple(totals), INTERVAL)


def _spread(amount: Fraction, unit: str) -> tuple[int, int, int]:
    """Splits an amount of a unit into months, days and nanoseconds.

    A fraction of a month or quarter spills into days, and a fraction of a week or day into the time.
    """
    months, days, nanoseconds = (amount * size for size in UNITS[unit])
    if unit in ("month", "quarter"):
        days = Fraction(int(months % 1 * MONTH_DAYS))
    nanoseconds += days % 1 * DAY_SECONDS * SECOND
    return int(months), int(days), int(nanoseconds / 1000) * 1000


def spell(interval: pa.Scalar) -> str:
    months, days, nanoseconds = interval.as_py()
    years = int(months / 12)
    counts = {"year": years, "month": months - 12 * years, "day": days}
    words = [f"{count} {unit}{'' if abs(count) == 1 else 's'}" for unit, count in counts.items() if count]
    if nanoseconds or not words:
        seconds, fraction = divmod(abs(nanoseconds), SECOND)
        clock = f"{'-' if nanoseconds < 0 else ''}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        words.append(clock + f".{fraction:09}".rstrip("0").rstrip("."))
    return " ".join(words)


def to_sortable(array: pa.Array) -> pa.Array:
    """Returns blobs that compare as the intervals do: the length with its sign bit flipped, and then the fields."""
    length = values(plain(to_seconds(array), SECONDS), np.uint8).reshape(-1, 16)[:, ::-1]
    record = np.hstack([length, values(array, np.uint8).reshape(-1, 16)])
    record[:, 0] ^= 0x80
    return from_values(record, _SORTABLE, array).cast(BLOB)


def from_sortable(array: pa.Array) -> pa.Array:
    record = values(array.cast(_SORTABLE), np.uint8).reshape(-1, 32)
    return from_values(record[:, 16:].copy(), INTERVAL, array)
