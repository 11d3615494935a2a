"""An outer join of which only the unmatched rows are kept is an anti join.

    filter(b.k IS NULL) over a LEFT JOIN b ON a.k = b.k    ->    a ANTI JOIN b ON a.k = b.k

A row that matched cannot have a NULL in a column that the join's condition needs. Nothing above may read `b`, which
shows once columns have been pruned. A hinted join stays as it was written.
"""

from dataclasses import replace

from joinshuffle.expressions import rejects_nulls
from joinshuffle.optimizer.rules.push_filters import filtered
from joinshuffle.plan.expressions import Call, Column, Expr, columns_of
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Join, Project, Query

_ANTI = {JoinKind.LEFT: JoinKind.LEFT_ANTI, JoinKind.RIGHT: JoinKind.RIGHT_ANTI}


def find_anti_joins(query: Query) -> Node:
    return _rewrite(query.plan)


def _rewrite(node: Node) -> Node:
    node = node.map_children(_rewrite)
    match node:
        case Project(child=Filter(child=Join(hints=()) as join, conditions=conditions)) if join.kind in _ANTI:
            padded = frozenset((join.right if join.kind is JoinKind.LEFT else join.left).columns)
            rest = [condition for condition in conditions if not _means_unmatched(condition, join, padded)]
            read = columns_of([*rest, *(value for _, value in node.items)])
            if len(rest) < len(conditions) and read.isdisjoint(padded):
                return replace(node, child=filtered(replace(join, kind=_ANTI[join.kind]), rest))
    return node


def _means_unmatched(condition: Expr, join: Join, padded: frozenset[Column]) -> bool:
    if not isinstance(condition, Call) or condition.name != "is_null" or condition.args[0] not in padded:
        return False
    return any(rejects_nulls(own, condition.columns) for own in join.conditions)
