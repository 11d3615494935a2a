"""Test each condition as early as it can be tested.

    filter(a.x > 1 AND a.k = b.k)            join(a.k = b.k)
      join()                          ->       filter(a.x > 1) a
        a, b                                   b

A condition from above a join may go to a side that the join never pads with NULLs. One of the join's own may go to a
side whose unmatched rows are dropped. A condition that can fail, such as a cast of text, is kept from the rows that a
derived table, a HAVING or a semi join has removed. Nothing goes through a limit, a scalar subquery or a shared CTE, or
to the right side of a join whose matches depend on that side's other rows.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress

from joinshuffle.columns.encodings import nulls
from joinshuffle.expressions import can_fail, fold
from joinshuffle.plan.expressions import Column, Expr, Literal, conjuncts, stays_small, substitute
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Filter, Hinted, Join, Project, Query, Sort, Union, Values


def push_filters(query: Query) -> Node:
    return pushed(query.plan, ())


def filtered(node: Node, conditions: Iterable[Expr]) -> Node:
    """Returns `node` with a filter of these conditions directly above it."""
    unique = tuple(dict.fromkeys(conditions))
    if not unique:
        return node
    if isinstance(node, Filter):
        return filtered(node.child, node.conditions + unique)
    return Filter(node, unique)


def no_rows(node: Node) -> Values:
    """Returns the empty relation with the columns of `node`."""
    return Values(tuple((column, nulls(0, column.type)) for column in node.columns), 0)


def pushed(node: Node, given: Sequence[Expr]) -> Node:
    """Returns `node` filtered by these conditions, with them and its own as far down as they can go."""
    conditions = [part for condition in given for part in conjuncts(condition)]
    if any(isinstance(condition, Literal) for condition in conditions):  # FALSE or NULL: TRUE has no conjuncts
        return no_rows(node)
    match node:
        case Filter():
            return pushed(node.child, [*node.conditions, *conditions])
        case Project():
            items, guards = dict(node.items), _drops_rows(node.child)
            below, above = _split(conditions, node.columns, safe_only=guards)
            # A condition that is safe as written becomes unsafe if a column that it reads can fail.
            moves = [stays_small(c, items) and not (guards and can_fail(substitute(c, items))) for c in below]
            above += [condition for condition, does in zip(below, moves, strict=True) if not does]
            below = list(compress(below, moves))
            return filtered(replace(node, child=pushed(node.child, rewritten(below, items))), above)
        case Union():
            below, above = _split(conditions, node.columns, safe_only=any(map(_drops_rows, node.inputs)))
            inputs = [
                pushed(child, rewritten(below, dict(zip(node.outputs, sources, strict=True))))
                for child, sources in zip(node.inputs, node.sources, strict=True)
            ]
            return filtered(node.with_children(inputs), above)
        case Sort(limit=None) | Hinted():
            return replace(node, child=pushed(node.child, conditions))
        case Unary() if node.traits.filterable:
            below, above = _split(conditions, node.traits.filterable, safe_only=True)
            return filtered(replace(node, child=pushed(node.child, below)), above)
        case Join():
            return _push_into_join(node, conditions)
    # Any other node keeps the conditions above it, which is always right.
    return filtered(node.map_children(lambda child: pushed(child, ())), conditions)


def rewritten(conditions: Iterable[Expr], replacements: Mapping[Column, Expr]) -> list[Expr]:
    return [fold(substitute(condition, replacements)) for condition in conditions]


def _push_into_join(join: Join, above: list[Expr]) -> Node:
    if not join.kind.is_pairwise:
        moved, above = _split(above, () if join.kind.keeps_unmatched_right else join.left.columns, safe_only=True)
        return filtered(join.with_children([pushed(join.left, moved), pushed(join.right, ())]), above)
    kind, own = join.kind, [part for condition in join.conditions for part in conjuncts(condition)]
    if kind is JoinKind.INNER:
        own, above = own + above, []
    left: list[Expr] = []
    right: list[Expr] = []
    if not kind.keeps_unmatched_left:
        left, own = _split(own, join.left.columns)
    if not kind.keeps_unmatched_right:
        right, own = _split(own, join.right.columns)
    if kind.emits_left and not kind.keeps_unmatched_right:
        moved, above = _split(above, join.left.columns, safe_only=not kind.emits_right)
        left += moved
    if kind.emits_right and not kind.keeps_unmatched_left:
        moved, above = _split(above, join.right.columns, safe_only=not kind.emits_left)
        right += moved
    joined = replace(
        join, left=pushed(join.left, left), right=pushed(join.right, right), conditions=tuple(dict.fromkeys(own))
    )
    return filtered(joined, above)


def _drops_rows(node: Node) -> bool:
    while isinstance(node, Project | Filter | Sort | Hinted):
        node = node.child
    return any(map(_drops_rows, node.inputs)) if isinstance(node, Union) else isinstance(node, Join)


def _split(
    conditions: Sequence[Expr], columns: Iterable[Expr], safe_only: bool = False
) -> tuple[list[Expr], list[Expr]]:
    """Returns the conditions that read only these columns, and the rest.

    With `safe_only`, a condition that can fail is among the rest.
    """
    available = frozenset(columns)
    moves = [condition.columns <= available and not (safe_only and can_fail(condition)) for condition in conditions]
    return list(compress(conditions, moves)), list(compress(conditions, [not move for move in moves]))
