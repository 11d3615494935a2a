"""Give a query's rows an order that is the same in every run, so that they can be dealt out by position."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from joinshuffle.execution.worker.tallying import MOST_WITNESSES, Tallying
from joinshuffle.expressions import call, procedure_call
from joinshuffle.plan.expressions import Column, Expr, Procedure, SortKey
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Aggregate, Project, Query, Scan, Union, Values
from joinshuffle.plan.types import BIGINT, NULL, TEXT, is_comparable
from joinshuffle.sql.bind.row_order import to_sort_again


def in_total_order(query: Query) -> tuple[Query, Tallying]:
    """Return the query with the columns of that order, and the order.

    A table's own order and an ORDER BY are kept. Whatever they leave open is decided by a hash of each row.
    """
    columns = list(dict.fromkeys(column for _, column in query.outputs if column.type != NULL))
    is_rounded = any(isinstance(node, Aggregate) and node.traits.varies for node in query.plan.walk())
    # The last digits of a sum differ from run to run, so its value can only break the ties that the hash leaves.
    rounded = [column for column in columns if is_rounded and pa.types.is_floating(column.type)]
    steady = [column for column in columns if column not in rounded]
    witnesses = tuple(column for column in steady if is_comparable(column.type))[:MOST_WITNESSES]
    if _has_fixed_order(query.plan):
        return query, Tallying(witnesses=witnesses)
    plan, keys = to_sort_again(query.plan)
    if steady:
        hashed = Column("hash", BIGINT)
        plan, keys = Project.adding(plan, (hashed, call("hash", *map(_hashable, steady)))), (*keys, SortKey(hashed))
    order = (*keys, *map(SortKey, rounded))
    outputs = (*query.outputs, *(("order", key.column) for key in order))
    return replace(query, plan=plan, outputs=outputs), Tallying(order, witnesses=witnesses)


def _has_fixed_order(plan: Node) -> bool:
    return all(
        isinstance(node, Scan | Values | Union) or (isinstance(node, Unary) and node.traits.keeps_order)
        for node in plan.walk()
    )


def _hashable(column: Column) -> Expr:
    if is_comparable(column.type):
        return column
    return procedure_call(Procedure(pa.scalar("as text", TEXT), code=_as_text, label="text"), [column], TEXT)


def _as_text(arrays: Sequence[pa.Array]) -> pa.Array:
    return pa.array([repr(value) for value in arrays[0].to_pylist()], TEXT)
