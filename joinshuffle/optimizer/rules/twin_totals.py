"""Compute in one scan the totals that several scalar subqueries take of the same rows.

    (SELECT COUNT(*) FROM t WHERE c), (SELECT AVG(v) FROM t WHERE c)    ->    SELECT COUNT(*), AVG(v) FROM t WHERE c

Each total is exactly one row, so in a run of inner joins it makes no difference which input brings its columns. Totals
under different conditions stay apart, as each of their scans can skip what the others need.
"""

from collections.abc import Iterator
from typing import NamedTuple

from joinshuffle.plan.expressions import Column, Expr, substitute
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Filter, Join, Measure, Project, Query, Scan, Values


class _Total(NamedTuple):
    """A total is a projection of an aggregate without keys, whose arguments come from the filtered rows of a scan."""

    items: tuple[tuple[Column, Expr], ...]
    measures: tuple[Measure, ...]
    arguments: tuple[tuple[Column, Expr], ...]
    conditions: tuple[Expr, ...]
    scan: Scan

    def with_twin(self, other: "_Total") -> "_Total | None":
        ours = {field: column for column, field in self.scan.fields}
        if other.scan.source is not self.scan.source or any(field not in ours for _, field in other.scan.fields):
            return None
        same = {column: ours[field] for column, field in other.scan.fields}
        if tuple(substitute(condition, same) for condition in other.conditions) != self.conditions:
            return None
        arguments = tuple((column, substitute(value, same)) for column, value in other.arguments)
        return self._replace(
            items=self.items + other.items,
            measures=self.measures + other.measures,
            arguments=self.arguments + arguments,
        )

    def plan(self) -> Node:
        rows = Filter(self.scan, self.conditions) if self.conditions else self.scan
        return Project(Aggregate(Project(rows, self.arguments), (), self.measures), self.items)


def fold_twin_totals(query: Query) -> Node:
    return _folded(query.plan)


def _folded(node: Node) -> Node:
    totals: dict[Node, _Total] = {}
    changed: dict[Node, Node] = {}
    for leaf in _inputs(node):
        total = _total(leaf)
        twins = ((first, both) for first, own in totals.items() if total and (both := own.with_twin(total)))
        if found := next(twins, None):
            first, totals[found[0]] = found
            changed |= {first: totals[first].plan(), leaf: Values((), 1)}
        elif total:
            totals[leaf] = total

    def rewrite(part: Node) -> Node:
        return changed.get(part) or part.map_children(rewrite if _is_inner(part) else _folded)

    return rewrite(node)


def _is_inner(node: Node) -> bool:
    return isinstance(node, Join) and node.kind is JoinKind.INNER and not node.hints


def _inputs(node: Node) -> Iterator[Node]:
    """Yields the deepest input and then the right ones, so that each is under all the joins of those after it."""
    if _is_inner(node):
        yield from _inputs(node.children[0])
    yield node.children[1] if _is_inner(node) else node


def _total(node: Node) -> _Total | None:
    items, node = _computed(node)
    if not isinstance(node, Aggregate) or node.keys:
        return None
    arguments, rows = _computed(node.child)
    conditions, scan = (rows.conditions, rows.child) if isinstance(rows, Filter) else ((), rows)
    if not isinstance(scan, Scan):
        return None
    twins = {column: column.twin() for column in dict(arguments) if column in node.reads}
    measures = tuple(
        Measure.of(m.column, m.function, tuple(map(twins.__getitem__, m.arguments))) for m in node.measures
    )
    return _Total(items, measures, tuple((twins[c], value) for c, value in arguments if c in twins), conditions, scan)


def _computed(node: Node) -> tuple[tuple[tuple[Column, Expr], ...], Node]:
    """Returns what each of the node's columns is computed as, and from which node."""
    return (node.items, node.child) if isinstance(node, Project) else (tuple((c, c) for c in node.columns), node)
