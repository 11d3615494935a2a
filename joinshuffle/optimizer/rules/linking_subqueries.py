"""Let two tables that only a subquery links meet through it, and not as a cross product.

    (a x b) SEMI JOIN m ON a.k = m.x AND b.k = m.y    ->    (a x b) JOIN (SELECT DISTINCT x, y FROM m) ON the same

A row equals at most one of the distinct keys, so none is repeated. The joins can then be ordered as (a JOIN m) JOIN b.
"""

from joinshuffle.expressions import call, render
from joinshuffle.optimizer.join_keys import keys_and_residual
from joinshuffle.plan.expressions import Column, Expr
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Join, Project, Query


def join_through_links(query: Query) -> Node:
    return _rewrite(query.plan)


def _rewrite(node: Node) -> Node:
    node = node.map_children(_rewrite)
    if not isinstance(node, Join) or node.kind is not JoinKind.LEFT_SEMI or node.hints:
        return node
    keys, residual = keys_and_residual(node.conditions, node.left.columns)
    if residual or not _are_unlinked(node.left, [key.left for key in keys]):
        return node
    values = (key.right for key in keys)
    columns = {value: value if isinstance(value, Column) else Column(render(value), value.type) for value in values}
    items = tuple((column, value) for value, column in columns.items())
    links = Aggregate(Project(node.right, items), tuple(columns.values()), ())
    conditions = tuple(call("<=>" if key.null_safe else "=", key.left, columns[key.right]) for key in keys)
    return Project(Join(JoinKind.INNER, node.left, links, conditions), tuple((c, c) for c in node.columns))


def _are_unlinked(node: Node, values: list[Expr]) -> bool:
    """Tells whether the values come from both sides of an inner join that has no equality."""
    if not isinstance(node, Join) or node.hints or (node.kind is not JoinKind.INNER and node.kind.emits_right):
        return False
    sides = [[value for value in values if value.columns <= side.column_set] for side in node.children]
    if node.kind is JoinKind.INNER and all(sides) and not keys_and_residual(node.conditions, node.left.columns)[0]:
        return True
    return any(map(_are_unlinked, node.children, sides))
