"""Chooses the common type of values of different types, and adds the implicit casts to it."""

import functools
import math
import struct
from collections.abc import Sequence

import pyarrow as pa

from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions.casts import from_text, nested_casts, to_text
from joinshuffle.expressions.casts.conversion import can_write_cast, cast, seconds_type
from joinshuffle.expressions.rendering import render
from joinshuffle.expressions.values.domains import (
    covers,
    exact_value,
    from_exact,
    from_ticks,
    is_counted,
    is_exact,
    is_instant,
    is_number,
    is_span,
    is_whole,
    same_family,
    scale,
    whole_digits,
)
from joinshuffle.expressions.values.literals import is_text_literal, null, written_integer
from joinshuffle.expressions.values.untyped import as_written
from joinshuffle.plan.expressions import Expr, Literal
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
    is_comparable,
    is_utc_time,
    sql_name,
    stored,
)

FLOAT = pa.float32()


def common_type(*types: pa.DataType) -> pa.DataType:
    """Returns the type of a CASE, COALESCE or UNION over values of these types."""
    return functools.reduce(_common_pair, dict.fromkeys(types), NULL)


def _common_pair(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second or second == NULL or (second == BOOLEAN and is_whole(first)):
        return first
    if first == NULL or (first == BOOLEAN and is_whole(second)):
        return second
    if pa.types.is_integer(first) and pa.types.is_integer(second):
        candidates = (first, second, pa.int16(), INTEGER, BIGINT, HUGEINT)
        return next(kind for kind in candidates if covers(kind, first) and covers(kind, second))
    if is_exact(first) and is_exact(second):
        digits = max(scale(first), scale(second))
        return pa.decimal128(min(max(whole_digits(first), whole_digits(second)) + digits, MAX_PRECISION), digits)
    if is_number(first) and is_number(second):
        return DOUBLE if DOUBLE in (first, second) else FLOAT
    if is_instant(first) and is_instant(second):
        return _common_instant(first, second)
    if same_family(first, second):
        return INTERVAL if INTERVAL in (first, second) else max(first, second, key=scale)
    times = [stored(kind) if is_utc_time(kind) else kind for kind in (first, second)]
    if all(map(pa.types.is_time, times)):  # UTC is the session's time zone.
        return max(times, key=scale)
    if nested_casts.are_alike(first, second):
        return nested_casts.combined(first, second, _common_pair)
    raise _mismatch(first, second)


def _mismatch(first: pa.DataType, second: pa.DataType) -> Error:
    """Returns the error for two types that have no common type. It advises only casts that exist."""
    problem = f"Cannot compare or combine {sql_name(first)} and {sql_name(second)}"
    advice = []
    if TEXT in (first, second):
        other = second if first == TEXT else first
        if can_write_cast(TEXT, other):
            name = "TIMESTAMP_NS" if other == pa.timestamp("ns") else sql_name(other)  # TIMESTAMP would round.
            advice.append(f"CAST(... AS {name}) on the text")
        if can_write_cast(other, TEXT):
            advice.append("CAST(... AS VARCHAR) on the other side")
    elif {first, second} == {UUID, BLOB}:
        advice.append("CAST(... AS UUID) on the blob")
    return Error(f"{problem}: write {', or '.join(advice)}" if advice else problem)


def _common_instant(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if DATE in (first, second):
        return second if first == DATE else first
    if bool(first.tz) != bool(second.tz):
        raise Error(
            "Cannot compare or combine a TIMESTAMP without a time zone and a TIMESTAMPTZ: "
            "write CAST(... AS TIMESTAMPTZ) on the former to read it as UTC"
        )
    return pa.timestamp(max(first, second, key=scale).unit, first.tz if first.tz == second.tz else "UTC")


def unify(expressions: Sequence[Expr]) -> list[Expr]:
    """Casts expressions to their common type. Text literals, and integer literals that fit, take the others' type."""
    adapted = adapt_literals(expressions)
    return cast_all(adapted, common_type(*(expression.type for expression in adapted)))


def cast_all(expressions: Sequence[Expr], kind: pa.DataType) -> list[Expr]:
    return [implicit_cast(expression, kind) for expression in expressions]


def implicit_cast(expression: Expr, kind: pa.DataType) -> Expr:
    if expression.type == kind:
        return expression
    if isinstance(expression, Literal) and (scalar := _same_value(expression.scalar, kind)) is not None:
        return Literal(scalar)
    return cast(expression, kind)


def adapt_literals(expressions: Sequence[Expr]) -> list[Expr]:
    """Gives literals that were written with no type the type of the other expressions."""
    if any(expression.type == TEXT for expression in expressions):
        expressions = list(map(as_written, expressions))
    texts = [is_text_literal(expression) for expression in expressions]
    integers = [written_integer(expression) for expression in expressions]
    written = list(zip(expressions, texts, integers, strict=True))
    kind = common_type(*(item.type for item, text, integer in written if not text and integer is None))
    adapted = list(expressions)
    if is_exact(kind):
        for position, integer in enumerate(integers):
            if integer is not None and (scalar := from_ticks(integer * 10 ** scale(kind), kind)) is not None:
                adapted[position] = Literal(scalar)
    if any(texts):
        kind = common_type(*(item.type for item, text in zip(adapted, texts, strict=True) if not text))
        if kind not in (NULL, TEXT):
            return [_read_as(item, kind) if text else item for item, text in zip(adapted, texts, strict=True)]
    return adapted


def _read_as(text: Expr, kind: pa.DataType) -> Expr:
    kind = INTERVAL if is_span(kind) else kind
    if isinstance(kind, LogicalType) and not from_text.can_parse(kind):
        raise _mismatch(TEXT, kind)
    result = cast(text, kind)
    if not isinstance(result, Literal):
        raise Error(f"Cannot cast {render(text)} to {sql_name(kind)}, the type that it is compared or combined with")
    return result


def comparable(expressions: Sequence[Expr]) -> list[Expr]:
    """Casts expressions to one type in which they compare by value.

    A literal takes the column's type where it can, so that a scan can still prune by that column.
    """
    adapted = adapt_literals(expressions)
    types = list(dict.fromkeys(expression.type for expression in adapted if expression.type != NULL))
    kind = common_type(*types)
    if kind == FLOAT and any(is_whole(other) for other in types):
        kind = DOUBLE
    elif kind == INTERVAL or ((is_instant(kind) or is_span(kind)) and not _same_unit(types)):
        kind = seconds_type(*types)  # The finer unit does not reach as far as the coarser one.
    if not is_comparable(kind):
        advice = ": to compare their text, write CAST(... AS VARCHAR)" if to_text.can_spell(kind) else ""
        raise UnsupportedError(f"Comparing values of type {sql_name(kind)} is not supported{advice}")
    variable_types = {expression.type for expression in adapted if not isinstance(expression, Literal)}
    if len(variable_types) == 1 and (own := variable_types.pop()) not in (kind, INTERVAL, NULL):
        recast = [_as_column_type(expression, own, kind) for expression in adapted]
        if not any(expression is None for expression in recast):
            return [expression for expression in recast if expression is not None]
    return cast_all(adapted, kind)


def _same_unit(types: Sequence[pa.DataType]) -> bool:
    return len({getattr(kind, "unit", None) for kind in types}) == 1


def _as_column_type(expression: Expr, own: pa.DataType, common: pa.DataType) -> Expr | None:
    """Converts a literal to the column's `own` type, or returns None if it would not compare as in `common`."""
    if not isinstance(expression, Literal) or expression.type == own:
        return expression
    if not expression.scalar.is_valid:
        return null(own)
    if common != DOUBLE:
        scalar = _same_value(expression.scalar, own)
        return None if scalar is None else Literal(scalar)
    value = float(expression.scalar.as_py())
    # Beyond 2**53, several integers round to one double.
    if not (math.isfinite(value) and abs(value) < 2**53):
        return None
    if own == FLOAT and struct.unpack("f", struct.pack("f", value))[0] == value:
        return Literal(pa.scalar(value, FLOAT))
    scalar = from_ticks(int(value), own) if pa.types.is_integer(own) and value.is_integer() else None
    return None if scalar is None else Literal(scalar)


def _same_value(scalar: pa.Scalar, kind: pa.DataType) -> pa.Scalar | None:
    """Returns the same value in the type `kind`, or None.

    It is quicker than a cast, which matters in a long IN list.
    """
    if scalar.is_valid and is_counted(kind) and same_family(scalar.type, kind):
        return from_exact(exact_value(scalar), kind)
    if scalar.is_valid and kind == DOUBLE and is_exact(scalar.type):
        return pa.scalar(float(scalar.as_py()), DOUBLE)
    return None


def as_condition(expression: Expr) -> Expr:
    kind = expression.type
    if kind == BOOLEAN:
        return expression
    if kind not in (NULL, TEXT) and not is_number(kind):
        raise Error(f"A condition must be BOOLEAN, but {render(expression)} is {sql_name(kind)}")
    return cast(expression, BOOLEAN)
