"""Implements DATE_PART and its shorthands, such as YEAR. Zoned timestamps are read in UTC."""

from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import from_values
from joinshuffle.columns.views import values
from joinshuffle.errors import UnsupportedError
from joinshuffle.expressions.casts.coercion import implicit_cast
from joinshuffle.expressions.rendering import render
from joinshuffle.expressions.values import intervals
from joinshuffle.expressions.values.domains import DAY_SECONDS, MONTH_DAYS, is_instant, is_span, scale, tick, ticks_of
from joinshuffle.expressions.values.literals import literal
from joinshuffle.expressions.values.remainders import remainder
from joinshuffle.expressions.values.vectors import Value, repeated, wrong_types
from joinshuffle.kernels.compiler import empty
from joinshuffle.plan.expressions import Call, Expr, Literal
from joinshuffle.plan.types import BIGINT, DATE, DOUBLE, INTERVAL, NULL, TEXT, is_utc_time, sql_name, stored

Counts = npt.NDArray[np.int64]


def periods(days: Counts, unit: str) -> Counts:
    """Converts days since 1970 to whole months (M) or years (Y) since 1970."""
    return days.view("M8[D]").astype(f"M8[{unit}]").view(np.int64)


def _days_into(days: Counts, unit: str) -> Counts:
    day = days.view("M8[D]")
    return days - day.astype(f"M8[{unit}]").astype("M8[D]").view(np.int64)


def _year(days: Counts) -> Counts:
    return periods(days, "Y") + 1970


def _thursday(days: Counts) -> Counts:
    """Returns the Thursday of each day's week, since an ISO week belongs to the year of its Thursday."""
    return days - (days + 3) % 7 + 3


def _era(days: Counts, years: int) -> Counts:
    year = _year(days)
    return np.where(year > 0, (year - 1) // years + 1, -(-year // years) - 1)


_CALENDAR: dict[str, Callable[[Counts], Counts]] = {
    "year": _year,
    "quarter": lambda days: periods(days, "M") % 12 // 3 + 1,
    "month": lambda days: periods(days, "M") % 12 + 1,
    "day": lambda days: _days_into(days, "M") + 1,
    "doy": lambda days: _days_into(days, "Y") + 1,
    "dow": lambda days: (days + 4) % 7,
    "isodow": lambda days: (days + 3) % 7 + 1,
    "week": lambda days: _days_into(_thursday(days), "Y") // 7 + 1,
    "isoyear": lambda days: _year(_thursday(days)),
    "decade": lambda days: (_year(days) / 10).astype(np.int64),
    "century": lambda days: _era(days, 100),
    "millennium": lambda days: _era(days, 1000),
}
# Each part of a clock starts again after this many nanoseconds. Parts below the second include the seconds.
_CLOCK = {"hour": None, "minute": 3600 * intervals.SECOND} | dict.fromkeys(
    ("second", "millisecond", "microsecond"), 60 * intervals.SECOND
)
_SYNONYMS = {"dayofweek": "dow", "weekday": "dow", "dayofyear": "doy"}
NAMES = (*_CLOCK, *_SYNONYMS, "epoch", *(unit for unit in _CALENDAR if unit not in ("dow", "doy")))
_SHORTHANDS = ("year", "month", "day")


def bind(name: str, args: Sequence[Expr]) -> Expr:
    word, subject = args if len(args) == 2 else (literal(name), args[0])
    if not isinstance(word, Literal) or word.type != TEXT or not word.scalar.is_valid:
        raise UnsupportedError(f"The unit of DATE_PART must be a text constant, not {render(word)}")
    unit = intervals.unit_name(word.scalar.as_py())
    unit = _SYNONYMS.get(unit, unit)
    if subject.type == NULL or is_span(subject.type):
        subject = implicit_cast(subject, DATE if subject.type == NULL else INTERVAL)
    if is_utc_time(subject.type):
        subject = implicit_cast(subject, stored(subject.type))
    if not pa.types.is_temporal(subject.type):
        raise wrong_types(name, [subject])
    if unit not in (*_CLOCK, *_other_parts(subject.type)):
        raise UnsupportedError(f"The part {render(word)} of a {sql_name(subject.type)} is not supported")
    if unit in _SHORTHANDS:
        return Call(unit, (subject,), BIGINT)
    return Call("date_part", (literal(unit), subject), DOUBLE if unit == "epoch" else BIGINT)


def _other_parts(kind: pa.DataType) -> tuple[str, ...]:
    if is_instant(kind):
        return (*_CALENDAR, "epoch")
    return (*_SHORTHANDS, "epoch") if kind == INTERVAL else ("epoch",)


def run(call: Call, args: Sequence[Value]) -> pa.Array:
    return part(repeated(args[-1], 1), call.name if len(args) == 1 else repeated(args[0], 1)[0].as_py())


def zero_filled(moments: pa.Array) -> Counts:
    """Returns a temporal array as int64 counts of its unit, with 0 for NULL."""
    ticks = ticks_of(moments)
    return values(ticks.fill_null(0) if ticks.null_count else ticks, np.int64)


def part(subject: pa.Array, unit: str) -> pa.Array:
    if subject.type == INTERVAL:
        return _interval_part(subject, unit)
    step = tick(subject.type)
    if unit == "epoch":
        ticks = ticks_of(subject).cast(DOUBLE, safe=False)
        return pc.divide(pc.multiply(ticks, float(step.numerator)), float(step.denominator))
    counts, per_day = zero_filled(subject), int(DAY_SECONDS / step)
    if unit in _CLOCK:
        return _clock_part(from_values(counts % per_day * 10 ** (9 - scale(subject.type)), BIGINT, subject), unit)
    return from_values(calendar_part(counts // per_day if per_day > 1 else counts, unit), BIGINT, subject)


def calendar_part(days: Counts, unit: str) -> Counts:
    first, last = int(days.min()), int(days.max())
    if last - first >= len(days):
        return _CALENDAR[unit](days)
    # There are fewer days than rows, so work each day out once.
    table = _CALENDAR[unit](np.arange(first, last + 1))
    positions = np.subtract(days, first, out=empty(len(days), np.int64))
    return table.take(positions, out=empty(len(days), np.int64), mode="clip")


def _clock_part(nanoseconds: pa.Array, unit: str) -> pa.Array:
    period = _CLOCK[unit]
    return pc.divide(remainder(nanoseconds, period) if period else nanoseconds, intervals.UNITS[unit][2])


def _interval_part(subject: pa.Array, unit: str) -> pa.Array:
    months, days, nanoseconds = intervals.fields(subject)
    if unit in _CLOCK:
        return _clock_part(nanoseconds, unit)
    parts = {"year": pc.divide(months, 12), "month": remainder(months, 12), "day": days}
    if unit in parts:
        return parts[unit]
    total_days = pc.add(pc.multiply(parts["year"], 365.25), pc.add(pc.multiply(parts["month"], MONTH_DAYS), days))
    return pc.add(pc.multiply(total_days, DAY_SECONDS), pc.divide(nanoseconds.cast(DOUBLE, safe=False), 1e9))
