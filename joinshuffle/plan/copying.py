"""Copy a logical plan, so that one tree can read the same rows twice."""

from collections.abc import Mapping
from dataclasses import replace

from joinshuffle.plan.expressions import Column, substitute
from joinshuffle.plan.nodes import (
    Aggregate,
    Filter,
    GroupLimit,
    Join,
    Measure,
    Node,
    Project,
    Scan,
    Shared,
    Sort,
    Union,
    Values,
)


def fresh_copy(plan: Node) -> tuple[Node, dict[Column, Column]]:
    """The copy, and the new column for each one that the plan produces. Columns that it only reads stay."""
    produced = dict.fromkeys(column for node in plan.walk() for column in node.columns)
    # In the order of the old ids, since ties are broken by id.
    renamed = {old: old.twin() for old in sorted(produced, key=lambda column: column.id)}
    return _copy(plan, renamed), renamed


def _copy(node: Node, new: Mapping[Column, Column]) -> Node:
    copied = node.with_children([_copy(child, new) for child in node.children])
    return replace(_renamed(copied, new), id=Node().id)


def _renamed(node: Node, new: Mapping[Column, Column]) -> Node:
    def each(columns: tuple[Column, ...]) -> tuple[Column, ...]:
        return tuple(new[column] for column in columns)

    match node:
        case Scan():
            return replace(node, fields=tuple((new[column], name) for column, name in node.fields))
        case Values():
            return replace(node, arrays=tuple((new[column], array) for column, array in node.arrays))
        case Filter():
            return replace(node, conditions=tuple(substitute(condition, new) for condition in node.conditions))
        case Project():
            return replace(node, items=tuple((new[column], substitute(value, new)) for column, value in node.items))
        case Join():
            conditions = tuple(substitute(condition, new) for condition in node.conditions)
            return replace(node, conditions=conditions, mark=node.mark and new[node.mark])
        case Aggregate():
            measures = tuple(Measure(new[m.column], m.function, m.argument and new[m.argument]) for m in node.measures)
            return replace(node, keys=each(node.keys), measures=measures)
        case Sort():
            return replace(node, keys=tuple(replace(key, column=new[key.column]) for key in node.keys))
        case GroupLimit():
            order = tuple(replace(key, column=new[key.column]) for key in node.order)
            return replace(node, groups=each(node.groups), order=order)
        case Union():
            return replace(node, outputs=each(node.outputs), sources=tuple(map(each, node.sources)))
        case Shared():
            return replace(node, outputs=each(node.outputs))
    return node
