"""Implements MEDIAN and the quantiles. All are exact, and none holds a group in memory."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import flags, plain
from joinshuffle.columns.views import values
from joinshuffle.errors import Error
from joinshuffle.expressions import cast, evaluate, render
from joinshuffle.expressions.aggregates.definitions import AggregateCall, AggregateFunction, MeasureFunction, computed
from joinshuffle.expressions.aggregates.interpolation import between
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan import types
from joinshuffle.plan.expressions import Expr

_LARGEST_DENOMINATOR = 10**9  # The product of two numbers below this fits 64 bits.
_Place = Callable[[float, Array], Array]  # It gives a quantile's number, from 1, for a fraction and each group's size.


def _at_or_after(fraction: float, sizes: Array) -> Array:
    """Returns the first place with that share of the values up to it. It uses integers, so that 0.55 of 100 is 55."""
    top, bottom = Fraction(fraction).limit_denominator(_LARGEST_DENOMINATOR).as_integer_ratio()
    whole, rest = np.divmod(sizes, bottom)
    return np.asarray(np.maximum(whole * top - (-rest * top // bottom), 1))


def _below(fraction: float, sizes: Array) -> Array:
    return np.asarray(np.floor((sizes - 1) * fraction).astype(np.int64) + 1)


def _above(fraction: float, sizes: Array) -> Array:
    return np.asarray(np.ceil((sizes - 1) * fraction).astype(np.int64) + 1)


def _placed(place: _Place, fraction: float, descending: bool, totals: pa.Array) -> pa.Array:
    sizes = values(totals.fill_null(0), np.int64)
    wanted = place(fraction, sizes)
    return pa.array(sizes + 1 - wanted if descending else wanted)


def _value_at(use: AggregateCall, value: Expr, place: _Place, fraction: float, descending: bool) -> tuple[Expr, Expr]:
    """Returns each group's value at that place, and the number of its values."""
    ranked, restore = use.block.ranked(value, f"{use.name.upper()} of")
    label, code = f"place{place.__name__}[{'-' * descending}{fraction}]", partial(_placed, place, fraction, descending)
    found, size = use.block.nth_least(ranked, lambda total: computed(label, code, [total], types.BIGINT), use.distinct)
    return restore(found), size


def _discrete(use: AggregateCall, value: Expr, fraction: float, descending: bool) -> Expr:
    return _value_at(use, value, _at_or_after, fraction, descending)[0]


def _continuous(use: AggregateCall, value: Expr, fraction: float, descending: bool) -> Expr:
    (low, size), (high, _) = (_value_at(use, value, place, fraction, descending) for place in (_below, _above))
    return computed(f"interpolate[{fraction}]", partial(_interpolated, fraction), [low, high, size], value.type)


def _interpolated(fraction: float, low: pa.Array, high: pa.Array, sizes: pa.Array) -> pa.Array:
    return between(low, high, (values(sizes.fill_null(1), np.int64) - 1) * fraction % 1)


def _on_a_scale(value: Expr) -> Expr | None:
    """Returns the value in a type that has values between any two, or None if there is no such type."""
    kind = value.type
    if pa.types.is_integer(kind) or kind in (types.HUGEINT, types.NULL):
        return cast(value, types.DOUBLE)
    if kind == types.DATE:
        return cast(value, types.TIMESTAMP)
    return value if types.is_numeric(kind) or pa.types.is_temporal(kind) else None


def _fractions(use: AggregateCall) -> tuple[list[float], bool]:
    """Returns the call's fractions, and whether they were given as a list."""
    (parameter,) = use.parameters
    is_list = pa.types.is_large_list(parameter.type)
    if parameter.type == types.TEXT:
        parameter = cast(parameter, types.DOUBLE)
    given = plain(evaluate(parameter, Batch({}, 1)), parameter.type)
    numbers = given.flatten() if is_list and not given.null_count else given
    if len(numbers) and (numbers.null_count or not types.is_numeric(numbers.type)):
        raise Error(f"{use.name.upper()} needs a number or a list of numbers as its fraction, not {render(parameter)}")
    fractions = [float(number) for number in numbers.to_pylist()]
    if not all(0 <= fraction <= 1 for fraction in fractions) and not all(-1 <= fraction <= 0 for fraction in fractions):
        raise Error(f"{use.name.upper()} needs fractions from 0 to 1, or all from -1 to 0, not {render(parameter)}")
    return fractions, is_list


def _quantiles(use: AggregateCall, value: Expr, quantile: Callable[[AggregateCall, Expr, float, bool], Expr]) -> Expr:
    """A negative fraction counts from the greatest value, and so does a descending ORDER BY."""
    fractions, is_list = _fractions(use)
    is_reversed = len(use.order) == 1 and use.order[0].descending
    results = [quantile(use, value, abs(fraction), (fraction < 0) != is_reversed) for fraction in fractions]
    if not is_list:
        return results[0]
    count = use.block.measure("count", [value], types.BIGINT)
    as_lists = partial(_as_lists, types.stored(value.type))
    return computed("list", as_lists, [count, *results], pa.large_list(value.type))


def _as_lists(kind: pa.DataType, counts: pa.Array, *items: pa.Array) -> pa.Array:
    is_empty = ~flags(counts.cast(types.BOOLEAN))
    rows = np.flatnonzero(~is_empty)[:, None] + np.arange(len(items)) * len(counts)
    flat = pa.concat_arrays([pa.nulls(0, kind), *items]).take(pa.array(rows.ravel()))
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(~is_empty) * len(items)), flat, mask=pa.array(is_empty))


def _quantile_cont(use: AggregateCall) -> Expr:
    (value,) = use.arguments
    if (scaled := _on_a_scale(value)) is None:
        raise Error(f"{use.name.upper()} needs a number or a time, but {render(value)} is {types.sql_name(value.type)}")
    return _quantiles(use, scaled, _continuous)


def _approximate(use: AggregateCall) -> Expr:
    (value,) = use.arguments
    return _quantiles(use, cast(value, types.DOUBLE) if pa.types.is_floating(value.type) else value, _discrete)


def _median(use: AggregateCall) -> Expr:
    (value,) = use.arguments
    scaled = _on_a_scale(value)
    return _discrete(use, value, 0.5, False) if scaled is None else _continuous(use, scaled, 0.5, False)


def _of_fractions(bind: Callable[[AggregateCall], Expr]) -> AggregateFunction:
    return AggregateFunction(bind, parameters=(1, 1), is_holistic=True, picks_by_place=True)


AGGREGATES = {
    "median": AggregateFunction(_median, is_holistic=True, picks_by_place=True),
    "quantile_cont": _of_fractions(_quantile_cont),
    **dict.fromkeys(
        ("quantile", "quantile_disc"), _of_fractions(lambda use: _quantiles(use, use.arguments[0], _discrete))
    ),
    "approx_quantile": _of_fractions(_approximate),
}
MEASURES: dict[str, MeasureFunction] = {}
