"""Implements SUM and COUNT_IF.

The `sum` measure takes DOUBLE and gives DOUBLE, or takes an integer or a decimal and gives DECIMAL(38, its scale).
"""

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import from_values, narrowed
from joinshuffle.columns.views import values
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions import cast, render
from joinshuffle.expressions.aggregates.accumulator import Accumulator
from joinshuffle.expressions.aggregates.definitions import AggregateCall, AggregateFunction, MeasureFunction
from joinshuffle.kernels import accumulate
from joinshuffle.kernels.compiler import Array, empty, frozen, grown
from joinshuffle.keys.words import (
    wide_words_of,
    words_of,
)
from joinshuffle.plan import types
from joinshuffle.plan.expressions import Expr


class PlainSum(Accumulator):
    """Sums doubles, or counts, which cannot overflow."""

    def __init__(self, kind: pa.DataType) -> None:
        super().__init__()
        self._kind = kind
        self._sums = empty(0, np.float64 if pa.types.is_floating(kind) else np.int64)

    def _add(self, ids: Array, array: pa.Array) -> None:
        self._sums = grown(self._sums, self._groups)
        if self._groups == 1:  # A running total in memory would make each addition wait for the last.
            with np.errstate(all="ignore"):
                self._sums[0] += values(array, self._sums.dtype).sum()
        else:
            accumulate.add(ids, values(array, self._sums.dtype), self._sums)

    def _result(self) -> pa.Array:
        return from_values(self._sums[: self._groups], self._kind)


class ExactSum(Accumulator):
    """Sums integers and decimals, in 128 bits. The high word is only touched when the low one overflows."""

    def __init__(self, kind: pa.DataType) -> None:
        super().__init__()
        self._kind = kind
        self._sums, self._carries = empty(0, np.int64), empty(0, np.int64)
        self._wide = False

    def _add(self, ids: Array, array: pa.Array) -> None:
        self._sums, self._carries = grown(self._sums, self._groups), grown(self._carries, self._groups)
        array = narrowed(array)
        if pa.types.is_decimal(array.type) or array.type == pa.uint64():
            low, high = wide_words_of(array)
            self._wide = True
            if accumulate.add_with_carry(ids, frozen(high + (low < 0)), self._carries, empty(self._groups, np.int64)):
                raise self._overflow()
        else:
            low = words_of(array)
        self._wide |= accumulate.add_with_carry(ids, low, self._sums, self._carries)

    def _result(self) -> pa.Array:
        low = self._sums[: self._groups]
        if not self._wide:
            return from_values(low, pa.int64())
        totals = from_values(np.stack([low, self._carries[: self._groups] - (low < 0)], axis=1).ravel(), self._kind)
        try:
            totals.validate(full=True)
        except pa.ArrowInvalid:
            raise self._overflow() from None
        return totals

    def _overflow(self) -> Error:
        return Error(f"Overflow: a SUM does not fit in {self._kind.precision} digits. Cast its argument to DOUBLE.")


def summand(name: str, value: Expr) -> tuple[Expr, pa.DataType]:
    """Returns the value as the `sum` measure takes it, and the type of the sum."""
    kind = value.type
    if pa.types.is_floating(kind):
        return cast(value, types.DOUBLE), types.DOUBLE
    if pa.types.is_integer(kind):
        return value, types.HUGEINT
    if kind in (types.BOOLEAN, types.NULL):
        return cast(value, types.INTEGER), types.HUGEINT
    if pa.types.is_decimal(kind) and types.is_comparable(kind):
        return value, pa.decimal128(types.MAX_PRECISION, kind.scale)
    if pa.types.is_decimal(kind) or pa.types.is_temporal(kind):
        raise UnsupportedError(f"{name.upper()} of {types.sql_name(kind)} is not supported")
    raise Error(f"{name.upper()} needs a number, but {render(value)} is {types.sql_name(kind)}")


def _sum(use: AggregateCall, argument: Expr) -> Expr:
    value, kind = summand(use.name, argument)
    return use.block.measure("sum", [value], kind, use.distinct)


def _accumulator(kind: pa.DataType) -> Accumulator:
    return PlainSum(kind) if pa.types.is_floating(kind) else ExactSum(kind)


AGGREGATES = {
    "sum": AggregateFunction(lambda use: _sum(use, use.arguments[0])),
    **dict.fromkeys(("count_if", "countif"), AggregateFunction(lambda use: _sum(use, use.condition()))),
}
MEASURES = {"sum": MeasureFunction(_accumulator, merged_by="sum", is_count=False, width=8)}
