"""Two rules prepare windows. The first fixes the order of rows that tie, by the columns that the query goes on to use.

The second drops early the rows that a filter on a rank is sure to drop:

    filter(n <= 3) over window(n = ROW_NUMBER)    ->    the same, over the first 3 rows of each partition
"""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from joinshuffle.expressions import without_widening
from joinshuffle.optimizer.rules.prune_columns import prune_columns
from joinshuffle.plan.expressions import Call, Column, Expr, Literal
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, GroupLimit, Query
from joinshuffle.plan.types import is_comparable, is_numeric, stored
from joinshuffle.plan.windows import Window

_MOST_ROWS = 2**31


def settle_window_ties(query: Query) -> Node:
    def settled(node: Node) -> Node:
        node = node.map_children(settled)
        if not isinstance(node, Window) or node.ties is not None:
            return node
        keys = {*node.partition, *(key.column for key in node.order)}
        others = (c for c in node.child.columns if c not in keys and is_comparable(stored(c.type)))
        return replace(node, ties=tuple(sorted(others, key=lambda column: column.id)))

    has_windows = any(isinstance(node, Window) for node in query.plan.walk())
    return settled(prune_columns(query)) if has_windows else query.plan


def limit_ranked_rows(query: Query) -> Node:
    def limited(node: Node) -> Node:
        node = node.map_children(limited)
        if not isinstance(node, Filter) or not isinstance(window := node.child, Window):
            return node
        functions = {call.column: call.function for call in window.calls}
        if not set(functions.values()) <= {"row_number", "rank"} or isinstance(window.child, GroupLimit):
            return node
        bounds = [(most, functions[column]) for column, most in _upper_bounds(node) if column in functions]
        if not bounds or not window.sort_keys:
            return node
        count, function = min(bounds)
        order = window.order if function == "rank" else window.sort_keys[len(window.partition) :]
        top = GroupLimit(window.child, window.partition, order, count, only_thins=True, has_ties=function == "rank")
        return replace(node, child=replace(window, child=top))

    return limited(query.plan)


def _upper_bounds(node: Filter) -> Iterator[tuple[Column, int]]:
    """Yields each whole column that a condition bounds from above, and a bound of at least 1."""
    for condition in node.conditions:
        if isinstance(condition, Call) and condition.name in ("=", "<", "<=", ">", ">=", "in"):
            subject, *others = condition.args
            if isinstance(subject, Literal) and condition.name in ("=", ">", ">="):
                subject, others = others[0], [subject]
            elif condition.name in (">", ">="):
                continue
            if isinstance(column := without_widening(subject), Column) and all(map(_is_count, others)):
                most = max(int(other.scalar.as_py()) for other in others if isinstance(other, Literal))
                is_strict = condition.name in ("<", ">") and pa.types.is_integer(subject.type)
                yield column, max(most - is_strict, 1)


def _is_count(value: Expr) -> bool:
    is_number = isinstance(value, Literal) and is_numeric(value.type) and value.scalar.is_valid
    return is_number and isinstance(value, Literal) and abs(value.scalar.as_py()) < _MOST_ROWS
