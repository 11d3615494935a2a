"""Implements arithmetic on dates, times, timestamps and intervals. Days and months are those of UTC."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import from_values
from joinshuffle.columns.library_versions import if_else
from joinshuffle.columns.views import values
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions.casts.coercion import cast_all, common_type, implicit_cast
from joinshuffle.expressions.rendering import render
from joinshuffle.expressions.values import decimals, intervals
from joinshuffle.expressions.values.domains import (
    DAY_SECONDS,
    is_instant,
    is_number,
    is_span,
    is_whole,
    scale,
    ticks_of,
)
from joinshuffle.expressions.values.literals import is_text_literal, literal, null
from joinshuffle.expressions.values.remainders import remainder
from joinshuffle.expressions.values.vectors import Value, as_arrays, wrong_types
from joinshuffle.plan.expressions import Call, Expr, Literal
from joinshuffle.plan.types import BIGINT, DATE, DOUBLE, INTEGER, INTERVAL, NULL, TEXT, TIMESTAMP

_KERNELS = {"+": pc.add_checked, "-": pc.subtract_checked}


def bind(name: str, args: Sequence[Expr]) -> Expr:
    left, right = args
    if NULL in (left.type, right.type):
        return null(common_type(left.type, right.type))
    if name in ("+", "*") and _rank(right.type) > _rank(left.type):
        left, right = right, left
    if name == "*" and is_span(left.type) and is_whole(right.type):
        return _call(name, left, INTERVAL, right, BIGINT, INTERVAL)
    if name in ("*", "/") and is_span(left.type) and is_number(right.type):
        raise UnsupportedError("Dividing an INTERVAL, or multiplying it by a fraction, is not supported")
    if name not in _KERNELS:
        raise wrong_types(name, args)
    if is_text_literal(right) and (name == "+" or is_span(left.type)) and left.type != DATE:
        text, right = right, implicit_cast(right, INTERVAL)
        if not isinstance(right, Literal):
            raise Error(f"Cannot cast {render(text)} to INTERVAL")
    if left.type == DATE and is_whole(right.type):
        return _call(name, left, DATE, right, BIGINT, DATE)
    if is_span(right.type) and pa.types.is_temporal(left.type):
        kind = INTERVAL if is_span(left.type) else _fine_enough(left.type)
        return _call(name, left, kind, right, INTERVAL, kind)
    if name == "+" and left.type == DATE and pa.types.is_time(right.type):
        return _call(name, left, TIMESTAMP, right, pa.time64("us"), TIMESTAMP)
    if name == "-" and is_instant(left.type) and is_instant(right.type):
        kind = common_type(left.type, right.type)
        return Call(name, tuple(cast_all(args, kind)), BIGINT if kind == DATE else INTERVAL)
    raise wrong_types(name, args)


def _rank(kind: pa.DataType) -> tuple[bool, ...]:
    """Ranks the operands of + or *. The one that is moved or scaled ranks higher, and goes first."""
    return is_instant(kind), pa.types.is_time(kind), is_span(kind)


def _fine_enough(kind: pa.DataType) -> pa.DataType:
    return kind if scale(kind) >= 6 else pa.timestamp("us", getattr(kind, "tz", None))


def _call(
    name: str, left: Expr, left_type: pa.DataType, right: Expr, right_type: pa.DataType, result: pa.DataType
) -> Call:
    return Call(name, (implicit_cast(left, left_type), implicit_cast(right, right_type)), result)


def run(call: Call, args: Sequence[Value]) -> pa.Array:
    left, right = args
    if call.name == "*":
        return multiplied(left, right)
    combine = _KERNELS[call.name]
    if left.type == INTERVAL:
        return _interval(*map(combine, intervals.fields(left), intervals.fields(right)))
    if right.type == INTERVAL:
        return _shifted(as_arrays(args)[0], right if call.name == "+" else multiplied(right, pa.scalar(-1, BIGINT)))
    result = combine(*map(ticks_of, as_arrays(args)))
    if call.type == DATE:
        return _checked(decimals.to_integer(result, INTEGER), result).view(DATE)
    if call.type == INTERVAL:
        per_day = DAY_SECONDS * 10 ** scale(left.type)
        nanoseconds = pc.multiply(remainder(result, per_day), 10 ** (9 - scale(left.type)))
        return _interval(pa.scalar(0, BIGINT), pc.divide(result, per_day), nanoseconds)
    return result.view(call.type)


def multiplied(interval: Value, factor: Value) -> Value:
    return _interval(*(pc.multiply_checked(field, factor) for field in intervals.fields(interval)))


def _interval(months: Value, days: Value, nanoseconds: Value) -> Value:
    if isinstance(nanoseconds, pa.Scalar):
        return _interval(months, days, pa.repeat(nanoseconds, 1))[0]
    return _checked(intervals.from_fields(months, days, nanoseconds), nanoseconds)


def _checked(result: pa.Array, source: pa.Array) -> pa.Array:
    if result.null_count > source.null_count:
        raise OverflowError
    return result


def _shifted(moments: pa.Array, interval: Value) -> pa.Array:
    kind = moments.type
    months, days, nanoseconds = intervals.fields(interval)
    ticks, per_day = ticks_of(moments), DAY_SECONDS * 10 ** scale(kind)
    time = pc.divide(nanoseconds, 10 ** (9 - scale(kind)))
    if pa.types.is_time(kind):
        ticks = pc.add(ticks, remainder(time, per_day))
        return from_values(values(ticks, np.int64) % per_day, kind, ticks)
    if isinstance(months, pa.Array) or months.as_py():
        start = ticks
        if kind.tz:
            # With a zone, DuckDB applies the time before the months if any field is negative.
            backwards = pc.less(pc.min_element_wise(months, days, time), 0)
            start = pc.add_checked(ticks, if_else(backwards, time, 0))
        days = pc.add(days, _days_in_months(start, per_day, months))
    return pc.add_checked(ticks, pc.add_checked(pc.multiply_checked(days, per_day), time)).view(kind)


def _days_in_months(ticks: pa.Array, per_day: int, months: Value) -> pa.Array:
    """Returns how many days `months` months span from each moment. A day past the new month's end becomes its last."""
    day = (values(ticks, np.int64) // per_day).view("M8[D]")
    month = day.astype("M8[M]")
    target = month + (months.as_py() if isinstance(months, pa.Scalar) else values(months, np.int64))
    moved = np.minimum(target + (day - month), (target + 1).astype("M8[D]") - 1)
    return from_values((moved - day).view(np.int64), BIGINT, ticks)


def bind_interval(name: str, args: Sequence[Expr]) -> Expr:
    amount, word = args
    unit = intervals.unit_name(word.scalar.as_py() or "") if isinstance(word, Literal) and word.type == TEXT else None
    if unit not in intervals.UNITS:
        raise UnsupportedError(f"The interval unit {render(word)} is not supported")
    if amount.type not in (TEXT, NULL) and not is_number(amount.type):
        raise wrong_types(name, [amount])
    return Call(name, (implicit_cast(amount, DOUBLE), literal(unit)), INTERVAL)


def run_interval(call: Call, args: Sequence[Value]) -> pa.Array:
    return intervals.from_amount(args[0], args[1].as_py())
