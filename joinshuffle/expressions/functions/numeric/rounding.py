"""Implements ROUND, TRUNC, FLOOR and CEIL. Integers and decimals are rounded exactly."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import from_values
from joinshuffle.columns.views import values
from joinshuffle.errors import UnsupportedError
from joinshuffle.expressions.casts.coercion import implicit_cast
from joinshuffle.expressions.functions.numeric.mathematics import number_argument
from joinshuffle.expressions.functions.signatures import converted
from joinshuffle.expressions.values import decimals
from joinshuffle.expressions.values.domains import is_exact, scale, whole_digits
from joinshuffle.expressions.values.literals import is_null, null
from joinshuffle.expressions.values.vectors import Value, as_arrays, null_where_any
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan.expressions import Call, Expr, Literal
from joinshuffle.plan.types import BIGINT, DOUBLE, HUGEINT, MAX_PRECISION

_MODES = {"round": "half_towards_infinity", "trunc": "towards_zero", "floor": "down", "ceil": "up"}
_MOST_PLACES = 309  # Ten to this power is infinite as a double.
_MOST_EXACT_PLACES = 22  # No higher power of ten is a double.
_POWERS_OF_TEN = np.array([float(f"1e{places}") for places in range(_MOST_PLACES + 1)])


def bind(name: str, args: Sequence[Expr]) -> Expr:
    number = number_argument(name, args)
    if pa.types.is_integer(number.type) and name in ("floor", "ceil"):
        number = implicit_cast(number, DOUBLE)
    elif pa.types.is_unsigned_integer(number.type) and name == "round":
        number = implicit_cast(number, HUGEINT if number.type == pa.uint64() else BIGINT)
    kind = number.type
    call = Call(name, converted(name, [number, *args[1:]], [kind, BIGINT]), kind)
    if is_null(call.args[-1]) and len(args) == 2:
        return null(kind)
    if not is_exact(kind):
        return call
    places = _places(call)
    if pa.types.is_integer(kind) or places >= kind.scale:
        return call
    carries = name == "round" and not kind.scale and -places <= kind.precision
    return Call(name, call.args, pa.decimal128(min(kind.precision + carries, MAX_PRECISION), max(places, 0)))


def _places(call: Call) -> int:
    if len(call.args) == 1:
        return 0
    if not isinstance(call.args[1], Literal):
        raise UnsupportedError(f"{call.name.upper()} of an integer or a decimal needs a constant number of places")
    return int(call.args[1].scalar.as_py())


def can_fail(call: Call) -> bool:
    source = call.args[0].type
    return call.name == "round" and source == call.type and is_exact(source) and _places(call) < 0


def run(call: Call, args: Sequence[Value]) -> pa.Array:
    source, mode = call.args[0].type, _MODES[call.name]
    if pa.types.is_floating(source):
        if len(args) == 2:
            return _float_to_places(args, call.name)
        return _to_whole(args[0], call.name)
    array, places = args[0], _places(call)
    if places >= scale(source):
        return array
    if pa.types.is_decimal(source):
        result = decimals.rounded(array, source, places, mode, call.type)
    else:
        digits = pa.decimal128(whole_digits(source), 0)
        unscaled = array.cast(digits if source == pa.uint64() else BIGINT)
        result = decimals.to_integer(decimals.rounded(unscaled, digits, places, mode, HUGEINT), source)
    if result.null_count > array.null_count:
        raise OverflowError
    return result


def _to_whole(array: pa.Array, name: str) -> pa.Array:
    return decimals.nearest_whole(array) if name == "round" else pc.round(array, round_mode=_MODES[name])


def _float_to_places(args: Sequence[Value], name: str) -> pa.Array:
    """Rounds floats by scaling in floating point, as DuckDB does. A number that this makes infinite stays as it is.

    Scaling can make a half of what is a little less, as of the double nearest to 0.425. That is rounded down.
    """
    array, digits = as_arrays(args)
    numbers = values(array.cast(DOUBLE), np.float64)
    places = np.clip(values(digits, np.int64), -_MOST_PLACES, _MOST_PLACES)
    factors, coarse = _POWERS_OF_TEN[np.abs(places)], places < 0
    with np.errstate(all="ignore"):
        scaled = np.where(coarse, numbers / factors, numbers * factors)
        whole = values(_to_whole(from_values(scaled, DOUBLE), name), np.float64).copy()
        if name == "round":
            ties = np.flatnonzero((np.abs(whole - scaled) == 0.5) & ~coarse & (places <= _MOST_EXACT_PLACES))
            ties = ties[_lost_in_product(np.abs(numbers[ties]), factors[ties]) < 0]
            whole[ties] = np.trunc(scaled[ties])
        results = np.where(coarse, whole * factors, whole / factors)
    if name == "round":
        results[coarse & (whole == 0) & np.isinf(factors)] = 0
    results = np.where(np.isfinite(results), results, numbers)
    return null_where_any(args, from_values(results, DOUBLE).cast(array.type, safe=False))


def _lost_in_product(left: Array, right: Array) -> Array:
    """Returns the exact product less the rounded one, by Dekker's method: halves of doubles multiply exactly."""

    def halves(numbers: Array) -> tuple[Array, Array]:
        spread = numbers * (2**27 + 1)
        return (high := spread - (spread - numbers)), numbers - high

    (a, b), (c, d) = halves(left), halves(right)
    return np.asarray(a * c - left * right + a * d + b * c + b * d)
