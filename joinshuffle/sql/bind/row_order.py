"""Track the order of a Frame's rows, which a Sort gives and the nodes above it may keep."""

from collections.abc import Sequence

from joinshuffle.plan.expressions import SortKey
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Project, Sort


def without_sort(plan: Node) -> Node:
    """Drop the sort, for a step that takes rows in any order. It stays under a node that needs it, such as a limit."""
    above, sort = _down_to_sort(plan)
    if sort is None or any(node.traits.groups is not None for node in above):
        return plan
    return _stacked(above, sort.child, ())


def to_sort_again(plan: Node) -> tuple[Node, tuple[SortKey, ...]]:
    """Takes the sort off a plan, and returns the plan, with its sort key columns kept, and those keys.

    A step that joins loses the order, and uses the keys to sort again afterwards.
    """
    above, sort = _down_to_sort(plan)
    return (plan, ()) if sort is None else (without_sort(_stacked(above, sort, sort.keys)), sort.keys)


def _down_to_sort(plan: Node) -> tuple[list[Unary], Sort | None]:
    above: list[Unary] = []
    while isinstance(plan, Unary) and plan.traits.keeps_order:
        above.append(plan)
        plan = plan.child
    return above, plan if isinstance(plan, Sort) else None


def _stacked(above: Sequence[Unary], plan: Node, keys: Sequence[SortKey]) -> Node:
    """Rebuilds the nodes `above` on top of `plan`, and passes the keys' columns through them."""
    for node in reversed(above):
        if isinstance(node, Project):
            plan = Project(plan, tuple((dict(node.items) | {key.column: key.column for key in keys}).items()))
        else:
            plan = node.with_children([plan])
    return plan
