"""Take a run of adjacent joins apart, into the relations and the conditions that may be put together in another order.

Inner joins commute and associate, so they dissolve entirely. So does the kept side of a left outer, semi, anti or mark
join. Its other side is a *dependent* relation: it joins whole, by that kind and those conditions, to any set that has
the relations which the conditions read. Any other node, and any hinted, full or ASOF join, is one relation.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from joinshuffle.expressions import can_fail
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Join, Project

_FIXED_KINDS = (JoinKind.FULL, *(kind for kind in JoinKind if kind.is_asof))


def is_movable(node: Node) -> bool:
    """Tells whether the node is a join whose place in the order the optimizer may choose."""
    return isinstance(node, Join) and not node.hints and node.kind not in _FIXED_KINDS


class Relation(NamedTuple):
    node: Node
    join: Join | None = None  # of a dependent relation: the join that has it as its right side


@dataclass
class JoinRun:
    relations: list[Relation] = field(default_factory=list)
    conditions: list[Expr] = field(default_factory=list)  # of the inner joins, and of the filters between joins

    def collect(self, node: Node, reorder: Callable[[Node], Node]) -> None:
        """Add the parts of `node`. `reorder` orders the joins inside each relation."""
        if isinstance(node, Join) and is_movable(node):
            join = node if node.kind.emits_left and node.kind is not JoinKind.RIGHT else node.mirrored()
            self.collect(join.left, reorder)
            if join.kind is JoinKind.INNER:
                self.collect(join.right, reorder)
                self.conditions += join.conditions
            else:
                self.relations.append(Relation(reorder(join.right), join))
        elif _is_transparent(node):
            self.collect(node.children[0], reorder)
            self.conditions += node.conditions if isinstance(node, Filter) else ()
        else:
            self.relations.append(Relation(reorder(node)))


def _is_transparent(node: Node) -> bool:
    """Tells whether the node only filters, or drops columns of, joins that may be moved."""
    while (isinstance(node, Filter) and not any(map(can_fail, node.conditions))) or (
        isinstance(node, Project) and all(column == value for column, value in node.items)
    ):
        node = node.child
    return is_movable(node)
