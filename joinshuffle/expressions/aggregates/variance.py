"""Implements variances and standard deviations. The `moments` measure takes DOUBLE and gives `types.MOMENTS`."""

import numpy as np
import pyarrow as pa

from joinshuffle.columns.views import values
from joinshuffle.expressions import call, cast, literal
from joinshuffle.expressions.aggregates.accumulator import Accumulator
from joinshuffle.expressions.aggregates.counting import count_of
from joinshuffle.expressions.aggregates.definitions import AggregateCall, AggregateFunction, MeasureFunction
from joinshuffle.expressions.aggregates.summing import summand
from joinshuffle.kernels import accumulate
from joinshuffle.kernels.compiler import Array, empty, frozen, full, grown
from joinshuffle.plan import types
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.types import MOMENTS


class Moments(Accumulator):
    """Keeps the count, the mean and the sum of squared deviations, which unlike a sum of squares stays precise."""

    def __init__(self) -> None:
        super().__init__()
        self._counts, self._means, self._squares = empty(0, np.int64), empty(0, np.float64), empty(0, np.float64)

    def _add(self, ids: Array, array: pa.Array) -> None:
        self._counts, self._means, self._squares = (
            grown(part, self._groups) for part in (self._counts, self._means, self._squares)
        )
        if array.type == MOMENTS:
            given = [values(array.field(field.name), field.type.to_pandas_dtype()) for field in MOMENTS]
        else:
            given = [frozen(full(len(ids), 1, np.int64)), values(array, np.float64), frozen(np.zeros(len(ids)))]
        weights, means, spreads = given
        accumulate.add_moments(ids, weights, means, spreads, self._counts, self._means, self._squares)

    def _result(self) -> pa.Array:
        parts = [part[: self._groups] for part in (self._counts, self._means, self._squares)]
        return pa.StructArray.from_arrays(parts, fields=list(MOMENTS))


def _variance(use: AggregateCall, lost_degrees: int) -> Expr:
    value = cast(summand(use.name, use.arguments[0])[0], types.DOUBLE)
    deviations = call("squared_deviations", use.block.measure("moments", [value], MOMENTS, use.distinct))
    degrees = call("-", count_of(use, [value]), literal(lost_degrees))
    return call("case", call(">", degrees, literal(0)), call("/", deviations, cast(degrees, types.DOUBLE)))


AGGREGATES = {
    **dict.fromkeys(("variance", "var_samp"), AggregateFunction(lambda use: _variance(use, 1))),
    "var_pop": AggregateFunction(lambda use: _variance(use, 0)),
    **dict.fromkeys(("stddev", "stddev_samp"), AggregateFunction(lambda use: call("sqrt", _variance(use, 1)))),
    "stddev_pop": AggregateFunction(lambda use: call("sqrt", _variance(use, 0))),
}
MEASURES = {"moments": MeasureFunction(lambda _: Moments(), merged_by="moments", is_count=False, width=24)}
