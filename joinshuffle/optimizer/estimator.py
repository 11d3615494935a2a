"""Estimate each node's rows and bytes from its children's."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from joinshuffle.optimizer.join_keys import keys_and_residual
from joinshuffle.optimizer.selectivity import Columns, as_number, describe, selectivity
from joinshuffle.plan.estimate import ColumnEstimate, Estimate
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.nodes import (
    Aggregate,
    Filter,
    Join,
    JoinKind,
    Limit,
    Node,
    OneRow,
    Project,
    Scan,
    Sort,
    Staged,
    Union,
    Values,
)

_MOST_ROWS = 1e30  # keeps products of many tables finite
_LEAST_UNMATCHED = 0.1


class Estimator:
    def __init__(self, least_bytes: Mapping[int, float] | None = None) -> None:
        """`least_bytes` has, by node id, what a run has shown a node's output to exceed."""
        self._least_bytes = least_bytes or {}
        self._known: dict[Node, Estimate] = {}

    def of(self, node: Node) -> Estimate:
        if node not in self._known:
            estimate = self._derive(node)
            if estimate.measured_bytes is None:
                rows = min(max(estimate.rows, 1.0), _MOST_ROWS)
                estimate = Estimate(rows, {column: estimate.columns[column] for column in node.columns})
                shortfall = self._least_bytes.get(node.id, 0.0) / estimate.nbytes
                estimate = replace(estimate, rows=rows * max(shortfall, 1.0))
            self._known[node] = estimate
        return self._known[node]

    def _derive(self, node: Node) -> Estimate:
        match node:
            case Scan():
                return Estimate(node.source.rows, {column: _of_field(node, field) for column, field in node.fields})
            case Values():
                rows = max(node.rows, 1)
                return Estimate(rows, {c: ColumnEstimate(a.nbytes / rows, rows, rows, node.id) for c, a in node.arrays})
            case Staged():
                return Estimate(node.rows, self.of(node.origin).columns, node.nbytes)
            case Join():
                return _of_join(node, self.of(node.left), self.of(node.right))
            case Union():
                return _of_union(node, [self.of(child) for child in node.inputs])
        (child,) = map(self.of, node.children)
        match node:
            case Filter():
                return Estimate(child.rows * selectivity(node.conditions, child.columns), child.columns)
            case Project():
                return Estimate(child.rows, {column: describe(value, child.columns) for column, value in node.items})
            case Aggregate():
                return _of_aggregate(node, child)
            case Sort(limit=int(count)) | Limit(count=int(count)):
                return Estimate(min(child.rows, count), child.columns)
            case OneRow():
                return Estimate(1, child.columns)
        return child


def _of_field(scan: Scan, field: str) -> ColumnEstimate:
    known, rows = scan.source.statistics(field), max(scan.source.rows, 1)
    domain = max(known.distinct if known.distinct is not None else rows**0.75, 1.0)
    return ColumnEstimate(
        known.width, domain, rows, scan.id, known.null_fraction, as_number(known.low), as_number(known.high)
    )


def _of_union(node: Union, inputs: Sequence[Estimate]) -> Estimate:
    rows = max(sum(child.rows for child in inputs), 1.0)
    columns = {}
    for position, column in enumerate(node.outputs):
        parts = [(child.rows, child.columns[read[position]]) for child, read in zip(inputs, node.sources, strict=True)]
        width = sum(count * part.width for count, part in parts) / rows
        columns[column] = ColumnEstimate(width, max(part.domain for _, part in parts), rows, node.id)
    return Estimate(rows, columns)


def _of_aggregate(node: Aggregate, child: Estimate) -> Estimate:
    by_table: defaultdict[int, list[ColumnEstimate]] = defaultdict(list)
    for key in node.keys:
        by_table[child.columns[key].table_id].append(child.columns[key])
    combinations = math.prod(min(math.prod(c.domain for c in keys), keys[0].table_rows) for keys in by_table.values())
    rows = min(child.rows, combinations)
    columns: dict[Column, ColumnEstimate] = {key: child.columns[key] for key in node.keys}
    for measure in node.measures:
        source = child.columns.get(measure.column) or (measure.argument and child.columns[measure.argument])
        width = (
            source.width
            if source and measure.function in ("min", "max")
            else 24.0
            if measure.function == "moments"
            else 8.0
        )
        columns[measure.column] = ColumnEstimate(width, max(rows**0.5, 1.0), max(rows, 1.0), node.id)
    return Estimate(rows, columns)


def key_domain(pairs: Sequence[tuple[ColumnEstimate, ColumnEstimate]]) -> float:
    """A pair of rows matches on all these keys once in so many.

    Several keys between the same two tables are one composite key, which has no more values than either has rows.
    """
    by_tables: defaultdict[tuple[int, int], list[tuple[ColumnEstimate, ColumnEstimate]]] = defaultdict(list)
    for left, right in pairs:
        by_tables[left.table_id, right.table_id].append((left, right))
    total = 1.0
    for keys in by_tables.values():
        domains = [max(left.domain, right.domain) for left, right in keys]
        total *= max(min(math.prod(domains), *(side.table_rows for side in keys[0])), *domains)
    return total


def joined_rows(kind: JoinKind, left: float, right: float, pairs: float) -> float:
    """A join's rows, given how many pairs match."""
    if not kind.emits_left:
        return joined_rows(kind.mirrored, right, left, pairs)
    if kind is JoinKind.LEFT_SEMI:
        return min(left, pairs)
    if kind in (JoinKind.LEFT_MARK, JoinKind.ASOF, JoinKind.ASOF_LEFT):
        return left
    if kind in (JoinKind.LEFT_ANTI, JoinKind.LEFT_NULL_AWARE_ANTI):
        return max(left - pairs, left * _LEAST_UNMATCHED)
    return max(pairs, left * kind.keeps_unmatched_left, right * kind.keeps_unmatched_right)


def match_share(join: Join, columns: Columns) -> float:
    """The share of all pairs of rows that meet the join's conditions."""
    keys, residual = keys_and_residual(join.conditions, join.left.columns)
    domain = key_domain([(describe(key.left, columns), describe(key.right, columns)) for key in keys])
    return selectivity(residual, columns) / domain


def _of_join(join: Join, left: Estimate, right: Estimate) -> Estimate:
    columns = {**left.columns, **right.columns}
    pairs = left.rows * right.rows * match_share(join, columns)
    if join.mark is not None:
        columns[join.mark] = ColumnEstimate(1.0, 2.0, 2.0, join.id)
    if join.kind is JoinKind.INNER:  # a key keeps only the values that both sides have
        for key in keys_and_residual(join.conditions, join.left.columns)[0]:
            domain = min(describe(key.left, columns).domain, describe(key.right, columns).domain)
            for side in (key.left, key.right):
                if isinstance(side, Column):
                    columns[side] = replace(columns[side], domain=domain)
    return Estimate(joined_rows(join.kind, left.rows, right.rows, pairs), columns)
