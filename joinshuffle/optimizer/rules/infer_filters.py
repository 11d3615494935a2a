"""What holds for a key on one side of a join holds for its match, so the other side can be filtered too.

    filter(a.k < 10) a JOIN b ON a.k = b.k    ->    filter(a.k < 10) a JOIN filter(b.k < 10) b ON a.k = b.k

Only a side whose unmatched rows are dropped gains a filter. Only comparisons with constants are copied: they cannot
fail, and cannot tell equal values such as 0.0 and -0.0 apart.
"""

from collections.abc import Callable, Iterable
from functools import cache

import pyarrow as pa

from joinshuffle.expressions import call, can_fail, without_widening
from joinshuffle.optimizer.join_keys import equated
from joinshuffle.optimizer.rules.push_filters import pushed
from joinshuffle.plan.expressions import Call, Column, Expr, Literal, substitute
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Filter, Join, Project, Query, Shared

_COMPARISONS = ("=", "<>", "<", "<=", ">", ">=", "in")

_Facts = dict[Column, list[Expr]]  # tests of single columns, true in every row


def infer_filters(query: Query) -> Node:
    @cache
    def facts(node: Node) -> _Facts:
        return _facts_of(node, facts)

    def rewrite(node: Node) -> Node:
        if isinstance(node, Join) and node.kind.is_pairwise:
            matched = _of_matches(node, facts(node.left) | facts(node.right))
            kept = node.kind.keeps_unmatched_left, node.kind.keeps_unmatched_right
            sides = []
            for side, is_kept in zip(node.children, kept, strict=True):
                known = facts(side)
                new = [test for c in side.columns for test in matched.get(c, ()) if test not in known.get(c, ())]
                sides.append(pushed(side, new) if new and not is_kept else side)
            node = node.with_children(sides)
        return node.map_children(rewrite)

    return rewrite(query.plan)


def _facts_of(node: Node, facts: Callable[[Node], _Facts]) -> _Facts:
    match node:
        case Filter():
            known = dict(facts(node.child))
            for test in filter(_is_simple, node.conditions):
                _add(known, next(iter(test.columns)), [test])
            return known
        case Project():
            known = facts(node.child)
            renamed = ((column, value) for column, value in node.items if isinstance(value, Column) and value in known)
            return {column: [substitute(test, {value: column}) for test in known[value]] for column, value in renamed}
        case Unary() if node.traits.keeps_values and not isinstance(node, Shared):
            return _about(facts(node.child), node.columns)
        case Join() if not node.kind.is_pairwise:
            return {} if node.kind.keeps_unmatched_right else facts(node.left)
        case Join():
            kind, known = node.kind, facts(node.left) | facts(node.right)
            if kind.keeps_unmatched_left:
                return {} if kind.keeps_unmatched_right else facts(node.left)
            return facts(node.right) if kind.keeps_unmatched_right else _about(_of_matches(node, known), node.columns)
    return {}  # To know nothing of a node is always right.


def _about(known: _Facts, columns: Iterable[Column]) -> _Facts:
    return {column: known[column] for column in columns if column in known} if known else {}


def _of_matches(join: Join, known: _Facts) -> _Facts:
    """Returns the facts that hold in every pair of matching rows, by copying `known` across the join's equalities."""
    known = dict(known)
    links = []
    for sides in filter(None, map(equated, join.conditions if known else ())):
        a, b = map(without_widening, sides)
        if isinstance(a, Column) and isinstance(b, Column):
            links += [(a, b), (b, a)]
    # Rounds are counted, since a test may come back from a column of another width in a new spelling.
    for _ in links:
        grown = [_add(known, b, [_moved(test, a, b) for test in known.get(a, ())]) for a, b in links]
        if not any(grown):
            break
    return known


def _add(known: _Facts, column: Column, tests: Iterable[Expr | None]) -> bool:
    """Adds the tests that cannot fail to the column's facts, and tells whether any was new."""
    old = known.get(column, [])
    if new := [test for test in tests if test is not None and test not in old and not can_fail(test)]:
        known[column] = list(dict.fromkeys(old + new))
    return bool(new)


def _is_simple(test: Expr) -> bool:
    if not isinstance(test, Call) or len(test.columns) != 1:
        return False
    if test.name in ("and", "or", "not"):
        return all(map(_is_simple, test.args))
    subject, *constants = test.args
    is_plain = isinstance(without_widening(subject), Column) and all(isinstance(arg, Literal) for arg in constants)
    return test.name in _COMPARISONS and is_plain


def _moved(test: Expr, source: Column, target: Column) -> Expr | None:
    if source.type == target.type:
        return substitute(test, {source: target})
    if not isinstance(test, Call) or test.name not in _COMPARISONS:
        return None
    if not all(pa.types.is_integer(part.type) for part in (source, target, *test.args)):
        return None
    moved = call(test.name, target, *test.args[1:])
    return moved if _is_simple(moved) else None
