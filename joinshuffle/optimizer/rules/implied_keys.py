"""Give a key to a join that LEADING made between tables with no condition, if other conditions imply one.

    (a x c) JOIN b ON a.k = b.k AND b.k = c.k    ->    (a JOIN c ON a.k = c.k) JOIN b ON a.k = b.k AND b.k = c.k

Only the equalities of one unbroken run of inner joins count, since all of those hold in each of its rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeGuard

from joinshuffle.common.equivalence import equivalence_classes
from joinshuffle.expressions import call
from joinshuffle.optimizer.join_keys import equated, keys_and_residual
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Join, Query


def imply_keys(query: Query) -> Node:
    return _rewrite(query.plan, None) if any(hint.is_leading for hint in query.hint_log.hints) else query.plan


def _is_inner(node: Node) -> TypeGuard[Join]:
    return isinstance(node, Join) and node.kind is JoinKind.INNER


def _rewrite(node: Node, of_run: Sequence[list[Expr]] | None) -> Node:
    if not _is_inner(node):
        return node.map_children(lambda child: _rewrite(child, None))
    classes = equivalence_classes(_equalities(node)) if of_run is None else of_run
    if any(hint.is_leading for hint in node.hints) and not keys_and_residual(node.conditions, node.left.columns)[0]:
        node = replace(node, conditions=(*_keys(node, classes), *node.conditions))
    return node.map_children(lambda child: _rewrite(child, classes))


def _equalities(root: Join) -> Iterator[tuple[Expr, Expr]]:
    """Yields the two sides of each equality in the run of inner joins that starts at `root`."""
    pending = [root]
    while pending:
        join = pending.pop()
        pending += filter(_is_inner, join.children)
        for condition in join.conditions:
            if isinstance(condition, Call) and condition.name == "=" and (sides := equated(condition)):
                yield sides


def _keys(join: Join, classes: Sequence[list[Expr]]) -> Iterator[Expr]:
    sides = [side.column_set for side in join.children]
    for members in classes:
        ours, theirs = ([member for member in members if member.columns <= side] for side in sides)
        if ours and theirs:
            yield call("=", ours[0], theirs[0])
