"""Mark the plans that a query reads more than once."""

from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Shared, new_shared_key
from joinshuffle.plan.variation import varies
from joinshuffle.sql.decorrelate.correlation import parameters_in
from joinshuffle.sql.parse.syntax import unsupported


def repeatable(plan: Node) -> Node:
    """Returns a plan whose copies all give the same rows, by marking it as Shared if they might not.

    The copies of a LIMIT, an ASOF join or a sum of floats may differ otherwise.
    """
    if not may_vary(plan):
        return plan
    if parameters_in(plan):
        raise unsupported(
            "a subquery that is correlated across two levels, with a LIMIT, an ASOF join or a floating-point sum,"
        )
    return Shared(plan, new_shared_key(), "subquery", plan.columns)


def may_vary(node: Node) -> bool:
    return not isinstance(node, Shared) and (varies(node) or any(map(may_vary, node.children)))
