"""A sort under a limit need only keep the rows that the limit will take.

limit(10) over sort(x)    ->    top 10 by x
"""

from dataclasses import replace

from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Limit, Project, Query, Sort


def fuse_top_n(query: Query) -> Node:
    return _fuse(query.plan)


def _fuse(node: Node) -> Node:
    node = node.map_children(_fuse)
    if isinstance(node, Limit) and node.count is not None and (top := _limited(node.child, node.count + node.offset)):
        return replace(node, child=top) if node.offset else top
    return node


def _limited(node: Node, count: int) -> Node | None:
    if isinstance(node, Sort):
        return replace(node, limit=count if node.limit is None else min(count, node.limit))
    if isinstance(node, Project) and (child := _limited(node.child, count)):
        return replace(node, child=child)
    return None
