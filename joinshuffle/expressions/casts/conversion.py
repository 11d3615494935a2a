"""Implements CAST and TRY_CAST. A conversion gives NULL for a value that it cannot convert, and CAST then raises."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import from_values, nulls, plain
from joinshuffle.columns.views import values
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions.casts import from_text, nested_casts, to_text, uuids
from joinshuffle.expressions.rendering import render
from joinshuffle.expressions.values import decimals, intervals
from joinshuffle.expressions.values.domains import (
    DAY_SECONDS,
    bounds,
    covers,
    is_counted,
    is_decimal,
    is_exact,
    is_instant,
    is_number,
    is_span,
    same_family,
    scale,
    ticks_of,
    whole_digits,
)
from joinshuffle.expressions.values.literals import TypedLiteral, is_text_literal, written_integer
from joinshuffle.expressions.values.vectors import Value, only_where
from joinshuffle.plan.expressions import Call, Column, Expr, Literal
from joinshuffle.plan.types import (
    BIGINT,
    BLOB,
    BOOLEAN,
    DATE,
    DOUBLE,
    HUGEINT,
    INTEGER,
    INTERVAL,
    MAX_PRECISION,
    NULL,
    TEXT,
    UUID,
    LogicalType,
    is_utc_time,
    logical_type,
    sql_name,
    stored,
)

# It takes an array, its type and the target type.
Conversion = Callable[[pa.Array, pa.DataType, pa.DataType], pa.Array]


def cast(expression: Expr, type: pa.DataType, safe: bool = False) -> Expr:
    """Builds a CAST, or a TRY_CAST if `safe`."""
    source, target = expression.type, logical_type(type)
    if isinstance(expression, Literal) and not expression.scalar.is_valid:
        return TypedLiteral.of(pa.scalar(None, stored(target)), target)
    if source == target:
        adapts = is_text_literal(expression) or written_integer(expression) is not None
        return TypedLiteral(expression.scalar) if adapts and isinstance(expression, Literal) else expression
    _check(source, target)
    call = Call("try_cast" if safe else "cast", (expression,), target)
    if isinstance(expression, Literal):
        with contextlib.suppress(Error):  # A cast that fails stays a call, since a CASE may guard it.
            return TypedLiteral.of(plain(run(call, [pa.repeat(expression.scalar, 1)]), target)[0], target)
    return call


def to_hugeint(expression: Expr, safe: bool = False) -> Expr:
    """Builds a cast to HUGEINT. That is held as a decimal, but a float rounds to it as to any integer: half to even."""
    is_float = pa.types.is_floating(expression.type)
    return cast(Call("round_even", (expression,), expression.type) if is_float else expression, HUGEINT, safe)


def bind(name: str, args: Sequence[Expr]) -> Expr:
    raise Error(f"{name.upper()} needs a type: write {name.upper()}(value AS type)")


def run(call: Call, args: Sequence[Value]) -> pa.Array:
    array, source = args[0], call.args[0].type
    if nested_casts.are_alike(source, call.type):
        return nested_casts.converted(array, source, call.type, lambda part, *kinds: run(_like(call, *kinds), [part]))
    result = _conversion(source, call.type)(array, source, call.type)
    if call.name == "cast" and result.null_count > array.null_count:
        row = pc.index(pc.and_(result.is_null(), array.is_valid()), True).as_py()
        value = render(Literal.of(plain(array.slice(row, 1), source)[0], source))
        cause = {TEXT: "", BLOB: ": it is not 16 bytes long"}.get(source, ": overflow, the value is out of range")
        raise Error(f"Cannot cast {value} to {sql_name(call.type)}{cause}")
    return result


def _like(call: Call, source: pa.DataType, target: pa.DataType) -> Call:
    """Returns the CAST or TRY_CAST of one part of a nested value."""
    return Call(call.name, (Column("part", source),), target)


def _check(source: pa.DataType, target: pa.DataType) -> None:
    """Raises UnsupportedError unless there is such a cast."""
    if not nested_casts.are_alike(source, target):
        _conversion(source, target)
        return
    for old, new in nested_casts.parts(source, target):
        if old != new:
            _check(old, new)


def can_fail(call: Call) -> bool:
    source, target = call.args[0].type, call.type
    if nested_casts.are_alike(source, target):
        return any(old != new and can_fail(_like(call, old, new)) for old, new in nested_casts.parts(source, target))
    if TEXT in (source, target) and (is_instant(source) or is_instant(target)):
        return True  # Even TRY_CAST refuses some spellings.
    if source == TEXT:
        return call.name == "cast" or target == INTERVAL or pa.types.is_time(target)
    if call.name == "try_cast" or source in (NULL, UUID) or target in (TEXT, BOOLEAN, DOUBLE):
        return False
    if is_counted(source) and is_counted(target):
        return not covers(target, source)
    if source == BOOLEAN:
        return is_decimal(target) and not whole_digits(target)
    return not (source == INTERVAL or (is_exact(source) and pa.types.is_floating(target)))


def can_write_cast(source: pa.DataType, target: pa.DataType) -> bool:
    """Tells whether an error may advise this cast: it exists, and SQL has a name for the target."""
    try:
        _check(source, target)
    except UnsupportedError:
        return False
    return target == UUID or not isinstance(target, LogicalType)


def _conversion(source: pa.DataType, target: pa.DataType) -> Conversion:
    if source == NULL:
        return lambda array, _, kind: nulls(len(array), kind)
    if source == TEXT and from_text.can_parse(target):
        return lambda array, _, kind: from_text.parse(array, kind)
    if target == TEXT and to_text.can_spell(source):
        return lambda array, kind, _: to_text.spell(array, kind)
    if (source, target) == (UUID, BLOB):
        return lambda array, _, __: array
    if (source, target) == (BLOB, UUID):
        return lambda array, _, __: uuids.from_blobs(array)
    if is_utc_time(source) and pa.types.is_time(target):
        return lambda array, _, kind: _other_unit(array, array.type, kind)
    if source == BOOLEAN and is_number(target):
        return lambda array, _, kind: _number(array.cast(pa.int8()), pa.int8(), kind)
    if is_number(source) and target == BOOLEAN:
        return lambda array, _, __: pc.not_equal(array, pa.scalar(0, array.type))
    if is_number(source) and is_number(target):
        return _number
    if pa.types.is_duration(source) and target == INTERVAL:
        return lambda array, _, __: intervals.from_duration(array)
    if pa.types.is_timestamp(source) and (target == DATE or pa.types.is_time(target)):
        return _part_of_timestamp
    if same_family(source, target) and source != INTERVAL:
        return _other_unit
    # This is how temporal values of different units are compared.
    if (is_instant(source) or is_span(source)) and target == seconds_type(source, target):
        return _seconds
    raise UnsupportedError(f"Casting {sql_name(source)} to {sql_name(target)} is not supported")


def seconds_type(*kinds: pa.DataType) -> pa.DataType:
    """Returns the decimal type that holds, in seconds, every value of these temporal types.

    Its scale is at least 3, so that it is never taken for an integer type.
    """
    return pa.decimal128(MAX_PRECISION, max(3, *(scale(kind) for kind in kinds)))


def _number(array: pa.Array, source: pa.DataType, target: pa.DataType) -> pa.Array:
    if pa.types.is_floating(source):
        return _from_float(array, target)
    if pa.types.is_integer(source):
        if pa.types.is_integer(target):
            return decimals.to_integer(array, target)
        if pa.types.is_floating(target):
            return array.cast(target, safe=False)
        source = pa.decimal128(whole_digits(source), 0)
        array = array.cast(source if array.type == pa.uint64() else BIGINT)
    if pa.types.is_floating(target):
        return decimals.to_float(array, source, target)
    if pa.types.is_integer(target):
        return decimals.to_integer(decimals.rescaled(array, source, HUGEINT), target)
    return decimals.rescaled(array, source, target)


def _from_float(array: pa.Array, target: pa.DataType) -> pa.Array:
    if pa.types.is_decimal(target):
        return decimals.from_float(array, target)
    if pa.types.is_floating(target):
        result = array.cast(target, safe=False)
        return result if target == DOUBLE else only_where(pc.equal(pc.is_inf(result), pc.is_inf(array)), result)
    rounded = pc.round(array.cast(DOUBLE), round_mode="half_to_even")
    low, high = bounds(target)
    fits = pc.and_(pc.greater_equal(rounded, float(low)), pc.less(rounded, float(high + 1)))
    return only_where(fits, rounded).cast(target, safe=False)


def _seconds(array: pa.Array, source: pa.DataType, target: pa.DataType) -> pa.Array:
    if source == INTERVAL:
        return decimals.rescaled(intervals.to_seconds(array), intervals.SECONDS, target)
    ticks = pc.multiply(ticks_of(array), DAY_SECONDS) if source == DATE else ticks_of(array)
    return decimals.rescaled(ticks, pa.decimal128(19, scale(source)), target)


def _other_unit(array: pa.Array, source: pa.DataType, target: pa.DataType) -> pa.Array:
    seconds = _seconds(array, source, pa.decimal128(MAX_PRECISION, scale(target)))
    return decimals.to_integer(seconds, BIGINT).view(target)


def _part_of_timestamp(array: pa.Array, source: pa.DataType, target: pa.DataType) -> pa.Array:
    ticks, per_day = values(array, np.int64), DAY_SECONDS * 10 ** scale(source)
    if target == DATE:
        return decimals.to_integer(from_values(ticks // per_day, BIGINT, array), INTEGER).view(DATE)
    nanoseconds = ticks % per_day * 10 ** (9 - scale(source))
    return from_values(nanoseconds // 10 ** (9 - scale(target)), target, array)
