"""An outer join need not pad rows with NULLs when a condition above it drops all such rows.

    filter(b.x > 1) over a LEFT JOIN b    ->    filter(b.x > 1) over a JOIN b
    filter(a.x > 1) over a FULL JOIN b    ->    filter(a.x > 1) over a LEFT JOIN b

The condition is a filter's, or that of a join which drops this side's unmatched rows.
The join keeps its sides and hints.
"""

from collections.abc import Sequence
from dataclasses import replace

from joinshuffle.expressions import rejects_nulls
from joinshuffle.optimizer.rules.push_filters import rewritten
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Filter, Join, Project, Query, Union

_WITHOUT_UNMATCHED_LEFT = {
    JoinKind.LEFT: JoinKind.INNER,
    JoinKind.FULL: JoinKind.RIGHT,
    JoinKind.ASOF_LEFT: JoinKind.ASOF,
}
_WITHOUT_UNMATCHED_RIGHT = {JoinKind.RIGHT: JoinKind.INNER, JoinKind.FULL: JoinKind.LEFT}
_OUTER = {*_WITHOUT_UNMATCHED_LEFT, *_WITHOUT_UNMATCHED_RIGHT}


def simplify_outer_joins(query: Query) -> Node:
    has_outer = any(isinstance(node, Join) and node.kind in _OUTER for node in query.plan.walk())
    return _simplify(query.plan, ()) if has_outer else query.plan


def _simplify(node: Node, above: Sequence[Expr]) -> Node:
    """Returns `node` with its outer joins simplified, given that only rows that can pass all of `above` matter."""
    above = _reading(above, node)
    match node:
        case Join():
            return _simplify_join(node, above)
        case Union():
            renamings = [dict(zip(node.outputs, sources, strict=True)) for sources in node.sources]
            pairs = zip(node.inputs, renamings, strict=True)
            return node.with_children([_simplify(child, rewritten(above, renaming)) for child, renaming in pairs])
        case Filter():
            below = [*above, *node.conditions]
        case Project():
            below = rewritten(above, dict(node.items))
        case Unary():
            fixed = node.child.column_set.difference(node.traits.filterable)
            below = [condition for condition in above if condition.columns.isdisjoint(fixed)]
        case _:
            below = []
    return node.map_children(lambda child: _simplify(child, below))


def _simplify_join(join: Join, above: Sequence[Expr]) -> Join:
    kind = join.kind
    if kind in _WITHOUT_UNMATCHED_LEFT and _drops_padding(above, join.right):
        kind = _WITHOUT_UNMATCHED_LEFT[kind]
    if kind in _WITHOUT_UNMATCHED_RIGHT and _drops_padding(above, join.left):
        kind = _WITHOUT_UNMATCHED_RIGHT[kind]
    left = [] if kind.keeps_unmatched_right else list(above)
    right = [] if kind.keeps_unmatched_left or not kind.is_pairwise else list(above)
    if kind.is_pairwise:
        left += () if kind.keeps_unmatched_left else join.conditions
        right += () if kind.keeps_unmatched_right else join.conditions
    return replace(join, kind=kind, left=_simplify(join.left, left), right=_simplify(join.right, right))


def _drops_padding(conditions: Sequence[Expr], side: Node) -> bool:
    columns = frozenset(side.columns)
    return any(rejects_nulls(condition, columns) for condition in _reading(conditions, side))


def _reading(conditions: Sequence[Expr], node: Node) -> list[Expr]:
    columns = frozenset(node.columns)
    return [condition for condition in conditions if not condition.columns.isdisjoint(columns)]
