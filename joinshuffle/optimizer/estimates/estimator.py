"""Estimate each node's rows and bytes from its children's."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from joinshuffle.expressions import without_widening
from joinshuffle.expressions.aggregates.aggregate_table import measure_function
from joinshuffle.optimizer.estimates.join_rows import MOST_ROWS, combinations, distinct_among, joined_rows
from joinshuffle.optimizer.estimates.sampled_filters import scan_selectivity, stretch_of
from joinshuffle.optimizer.estimates.selectivity import as_number, describe, selectivity
from joinshuffle.optimizer.estimates.unnest_rows import of_unnest
from joinshuffle.optimizer.join_keys import keys_and_residual
from joinshuffle.plan.estimate import ColumnEstimate, Estimate
from joinshuffle.plan.expressions import Column, Expr
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node, Unary, unknown_node
from joinshuffle.plan.nodes import (
    Aggregate,
    Filter,
    GroupLimit,
    Join,
    Limit,
    OneRow,
    Phase,
    Project,
    Scan,
    Sort,
    Staged,
    Union,
    Values,
)
from joinshuffle.plan.unnest import Unnest

_TASKS_WITH_A_GROUP = 4  # This is a guess, until the stage has been measured.


class Estimator:
    def __init__(self, least_bytes: Mapping[int, float] | None = None) -> None:
        """`least_bytes` has, by node id, a size that a run has shown the node's output to exceed."""
        self._least_bytes = least_bytes or {}
        self._known: dict[Node, Estimate] = {}

    def of(self, node: Node) -> Estimate:
        if node not in self._known:
            estimate = self._derive(node)
            if estimate.measured_bytes is None:
                rows = min(max(estimate.rows, 1.0), MOST_ROWS)
                estimate = Estimate(rows, {column: estimate.columns[column] for column in node.columns})
                if node.id in self._least_bytes:
                    estimate = replace(estimate, rows=rows * max(self._least_bytes[node.id] / estimate.nbytes, 1.0))
            self._known[node] = estimate
        return self._known[node]

    def _derive(self, node: Node) -> Estimate:
        match node:
            case Scan():
                return Estimate(node.source.rows, {column: _of_field(node, field) for column, field in node.fields})
            case Values():
                rows = max(node.rows, 1)
                columns = {c: ColumnEstimate(a.nbytes / rows, lambda: rows, rows, node.id) for c, a in node.arrays}
                return Estimate(rows, columns)
            case Staged():
                return Estimate(node.rows, self.of(node.origin).columns, node.nbytes)
            case Join():
                return _of_join(node, self.of(node.left), self.of(node.right))
            case Union():
                return _of_union(node, [self.of(child) for child in node.inputs])
        if not isinstance(node, Unary):
            raise unknown_node(node, "estimate")
        child = self.of(node.child)
        match node:
            case Filter():
                return _of_filter(node, child)
            case Project():
                return Estimate(child.rows, {column: describe(value, child.columns) for column, value in node.items})
            case Aggregate():
                return _of_aggregate(node, child)
            case Sort(limit=int(count)) | Limit(count=int(count)):
                return Estimate(min(child.rows, count), child.columns)
            case GroupLimit(count=int(count)):
                groups = distinct_among([child.columns[column] for column in node.groups], child.rows)
                copies = _TASKS_WITH_A_GROUP if node.phase is Phase.LOCAL else 1
                return Estimate(min(child.rows, groups * count * copies), child.columns)
            case Unnest():
                return of_unnest(node, child)
            case OneRow():
                return Estimate(1, child.columns)
        # Any other node is taken to keep its rows, and to add columns of one word with few repeats.
        added = ColumnEstimate(8.0, lambda: child.rows, child.rows, node.id)
        if node.column_set <= node.child.column_set:
            return child
        return Estimate(child.rows, dict.fromkeys(node.columns, added) | dict(child.columns))


def _of_field(scan: Scan, field: str) -> ColumnEstimate:
    source = scan.source
    known, rows = source.statistics(field), max(source.rows, 1)
    low, high = as_number(known.low), as_number(known.high)
    steps: tuple[tuple[float, float], ...] = ()
    if low is not None and high is not None and low < high:
        between = [(number, share) for value, share in known.steps if (number := as_number(value)) is not None]
        steps = ((low, 0.0), *between, (high, 1.0))

    def count_domain() -> float:
        distinct = source.distinct(field)
        return rows**0.75 if distinct is None else distinct

    return ColumnEstimate(known.width, count_domain, rows, scan.id, known.null_fraction, steps)


