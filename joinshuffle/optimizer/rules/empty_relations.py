"""Do not compute what an input that can have no rows makes empty.

    a JOIN (b WHERE FALSE)    ->    no rows        a ANTI JOIN (b WHERE FALSE)    ->    a

Only the query's text makes a relation empty here, never a table's statistics. A hinted join or table stays,
and so does a shared CTE.
"""

from dataclasses import replace

from joinshuffle.optimizer.rules.push_filters import no_rows
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Hinted, Join, Query, Shared, Union, Values


def propagate_empty_relations(query: Query) -> Node:
    return _propagate(query.plan)


def _propagate(node: Node) -> Node:
    node = node.map_children(_propagate)
    if not any(map(_is_empty, node.children)) or any(isinstance(inner, Join) and inner.hints for inner in node.walk()):
        return node
    match node:
        case Unary() if node.traits.keeps_empty and not isinstance(node, Shared | Hinted):
            return no_rows(node)
        case Union():
            kept = [pair for pair in zip(node.inputs, node.sources, strict=True) if not _is_empty(pair[0])]
            inputs, sources = tuple(child for child, _ in kept), tuple(read for _, read in kept)
            return replace(node, inputs=inputs, sources=sources) if kept else no_rows(node)
        case Join():
            kept_sides = (node.left, node.kind.keeps_unmatched_left), (node.right, node.kind.keeps_unmatched_right)
            unmatched = [side for side, is_kept in kept_sides if is_kept and not _is_empty(side)]
            if not unmatched:
                return no_rows(node)
            return unmatched[0] if unmatched[0].columns == node.columns else node
    return node


def _is_empty(node: Node) -> bool:
    return isinstance(node, Values) and not node.rows
