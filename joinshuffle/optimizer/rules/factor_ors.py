"""Take out of an OR what its branches have in common, and add the filters on single tables that it implies.

    (a.k = b.k AND a.x = 1 AND b.y = 2) OR (a.k = b.k AND a.x = 3 AND b.y = 4)
    ->    a.k = b.k AND (a.x = 1 OR a.x = 3) AND (b.y = 2 OR b.y = 4) AND (a.x = 1 AND b.y = 2 OR a.x = 3 AND b.y = 4)

AND distributes over OR in three-valued logic too, and a condition that another implies removes no further row.
A condition that can fail is not taken from behind one that may guard it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations, takewhile

from joinshuffle.expressions import call, can_fail, without_widening
from joinshuffle.optimizer.join_keys import equated
from joinshuffle.plan.expressions import Call, Column, Expr, conjunction, conjuncts
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Join, Query

_Branches = Sequence[Sequence[Expr]]


def factor_ors(query: Query) -> Node:
    origins = {column: node.id for node in query.plan.walk() for column in node.columns}  # the lowest node wins

    def rewrite(node: Node) -> Node:
        node = node.map_children(rewrite)
        if isinstance(node, Filter) or (isinstance(node, Join) and node.kind.is_pairwise):
            conditions = tuple(part for condition in node.conditions for part in _factored(condition, origins))
            return node if conditions == node.conditions else replace(node, conditions=conditions)
        return node

    return rewrite(query.plan)


def _factored(predicate: Expr, origins: Mapping[Column, int]) -> Iterator[Expr]:
    for condition in conjuncts(predicate):
        if not isinstance(condition, Call) or condition.name != "or":
            yield condition
            continue
        branches: _Branches = [conjuncts(branch) for branch in condition.args]
        if equality := _null_safe_equality(branches):
            yield equality
        elif common := _common(branches):
            for part in common.values():
                yield from _factored(part, origins)
            rest = [[part for part in branch if _meaning(part) not in common] for branch in branches]
            yield from _factored(_any_of(rest), origins)
        else:
            if len({origins[column] for column in condition.columns}) > 1:
                yield from _implied(branches, origins)
            yield condition


def _null_safe_equality(branches: _Branches) -> Expr | None:
    """Returns `a <=> b` for `a = b OR (a IS NULL AND b IS NULL)`. It passes the same rows, and can be a join's key."""
    for (equality, *rest), nulls in permutations(branches) if len(branches) == 2 and all(branches) else ():
        if not rest and isinstance(equality, Call) and equality.name == "=" and equated(equality):
            tested = {
                without_widening(t.args[0]) if isinstance(t, Call) and t.name == "is_null" else None for t in nulls
            }
            if tested == set(map(without_widening, equality.args)):
                return replace(equality, name="<=>")
    return None


def _meaning(condition: Expr) -> Hashable:
    """Returns a key by which to compare conditions, which is the same for `a = b` and `b = a`."""
    if isinstance(condition, Call) and condition.name in ("=", "<=>", "<>"):
        return condition.name, frozenset(condition.args)
    return condition


def _common(branches: _Branches) -> dict[Hashable, Expr]:
    first = {_meaning(part): part for part in branches[0]}
    everywhere = set(first)
    for branch in branches[1:]:
        everywhere.intersection_update(map(_meaning, branch))
        if not everywhere:
            return {}
    unguarded = set(takewhile(everywhere.__contains__, first))
    return {key: part for key, part in first.items() if key in unguarded or (key in everywhere and not can_fail(part))}


def _implied(branches: _Branches, origins: Mapping[Column, int]) -> Iterator[Expr]:
    """Yields, for each table that every branch tests by itself, the OR of those tests."""
    tests: defaultdict[int, defaultdict[int, list[Expr]]] = defaultdict(lambda: defaultdict(list))
    for number, branch in enumerate(branches):
        for part in branch:
            tables = {origins[column] for column in part.columns}
            if len(tables) == 1 and not can_fail(part):
                tests[tables.pop()][number].append(part)
    for by_branch in tests.values():
        if len(by_branch) == len(branches):
            yield from _factored(_any_of(list(by_branch.values())), origins)


def _any_of(branches: _Branches) -> Expr:
    return call("or", *dict.fromkeys(map(conjunction, branches)))
