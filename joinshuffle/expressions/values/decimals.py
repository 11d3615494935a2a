"""Implements exact decimal arithmetic: on unscaled int64 while that holds the values, and otherwise in 256 bits."""

import contextlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import narrowed, plain
from joinshuffle.columns.library_versions import if_else
from joinshuffle.columns.views import values
from joinshuffle.expressions.values.domains import bounds, from_ticks
from joinshuffle.expressions.values.remainders import remainder
from joinshuffle.expressions.values.vectors import Value, as_arrays, only_where
from joinshuffle.plan.types import BIGINT, DOUBLE, HUGEINT, TEXT

_NARROW_DIGITS = 18  # This many digits always fit int64.
_WIDE_DIGITS = 76
# Arrow derives a result's precision from its operands' and refuses more than 76, but never looks at the values.
# The product of two 38-digit numbers does fit, so operands declare a single digit.
_WIDE_OPERAND = pa.decimal256(1, 0)

_CHECKED = {"+": pc.add_checked, "-": pc.subtract_checked, "*": pc.multiply_checked}
_UNCHECKED = {"+": pc.add, "-": pc.subtract, "*": pc.multiply, "%": remainder}


def narrow(value: Value) -> Value:
    """Returns decimals as unscaled int64 if they fit, and otherwise as they are."""
    if isinstance(value, pa.Array):
        return narrowed(value)
    if not value.is_valid:
        return pa.scalar(None, BIGINT)
    numerator, denominator = value.as_py().as_integer_ratio()
    unscaled = from_ticks(numerator * 10**value.type.scale // denominator, BIGINT)
    return value if unscaled is None else unscaled


def aligned(operands: Sequence[Value], kind: pa.DataType) -> list[Value]:
    """Converts decimals of one type to the same encoding."""
    narrow_operands = [narrow(operand) for operand in operands]
    if all(operand.type == BIGINT for operand in narrow_operands):
        return narrow_operands
    return [plain(operand, kind) if isinstance(operand, pa.Array) else operand for operand in operands]


def as_whole(array: pa.Array) -> pa.Array:
    """Returns the unscaled values as DECIMAL(38, 0)."""
    return plain(array, HUGEINT).view(HUGEINT)


def combine(operator: str, left: Value, right: Value, kind: pa.DataType) -> pa.Array:
    """Applies an operator to the unscaled values. The caller ensures that no divisor is zero."""
    narrow_left, narrow_right = narrow(left), narrow(right)
    if narrow_left.type == narrow_right.type == BIGINT and operator != "//":
        if kind.precision <= _NARROW_DIGITS or operator == "%":
            return _UNCHECKED[operator](narrow_left, narrow_right)
        with contextlib.suppress(pa.ArrowInvalid):
            return _CHECKED[operator](narrow_left, narrow_right)
    left, right = (as_whole(array).cast(pa.decimal256(38, 0)) for array in as_arrays([left, right]))
    if operator in ("//", "%"):
        result = pc.divide(left, right.view(_WIDE_OPERAND)).cast(pa.decimal256(_WIDE_DIGITS, 0), safe=False)
        if operator == "%":
            result = pc.subtract(left, pc.multiply(result.view(_WIDE_OPERAND), right.view(_WIDE_OPERAND)))
    else:
        result = _UNCHECKED[operator](left.view(_WIDE_OPERAND), right.view(_WIDE_OPERAND))
    result = result.view(pa.decimal256(_WIDE_DIGITS, kind.scale))
    fitted = _fitted(result, kind)
    if fitted.null_count > result.null_count:
        raise OverflowError
    return fitted


def negated(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return combine("-", from_ticks(0, kind), array, kind)


def within(array: pa.Array, low: int, high: int) -> pa.Array:
    """Replaces the integers or unscaled decimals that lie outside the bounds with NULL."""
    least, greatest = bounds(array.type)
    if low <= least and greatest <= high:
        return array
    extremes = pc.min_max(array).as_py()
    if extremes["min"] is None or (low <= extremes["min"] and extremes["max"] <= high):
        return array
    above = pc.greater_equal(array, from_ticks(max(low, least), array.type))
    return only_where(pc.and_(above, pc.less_equal(array, from_ticks(min(high, greatest), array.type))), array)


def rescaled(array: pa.Array, source: pa.DataType, target: pa.DataType) -> pa.Array:
    """Converts decimals to `target`, rounding half away from zero. A value with too many digits becomes NULL."""
    array = narrowed(array)
    shift = target.scale - source.scale
    if array.type == BIGINT and abs(shift) <= _NARROW_DIGITS:
        with contextlib.suppress(pa.ArrowInvalid):
            shifted = _shifted(array, shift)
            roomy = source.precision + shift + (shift < 0) <= target.precision
            return shifted if roomy else within(shifted, *bounds(target))
    wide = plain(array, source).cast(pa.decimal256(_WIDE_DIGITS, source.scale))
    if shift < 0:
        wide = pc.round(wide, target.scale, round_mode="half_towards_infinity")
    return _fitted(wide.cast(pa.decimal256(_WIDE_DIGITS, target.scale), safe=False), target)


def rounded(array: pa.Array, source: pa.DataType, places: int, mode: str, target: pa.DataType) -> pa.Array:
    """Rounds decimals to fewer places, in one of Arrow's modes. A value too large for `target` becomes NULL."""
    array, dropped = narrowed(array), min(source.scale - places, source.precision + 1)
    if array.type == BIGINT and dropped <= _NARROW_DIGITS:
        with contextlib.suppress(pa.ArrowInvalid):
            return rescaled(pc.round(array, -dropped, round_mode=mode), source, target)
    whole = pc.round(as_whole(array).cast(pa.decimal256(_WIDE_DIGITS, 0)), -dropped, round_mode=mode)
    return rescaled(whole.view(pa.decimal256(_WIDE_DIGITS, source.scale)), source, target)


def _shifted(unscaled: pa.Array, digits: int) -> pa.Array:
    factor = 10 ** abs(digits)
    if digits >= 0:
        return pc.multiply_checked(unscaled, pa.scalar(factor, BIGINT)) if digits else unscaled
    half = pc.multiply(pc.sign(unscaled), pa.scalar(factor // 2, BIGINT))
    return pc.divide(pc.add_checked(unscaled, half), pa.scalar(factor, BIGINT))


def _fitted(wide: pa.Array, kind: pa.DataType) -> pa.Array:
    whole = within(wide.view(pa.decimal256(_WIDE_DIGITS, 0)), *bounds(kind))
    return narrowed(whole.cast(HUGEINT, safe=False).view(kind))


def to_integer(unscaled: pa.Array, kind: pa.DataType) -> pa.Array:
    """Converts integers or unscaled decimals to the integer type `kind`, with NULL where they do not fit."""
    if pa.types.is_decimal(unscaled.type):
        unscaled = as_whole(unscaled)
    return within(unscaled, *bounds(kind)).cast(kind, safe=False)


def to_float(array: pa.Array, source: pa.DataType, target: pa.DataType) -> pa.Array:
    """Converts decimals to floats with correct rounding, which Arrow's own cast lacks."""
    array = narrowed(array)
    if array.type == BIGINT and source.scale <= 22 and len(array):
        unscaled = values(array, np.int64)
        if source.precision <= 15 or -(2**53) <= unscaled.min() <= unscaled.max() <= 2**53:
            # Both operands are exact, so the division is the only rounding.
            exact = array.cast(DOUBLE, safe=False)
            return pc.divide(exact, pa.scalar(float(10**source.scale))).cast(target)
    return plain(array, source).cast(TEXT).cast(target)


def nearest_whole(floats: pa.Array) -> pa.Array:
    """Rounds halves away from zero. By itself, Arrow takes -0.49999999999999994 for a half."""
    rounded = pc.round(floats, round_mode="half_towards_infinity")
    return if_else(pc.less(pc.abs(floats), pa.scalar(0.5, floats.type)), pc.trunc(floats), rounded)


def from_float(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Converts floats to decimals by scaling in floating point, as DuckDB does. A value too large becomes NULL."""
    scaled = pc.multiply(array.cast(DOUBLE), pa.scalar(float(10**kind.scale)))
    whole = nearest_whole(scaled)
    whole = only_where(pc.less(pc.abs(whole), pa.scalar(float(10**kind.precision))), whole)
    if kind.precision <= _NARROW_DIGITS:
        return whole.cast(BIGINT, safe=False)
    return _fitted(whole.cast(pa.decimal256(_WIDE_DIGITS, 0)), kind)
