"""Drop a join with the one row, of no columns, that a SELECT without FROM reads.

    a JOIN (one row) ON c    ->    a WHERE c

The binder leaves such a join where it has moved a lateral UNNEST or SELECT onto the rows to its left. A hinted join
stays.
"""

from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Join, Query, Values


def drop_one_row_joins(query: Query) -> Node:
    return _dropped(query.plan)


def _dropped(node: Node) -> Node:
    node = node.map_children(_dropped)
    if not isinstance(node, Join) or node.hints:
        return node
    if node.kind is JoinKind.LEFT and _is_one_row(node.right):
        return node.left
    for rows, other in ((node.left, node.right), (node.right, node.left)):
        if node.kind is JoinKind.INNER and _is_one_row(other):
            return Filter(rows, node.conditions) if node.conditions else rows
    return node


def _is_one_row(node: Node) -> bool:
    return isinstance(node, Values) and node.rows == 1 and not node.columns
