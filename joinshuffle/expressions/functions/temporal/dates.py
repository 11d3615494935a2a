"""Computes dates from other dates and from numbers, and the distance between two. Zoned timestamps are read in UTC."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import from_values
from joinshuffle.columns.views import values
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions.casts.coercion import cast_all, implicit_cast, unify
from joinshuffle.expressions.functions.signatures import constant_text, converted
from joinshuffle.expressions.functions.temporal.date_parts import Counts, calendar_part, periods, zero_filled
from joinshuffle.expressions.values import decimals, intervals
from joinshuffle.expressions.values.domains import DAY_SECONDS, is_instant
from joinshuffle.expressions.values.literals import literal, null
from joinshuffle.expressions.values.vectors import Value, as_arrays, null_where_any, only_where, repeated, wrong_types
from joinshuffle.plan.expressions import Call, Expr, Literal
from joinshuffle.plan.types import BIGINT, DATE, INTEGER, NULL

DAY_MICROSECONDS = DAY_SECONDS * 10**6
_MONTHS_BEFORE_1970 = 1970 * 12
_MOST_YEARS = 5_000_000  # A DATE reaches a little further.


def _unit(name: str, word: Expr) -> str | None:
    written = constant_text(word, f"unit of {name.upper()}")
    if written is None:
        return None
    if intervals.unit_name(written) not in (*intervals.UNITS, "isoyear"):
        raise UnsupportedError(f"The unit '{written}' of {name.upper()} is not supported")
    return intervals.unit_name(written)


def _in_microseconds(name: str, moment: Expr) -> Expr:
    if moment.type != NULL and not is_instant(moment.type):
        raise Error(f"{wrong_types(name, [moment])}: write CAST(... AS TIMESTAMP)")
    return implicit_cast(moment, pa.timestamp("us", getattr(moment.type, "tz", None)))


def _microseconds_in(unit: str) -> int:
    """Returns the microseconds in the unit, or 0 for a unit longer than a day."""
    return DAY_MICROSECONDS if unit == "day" else intervals.UNITS.get(unit, (0, 0, 0))[2] // 1000


def _first_days(months: Counts) -> Counts:
    """Returns the first day of each month. Both months and days are counted from 1970."""
    return months.view("M8[M]").astype("M8[D]").view(np.int64)


def _towards_zero(counts: Counts, divisor: int) -> Counts:
    return np.where(counts < 0, -(-counts // divisor), counts // divisor)


def _long_periods(days: Counts, months: int) -> Counts:
    """Numbers the period of `months` months that holds each day. Decades and longer count out from the year 0."""
    if months <= 12:
        return periods(days, "M") // months
    return _towards_zero(calendar_part(days, "year"), months // 12)


def bind_trunc(name: str, args: Sequence[Expr]) -> Expr:
    unit, moment = _unit(name, args[0]), _in_microseconds(name, args[1])
    return null(moment.type) if unit is None else Call(name, (literal(unit), moment), moment.type)


def run_trunc(call: Call, args: Sequence[Value]) -> pa.Array:
    unit, moments = repeated(args[0], 1)[0].as_py(), repeated(args[1], 1)
    step = _microseconds_in(unit)
    steps = zero_filled(moments) // (step or DAY_MICROSECONDS)
    starts = from_values(steps if step else _starts(steps, unit), BIGINT, moments)
    return pc.multiply_checked(starts, step or DAY_MICROSECONDS).view(call.type)


def _starts(days: Counts, unit: str) -> Counts:
    if unit in ("week", "isoyear"):
        mondays = days - calendar_part(days, "isodow") + 1
        return mondays if unit == "week" else mondays - 7 * (calendar_part(days, "week") - 1)
    months = intervals.UNITS[unit][0]
    return _first_days(_long_periods(days, months) * months - (_MONTHS_BEFORE_1970 if months > 12 else 0))


def bind_diff(name: str, args: Sequence[Expr]) -> Expr:
    unit, ends = _unit(name, args[0]), unify(args[1:])
    if unit is None:
        return null(BIGINT)
    if pa.types.is_time(ends[0].type) and 0 < _microseconds_in(unit) < DAY_MICROSECONDS:
        ends = cast_all(ends, pa.time64("us"))
    elif ends[0].type != DATE:
        ends = [_in_microseconds(name, end) for end in ends]
    return Call(name, (literal(unit), *ends), BIGINT)


def diff_can_fail(call: Call) -> bool:
    return isinstance(call.args[0], Literal) and str(call.args[0].scalar) == "microsecond"


def run_diff(call: Call, args: Sequence[Value]) -> pa.Array:
    unit = repeated(args[0], 1)[0].as_py()
    start, end = as_arrays([repeated(args[1], 1) if isinstance(args[0], pa.Array) else args[1], args[2]])
    first, last = (from_values(_period_numbers(moments, unit), BIGINT, moments) for moments in (start, end))
    crossed = pc.subtract_checked(last, first)
    if unit == "week":
        return pc.divide(crossed, 7)
    step = _microseconds_in(unit)
    return pc.multiply_checked(crossed, DAY_MICROSECONDS // step) if start.type == DATE and step else crossed


def _period_numbers(moments: pa.Array, unit: str) -> Counts:
    """Numbers the period that holds each moment. It counts days for a week, and for a shorter unit of a DATE."""
    ticks, step = zero_filled(moments), _microseconds_in(unit)
    if moments.type != DATE:
        ticks = ticks // (step or DAY_MICROSECONDS)
    if step or unit == "week":
        return ticks
    if unit == "quarter":
        return _towards_zero(periods(ticks, "M") + _MONTHS_BEFORE_1970, 3)
    return calendar_part(ticks, unit) if unit == "isoyear" else _long_periods(ticks, intervals.UNITS[unit][0])


def bind_last_day(name: str, args: Sequence[Expr]) -> Expr:
    (moment,) = args
    if moment.type != DATE:
        moment = implicit_cast(_in_microseconds(name, moment), DATE)
    return Call(name, (moment,), DATE)


def run_last_day(call: Call, args: Sequence[Value]) -> pa.Array:
    days = _first_days(periods(zero_filled(args[0]), "M") + 1) - 1
    return _as_dates(from_values(days, BIGINT, args[0]))


def _as_dates(days: pa.Array) -> pa.Array:
    dates = decimals.to_integer(days, INTEGER).view(DATE)
    if dates.null_count > days.null_count:
        raise OverflowError
    return dates


def bind_make_date(name: str, args: Sequence[Expr]) -> Expr:
    if len(args) == 2:
        raise Error("MAKE_DATE takes a year, a month and a day, or a number of days since 1970")
    return Call(name, converted(name, args, [BIGINT] * 3), DATE)


def run_make_date(call: Call, args: Sequence[Value]) -> pa.Array:
    if len(args) == 1:
        return _as_dates(args[0])
    fields = as_arrays(args)
    days = days_of(*(values(field, np.int64) for field in fields))
    row = pc.index(null_where_any(args, days.is_null()), True).as_py()
    if row >= 0:
        raise Error(f"There is no date {'-'.join(str(field[row]) for field in fields)}")
    return _as_dates(null_where_any(args, days))


def days_of(years: Counts, months: Counts, days: Counts) -> pa.Array:
    """Returns each date as days since 1970, or NULL where there is no such date."""
    valid = (years >= -_MOST_YEARS) & (years <= _MOST_YEARS) & (months >= 1) & (months <= 12) & (days >= 1)
    counted = np.where(valid, (years - 1970) * 12 + months - 1, 0)
    first = _first_days(counted)
    valid &= days <= _first_days(counted + 1) - first
    return only_where(pa.array(valid), pa.array(first + days - 1))
