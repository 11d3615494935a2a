"""A table that keeps statistics for each file gives up the files that its filter rules out.

Estimates, samples and splits are then made of the remaining files alone.
"""

from dataclasses import replace

from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Query, Scan
from joinshuffle.sources.table import Narrowable


def narrow_scans(query: Query) -> Node:
    return _narrowed(query.plan)


def _narrowed(node: Node) -> Node:
    if isinstance(node, Filter) and isinstance(scan := node.child, Scan) and isinstance(scan.source, Narrowable):
        return replace(node, child=replace(scan, source=scan.source.narrowed(node.conditions, dict(scan.fields))))
    return node.map_children(_narrowed)
