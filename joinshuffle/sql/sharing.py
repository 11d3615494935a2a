"""Mark the plans that a query reads more than once."""

import itertools

from joinshuffle.plan.nodes import Aggregate, Join, JoinKind, Limit, Node, Shared
from joinshuffle.plan.types import DOUBLE, MOMENTS
from joinshuffle.sql.correlation import parameters_in
from joinshuffle.sql.syntax import unsupported

_keys = itertools.count()


def new_key() -> int:
    return next(_keys)


def repeatable(plan: Node) -> Node:
    """A plan whose copies all have the same rows. A LIMIT, an ASOF join or a sum of floats may differ otherwise."""
    if not may_vary(plan):
        return plan
    if parameters_in(plan):
        raise unsupported(
            "a subquery that is correlated across two levels, with a LIMIT, an ASOF join or a floating-point sum,"
        )
    return Shared(plan, new_key(), "subquery", plan.columns)


def may_vary(node: Node) -> bool:
    if isinstance(node, Shared):
        return False
    if isinstance(node, Limit):
        return bool(node.columns)
    if isinstance(node, Join) and node.kind in (JoinKind.ASOF, JoinKind.ASOF_LEFT):
        return True
    measures = node.measures if isinstance(node, Aggregate) else ()
    if any(m.function in ("sum", "moments") and m.column.type in (DOUBLE, MOMENTS) for m in measures):
        return True
    return any(may_vary(child) for child in node.children)
