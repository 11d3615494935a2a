"""Implements CORR, COVAR_POP and COVAR_SAMP. The `comoments` measure takes two DOUBLEs and gives `COMOMENTS`."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import flags
from joinshuffle.columns.views import values
from joinshuffle.expressions import cast
from joinshuffle.expressions.aggregates.accumulator import Accumulator
from joinshuffle.expressions.aggregates.definitions import AggregateCall, AggregateFunction, MeasureFunction, computed
from joinshuffle.expressions.aggregates.summing import summand
from joinshuffle.kernels.comoments import add_comoments
from joinshuffle.kernels.compiler import Array, empty, frozen, grown
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.types import DOUBLE

COMOMENTS = pa.struct(dict.fromkeys(("count", "x_mean", "y_mean", "xx", "yy", "xy"), DOUBLE))
_WIDTH = COMOMENTS.num_fields


class Comoments(Accumulator):
    """Keeps means and the products of deviations from them, which unlike plain sums of products stay precise."""

    def __init__(self) -> None:
        super().__init__()
        self._totals = empty(0, np.float64)

    def _add(self, ids: Array, array: pa.Array) -> None:
        self._totals = grown(self._totals, _WIDTH * self._groups)
        given = np.zeros((len(ids), _WIDTH))
        given[:, 0] = 1
        for position, field in enumerate(array.flatten(), 0 if array.type == COMOMENTS else 1):
            given[:, position] = values(field, np.float64)
        add_comoments(ids, given, self._totals.reshape(-1, _WIDTH))

    def _result(self) -> pa.Array:
        fields = self._totals[: _WIDTH * self._groups].reshape(-1, _WIDTH).T.copy()
        return pa.StructArray.from_arrays(list(frozen(fields)), fields=list(COMOMENTS))


def _field(totals: pa.Array, name: str) -> Array:
    return values(totals.field(name), np.float64)


def _covariance(lost_degrees: int, totals: pa.Array) -> pa.Array:
    degrees = _field(totals, "count") - lost_degrees
    with np.errstate(all="ignore"):
        return pa.array(_field(totals, "xy") / degrees, mask=flags(totals.is_null()) | (degrees <= 0))


def _correlation(totals: pa.Array) -> pa.Array:
    with np.errstate(all="ignore"):
        spread = np.sqrt(_field(totals, "xx")) * np.sqrt(_field(totals, "yy"))
        return pa.array(_field(totals, "xy") / spread, mask=flags(totals.is_null()))


def _bind(finish: Callable[[pa.Array], pa.Array], use: AggregateCall) -> Expr:
    pair = [cast(summand(use.name, value)[0], DOUBLE) for value in use.arguments]
    return computed(use.name, finish, [use.block.measure("comoments", pair, COMOMENTS, use.distinct)], DOUBLE)


AGGREGATES = {
    "corr": AggregateFunction(partial(_bind, _correlation), arity=2),
    "covar_pop": AggregateFunction(partial(_bind, partial(_covariance, 0)), arity=2),
    "covar_samp": AggregateFunction(partial(_bind, partial(_covariance, 1)), arity=2),
}
MEASURES = {"comoments": MeasureFunction(lambda _: Comoments(), merged_by="comoments", is_count=False, width=48)}
