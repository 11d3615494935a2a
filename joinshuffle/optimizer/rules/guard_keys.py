"""Compute a key that can fail only for the rows that the join's other conditions on that side let through.

    a LEFT JOIN b ON a.s <> 'x' AND CAST(a.s AS INT) = b.k    ->    the key is CASE WHEN a.s <> 'x' THEN CAST(...) END

Such a condition stays in the join where the side keeps its unmatched rows. The rows that fail it match nothing anyway.
"""

from dataclasses import replace

from joinshuffle.expressions import call, literal, needs_guard
from joinshuffle.optimizer.join_keys import equated
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Join, Query


def guard_keys(query: Query) -> Node:
    return _guard(query.plan)


def _guard(node: Node) -> Node:
    node = node.map_children(_guard)
    if not isinstance(node, Join) or not (node.kind.keeps_unmatched_left or node.kind.keeps_unmatched_right):
        return node
    join = node

    def guarded(key: Expr) -> Expr:
        sides = [side.column_set for side in join.children if key.columns <= side.column_set]
        guards = [test for side in sides for test in join.conditions if test.columns <= side]
        if not guards or not needs_guard([key]):
            return key
        return call("case", call("and", *guards), key, literal(None, key.type))

    def rewritten(condition: Expr) -> Expr:
        is_across = not any(condition.columns <= side.column_set for side in join.children)
        if isinstance(condition, Call) and is_across and equated(condition):
            return replace(condition, args=tuple(map(guarded, condition.args)))
        return condition

    return replace(join, conditions=tuple(map(rewritten, join.conditions)))
