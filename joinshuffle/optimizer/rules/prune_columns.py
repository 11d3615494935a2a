"""Read, compute and move only the columns that something uses.

    sum(v) over join(l.k = r.k) of l(k, v, s), r(k, w)    ->    the scans read l(k, v) and r(k)

A projection stands wherever columns are dropped, as in Doris's plans. Nothing is dropped from under DISTINCT or
GROUP BY, whose keys decide the rows. A shared CTE keeps the columns that any of its uses reads.
"""

from collections import defaultdict
from collections.abc import Set
from dataclasses import replace

from joinshuffle.plan.expressions import Column, columns_of
from joinshuffle.plan.node_base import Node, Unary, unknown_node
from joinshuffle.plan.nodes import Filter, Join, Project, Query, Scan, Shared, Union, Values
from joinshuffle.plan.windows import Window


def prune_columns(query: Query) -> Node:
    return _exactly(query.plan, {column for _, column in query.outputs})


def narrow_shared_ctes(query: Query) -> Node:
    """Drops from every use of a shared CTE the outputs that no use reads."""
    read: defaultdict[int, set[int]] = defaultdict(set)  # positions among the outputs, by key
    if not any(isinstance(node, Shared) for node in query.plan.walk()):
        return query.plan

    def note(node: Node, needed: Set[Column]) -> None:
        if isinstance(node, Shared):
            read[node.key].update(at for at, column in enumerate(node.outputs) if column in needed)
            needed = {node.outputs[at] for at in read[node.key]}  # Any copy may be the one that runs for all.
        for child in node.children:
            note(child, _needed_below(node, needed) & child.column_set)

    def narrowed(node: Node) -> Node:
        node = node.map_children(narrowed)
        if isinstance(node, Shared):
            return replace(node, outputs=tuple(node.outputs[at] for at in sorted(read[node.key])))
        return node

    noted = -1
    while (count := sum(map(len, read.values()))) > noted:
        noted = count
        note(query.plan, {column for _, column in query.outputs})
    return prune_columns(replace(query, plan=narrowed(query.plan)))


def _needed_below(node: Node, needed: Set[Column]) -> Set[Column]:
    """Returns the columns of its inputs from which `node` makes the needed ones."""
    match node:
        case Project():
            return columns_of(value for column, value in node.items if column in needed)
        case Union():
            return {
                c for read in node.sources for c, output in zip(read, node.outputs, strict=True) if output in needed
            }
        case Shared():
            return needed
        case Unary():
            return needed | node.pruned(needed).reads
    return needed | node.reads


def _exactly(node: Node, needed: Set[Column]) -> Node:
    """Returns `node` with only the needed columns."""
    pruned = _at_least(node, needed)
    kept = [column for column in pruned.columns if column in needed]
    scan = pruned.child if isinstance(pruned, Filter) else pruned
    if len(kept) == (len(scan.source.schema) if isinstance(scan, Scan) else len(pruned.columns)):
        return pruned
    return Project(pruned, tuple((column, column) for column in kept))


def _at_least(node: Node, needed: Set[Column]) -> Node:
    """Returns `node` with its inputs pruned. Its output has the needed columns, and may have others."""
    match node:
        case Scan():
            return replace(node, fields=tuple(field for field in node.fields if field[0] in needed))
        case Values():
            return replace(node, arrays=tuple(array for array in node.arrays if array[0] in needed))
        case Filter():
            return replace(node, child=_at_least(node.child, needed | columns_of(node.conditions)))
        case Project():
            items = tuple(item for item in node.items if item[0] in needed)
            if all(column == expression for column, expression in items):
                return _at_least(node.child, {column for column, _ in items})
            return replace(node, child=_at_least(node.child, columns_of(value for _, value in items)), items=items)
        case Join(mark=Column() as mark, hints=()) if mark not in needed:
            return _at_least(node.left if node.kind.emits_left else node.right, needed)
        case Join():
            used = needed | columns_of(node.conditions)
            return node.map_children(lambda side: _exactly(side, used))
        case Union():
            kept = [position for position, column in enumerate(node.outputs) if column in needed]
            outputs, *sources = (tuple(columns[at] for at in kept) for columns in (node.outputs, *node.sources))
            inputs = tuple(_exactly(child, set(read)) for child, read in zip(node.inputs, sources, strict=True))
            return replace(node, inputs=inputs, outputs=outputs, sources=tuple(sources))
        case Shared():
            child = _exactly(node.child, set(node.outputs))
            in_order = child.columns == node.outputs
            return replace(node, child=child if in_order else Project(child, tuple((c, c) for c in node.outputs)))
        case Window() if not node.pruned(needed).calls:
            return _at_least(node.child, needed)
        case Unary():
            pruned = node.pruned(needed)
            return replace(pruned, child=_exactly(pruned.child, needed | pruned.reads))
    raise unknown_node(node, "prune")
