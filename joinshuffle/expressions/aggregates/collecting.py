"""Implements LIST and STRING_AGG. Their measures give a list of each group's records, which is sorted at the end."""

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.errors import Error
from joinshuffle.expressions import cast, literal, render
from joinshuffle.expressions.aggregates.definitions import (
    AggregateCall,
    AggregateFunction,
    MeasureFunction,
    OrderKey,
    computed,
)
from joinshuffle.expressions.aggregates.records import (
    Records,
    has_order,
    in_order,
    is_present,
    listed,
    record,
    unlisted,
    value_of,
)
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.types import NULL, TEXT

_LIST_BYTES = 256  # This is a guess, since the size of a list depends on that of its group.


class DistinctRecords(Records):
    def _survivors(self, ids: Array, records: pa.Array) -> Array:
        return in_order(ids, records, distinct=True)


def _sorted_values(lists: pa.Array) -> pa.Array:
    ids, records = unlisted(lists)
    return listed(ids, value_of(records).take(pa.array(in_order(ids, records))), len(lists))


def _list(use: AggregateCall, item: Expr, where: Expr) -> Expr:
    """Lists `item`, which is made from the argument, in the order of ORDER BY and then of the argument."""
    (value,), keys = use.arguments, list(use.order)
    if use.distinct or has_order(value):
        ranked, _ = use.block.ranked(value, "DISTINCT on", any_order=not use.distinct)
        keys += [] if ranked == item else [OrderKey(ranked)]
    records = record([*keys, OrderKey(item)], where)
    lists = use.block.measure("distinct_records" if use.distinct else "records", [records], pa.large_list(records.type))
    return computed("sorted_values", _sorted_values, [lists], pa.large_list(item.type))


def _joined(use: AggregateCall) -> Expr:
    (value,), (separator,) = use.arguments, use.parameters or [literal(",")]
    if separator.type not in (TEXT, NULL):
        raise Error(f"{use.name.upper()} needs text as its separator, not {render(separator)}")
    texts = _list(use, cast(value, TEXT), is_present(value))
    return computed("joined", pc.binary_join, [texts, cast(separator, TEXT)], TEXT)


AGGREGATES = {
    **dict.fromkeys(
        ("list", "array_agg"), AggregateFunction(lambda use: _list(use, use.arguments[0], use.where), is_holistic=True)
    ),
    **dict.fromkeys(
        ("string_agg", "group_concat", "listagg"), AggregateFunction(_joined, parameters=(0, 1), is_holistic=True)
    ),
}
MEASURES = {
    "records": MeasureFunction(Records, merged_by="records", is_count=False, width=_LIST_BYTES),
    "distinct_records": MeasureFunction(
        DistinctRecords, merged_by="distinct_records", is_count=False, width=_LIST_BYTES
    ),
}