def _of_filter(node: Filter, child: Estimate) -> Estimate:
    share: Callable[[Sequence[Expr]], float] = partial(selectivity, columns=child.columns)
    if isinstance(node.child, Scan):
        share = partial(scan_selectivity, node.child, columns=child.columns)
    # A key loses the values that it is tested for. Otherwise the same test on both sides of a join would count twice.
    tests: defaultdict[Column, list[Expr]] = defaultdict(list)
    for condition in node.conditions:
        if len(condition.columns) == 1:
            tests[next(iter(condition.columns))].append(condition)

    def count_domain(column: Column) -> float:
        if column in tests:
            return child.columns[column].domain * share(tests[column])
        assert isinstance(node.child, Scan)
        stretch = stretch_of(node.child, node.conditions, column)
        return child.columns[column].domain * (stretch.share if stretch else 1)

    integers = [c for c in node.columns if pa.types.is_integer(c.type)] if isinstance(node.child, Scan) else []
    narrowed = {c: replace(child.columns[c], count_domain=partial(count_domain, c)) for c in (*tests, *integers)}
    return Estimate(child.rows * share(node.conditions), {**child.columns, **narrowed})


def _of_union(node: Union, inputs: Sequence[Estimate]) -> Estimate:
    rows = max(sum(child.rows for child in inputs), 1.0)

    def united(position: int) -> ColumnEstimate:
        parts = [(child.rows, child.columns[read[position]]) for child, read in zip(inputs, node.sources, strict=True)]
        width = sum(count * part.width for count, part in parts) / rows
        table_rows = sum(part.table_rows for _, part in parts)
        table_id = max(parts, key=lambda part: part[0])[1].table_id  # Columns of different tables stay independent.
        return ColumnEstimate(width, lambda: max(part.domain for _, part in parts), table_rows, table_id)

    return Estimate(rows, {column: united(position) for position, column in enumerate(node.outputs)})


def _of_aggregate(node: Aggregate, child: Estimate) -> Estimate:
    keys = [child.columns[key] for key in node.keys]
    rows, possible = min(distinct_among(keys, child.rows), child.rows), combinations(keys)
    columns = {
        key: replace(known, table_rows=min(known.table_rows, possible))
        for key, known in zip(node.keys, keys, strict=True)
    }
    for measure in node.measures:
        source = child.columns.get(measure.column) or (measure.argument and child.columns[measure.argument])
        width = measure_function(measure.function).width or (source.width if source else 8.0)
        columns[measure.column] = ColumnEstimate(width, lambda: rows**0.5, max(rows, 1.0), node.id)
    return Estimate(rows, columns)


def _of_join(join: Join, left: Estimate, right: Estimate) -> Estimate:
    columns = {**left.columns, **right.columns}
    keys = keys_and_residual(join.conditions, join.left.columns)[0]
    sides = [*((key, right) for key in keys), *((key.mirrored(), left) for key in keys)]  # each key, from either side
    for key, other in sides:
        if describe(key.left, columns).is_thinned:  # The other side's filters must not count a second time.
            _narrow(columns, key.right, distinct_among([describe(key.right, columns)], other.rows))
    rows = joined_rows(join, left.rows, right.rows, columns)
    if join.mark is not None:
        columns[join.mark] = mark_estimate(join)
    if join.only_thins:
        key, other = sides[0 if join.kind.emits_left else -1]
        _narrow(columns, key.left, distinct_among([describe(key.right, columns)], other.rows), is_thinned=True)
    if join.kind is JoinKind.INNER:  # a key keeps only the values that both sides have
        for key in keys:
            fewer = min(describe(key.left, columns).domain, describe(key.right, columns).domain)
            for side in (key.left, key.right):
                _narrow(columns, side, fewer)
    return Estimate(rows, columns)


def _narrow(columns: dict[Column, ColumnEstimate], key: Expr, domain: float, is_thinned: bool = False) -> None:
    """Note that a key has at most so many values, if it is a column."""
    if isinstance(key := without_widening(key), Column) and (known := columns[key]).domain > domain:
        columns[key] = replace(known, count_domain=partial(float, domain), is_thinned=is_thinned or known.is_thinned)


def mark_estimate(join: Join) -> ColumnEstimate:
    return ColumnEstimate(1.0, lambda: 2.0, 2.0, join.id)
