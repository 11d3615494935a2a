"""Copy a logical plan, so that one tree can read the same rows twice."""

from collections.abc import Mapping
from dataclasses import replace

from joinshuffle.plan.expressions import Column
from joinshuffle.plan.node_base import Node, new_node_id


def fresh_copy(plan: Node) -> tuple[Node, dict[Column, Column]]:
    """Returns a copy with new ids, and a map from each column that the plan produces to its copy.

    Columns that the plan only reads from outside keep their ids.
    """
    produced = dict.fromkeys(column for node in plan.walk() for column in node.columns)
    # New ids are given in the order of the old ones, since ties are broken by id.
    renamed = {old: old.twin() for old in sorted(produced, key=lambda column: column.id)}
    return _copy(plan, renamed), renamed


def _copy(node: Node, new: Mapping[Column, Column]) -> Node:
    copied = node.with_children([_copy(child, new) for child in node.children])
    return replace(copied.renamed(new), id=new_node_id())
