"""Builds constants, typed as DuckDB types them."""

import datetime
import re
import uuid
from decimal import Decimal

import pyarrow as pa

from joinshuffle.columns.boundary import to_plain
from joinshuffle.errors import Error
from joinshuffle.expressions.values.domains import from_ticks
from joinshuffle.plan.expressions import Expr, Literal
from joinshuffle.plan.types import (
    BIGINT,
    DOUBLE,
    HUGEINT,
    INTEGER,
    INTERVAL,
    MAX_PRECISION,
    TEXT,
    UUID,
    logical_type,
    stored,
)

_NUMBER = re.compile(r"[+-]?(?=\.?\d)(\d*)(\.\d*)?([eE][+-]?\d+)?", re.ASCII)


class TypedLiteral(Literal):
    """Marks a cast or computed constant. It keeps its type, so `small * CAST(100 AS INTEGER)` does not overflow."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self.has_value_of(other)

    __hash__ = Literal.__hash__


def literal(value: object, type: pa.DataType | None = None) -> Literal:
    """Returns a Python value or an Arrow scalar as a constant, of the given type or else its natural one."""
    if type is None and isinstance(value, int) and not isinstance(value, bool):
        return _integer(value)
    if type is None and isinstance(value, Decimal) and value.is_finite():
        return number(f"{value:f}")
    if value is None and type is not None:
        return null(logical_type(type))
    if isinstance(value, uuid.UUID) and type is None:
        return Literal(pa.scalar(value.bytes, stored(UUID)), UUID)
    if isinstance(value, datetime.timedelta) and type is None:
        type = INTERVAL
    try:
        scalar = value if isinstance(value, pa.Scalar) else pa.scalar(value, type)
        kind = logical_type(scalar.type if type is None else type)
        return Literal.of(scalar if scalar.type == kind else to_plain(pa.repeat(scalar, 1), kind)[0], kind)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise Error(f"Cannot use {value!r} as a constant: {error}") from None


def null(kind: pa.DataType) -> Literal:
    return Literal.of(pa.scalar(None, stored(kind)), kind)


def number(text: str) -> Literal:
    """Parses a numeric literal.

    `1` is an INTEGER, `1.50` a DECIMAL(3, 2) and `1e0` a DOUBLE, as is a fraction of more than 38 digits.
    """
    plain = text.replace("_", "")
    match = _NUMBER.fullmatch(plain)
    if not match:
        raise Error(f"Not a number: {text}")
    whole, fraction, exponent = match.groups()
    if not fraction and not exponent:
        return _integer(int(Decimal(plain)))
    scale = len(fraction or ".") - 1
    if exponent or len(whole) + scale > MAX_PRECISION:
        return Literal(pa.scalar(float(plain), DOUBLE))
    return Literal(pa.scalar(Decimal(plain), pa.decimal128(len(whole) + scale, scale)))


def _integer(value: int) -> Literal:
    for kind in (INTEGER, BIGINT, HUGEINT):
        if (scalar := from_ticks(value, kind)) is not None:
            return Literal(scalar)
    raise Error(f"Overflow: the integer {Decimal(value):.6e} has more than {MAX_PRECISION} digits")


def is_null(expression: Expr) -> bool:
    return isinstance(expression, Literal) and not expression.scalar.is_valid


def is_text_literal(expression: Expr) -> bool:
    return type(expression) is Literal and expression.type == TEXT


def written_integer(expression: Expr) -> int | None:
    """Returns the value of an integer literal written with no type, which may take a narrower one, or else None."""
    if type(expression) is Literal and expression.type in (INTEGER, BIGINT, HUGEINT) and expression.scalar.is_valid:
        return int(expression.scalar.as_py())
    return None
