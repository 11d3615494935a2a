"""DOT(a, b), the sum of a * b, as a family of aggregates that is defined outside the package."""

import pyarrow.compute as pc

from joinshuffle.expressions import cast
from joinshuffle.expressions.aggregates import aggregate_table
from joinshuffle.expressions.aggregates.definitions import AggregateFunction, MeasureFunction
from joinshuffle.expressions.aggregates.summing import PlainSum
from joinshuffle.plan.types import DOUBLE


class SumOfProducts(PlainSum):
    def _add(self, ids, array):
        super()._add(ids, pc.multiply(array.field(0), array.field(1)))


def _bind(use):
    return use.block.measure("dot", [cast(value, DOUBLE) for value in use.arguments], DOUBLE, use.distinct)


def install():
    aggregate_table.AGGREGATES["dot"] = AggregateFunction(_bind, arity=2)
    aggregate_table.MEASURES["dot"] = MeasureFunction(SumOfProducts, merged_by="sum", is_count=False)


def uninstall():
    del aggregate_table.AGGREGATES["dot"], aggregate_table.MEASURES["dot"]
