"""Implements COUNT, and AVG, which divides a sum by a count. The `count` measure gives BIGINT."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import (
    from_values,
    true_rows,
)
from joinshuffle.columns.taking import gather
from joinshuffle.expressions import call, cast
from joinshuffle.expressions.aggregates.accumulator import Accumulator
from joinshuffle.expressions.aggregates.definitions import AggregateCall, AggregateFunction, MeasureFunction
from joinshuffle.expressions.aggregates.summing import PlainSum, summand
from joinshuffle.kernels import accumulate
from joinshuffle.kernels.compiler import Array, empty, grown
from joinshuffle.plan import types
from joinshuffle.plan.expressions import Expr, Literal


class Count(Accumulator):
    """Counts the values that are not NULL, and gives 0 for a group that has none."""

    def __init__(self) -> None:
        super().__init__()
        self._counts = empty(0, np.int64)

    def add(self, ids: Array, groups: int, array: pa.Array) -> None:
        """Counts each group's values that are not NULL, or its rows if `array` is None."""
        self._groups = groups
        self._add(gather(ids, true_rows(array.is_valid())) if array is not None and array.null_count else ids, array)

    def _add(self, ids: Array, array: pa.Array) -> None:
        self._counts = grown(self._counts, self._groups)
        if self._groups == 1:
            self._counts[0] += len(ids)
        else:
            accumulate.count_rows(ids, self._counts)

    @staticmethod
    def sizes_of(ids: Array, groups: int) -> Array:
        accumulate.count_rows(ids, sizes := np.zeros(groups, np.int64))
        return sizes

    def add_sizes(self, sizes: Array) -> None:
        """Adds rows that have been counted already, by `sizes_of`."""
        self._groups, self._counts = len(sizes), grown(self._counts, len(sizes))
        self._counts[: len(sizes)] += sizes

    def _result(self) -> pa.Array:
        return from_values(self._counts[: self._groups], pa.int64())


def count_of(use: AggregateCall, values: Sequence[Expr]) -> Expr:
    """Returns an expression that counts the rows where the value is not NULL, or all rows if there is no value."""
    counts_rows = not use.distinct and all(isinstance(value, Literal) and value.scalar.is_valid for value in values)
    return use.block.measure("count", () if counts_rows else values, types.BIGINT, use.distinct)


def _average(use: AggregateCall) -> Expr:
    value, kind = summand(use.name, use.arguments[0])
    total = use.block.measure("sum", [value], kind, use.distinct)
    count = count_of(use, [value] if use.distinct else use.arguments)
    return call("/", cast(total, types.DOUBLE), cast(count, types.DOUBLE))


AGGREGATES = {
    "count": AggregateFunction(lambda use: count_of(use, use.arguments), counts=True),
    **dict.fromkeys(("avg", "mean"), AggregateFunction(_average)),
}
MEASURES = {
    "count": MeasureFunction(lambda _: Count(), merged_by="sum_of_counts", is_count=True, width=8),
    "sum_of_counts": MeasureFunction(PlainSum, merged_by="sum_of_counts", is_count=True, width=8),
}
