"""A shared CTE need not make the rows that none of its readers wants.

    WITH s AS (...) ... s a, s b WHERE a.year = 1 AND b.year = 2    ->    s is filtered by year = 1 OR year = 2

Each reader keeps its own filter. Only conditions on one column that cannot fail are moved, and every copy of the CTE
gets the same ones, so they still agree.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial, reduce

from joinshuffle.expressions import call, can_fail
from joinshuffle.optimizer.rules.push_filters import pushed
from joinshuffle.plan.expressions import Column, Expr, substitute
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Query, Shared


def filter_shared_ctes(query: Query) -> Node:
    plan = query.plan
    for key in dict.fromkeys(node.key for node in plan.walk() if isinstance(node, Shared)):  # The outer ones are first.
        plan = _filtered(plan, key)
    return plan


def _filtered(plan: Node, key: int) -> Node:
    uses = [node for node in plan.walk() if isinstance(node, Shared) and node.key == key]
    above = {node.child: node.conditions for node in plan.walk() if isinstance(node, Filter)}
    if not uses or not all(use in above for use in uses):
        return plan
    first, wanted = uses[0], defaultdict[Column, list[Expr]](list)  # It has the tests of a column, one for each use.
    for use in uses:
        as_first = dict(zip(use.outputs, first.outputs, strict=True))
        for own, column in as_first.items():
            if tests := [test for test in above[use] if test.columns == {own} and not can_fail(test)]:
                wanted[column].append(substitute(reduce(partial(call, "and"), tests), as_first))
    conditions = [
        reduce(partial(call, "or"), dict.fromkeys(tests)) for tests in wanted.values() if len(tests) == len(uses)
    ]

    def rewrite(node: Node) -> Node:
        if isinstance(node, Shared) and node.key == key:
            as_own = dict(zip(first.outputs, node.outputs, strict=True))
            return replace(node, child=pushed(node.child, [substitute(test, as_own) for test in conditions]))
        return node.map_children(rewrite)

    return rewrite(plan) if conditions else plan
