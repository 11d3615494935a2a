"""Turn a fragment into one stream of batches. Each node pulls from its children, and carries only `needed` columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from functools import singledispatch

from joinshuffle.columns.batch import Batch, coalesced
from joinshuffle.execution.context import TaskContext
from joinshuffle.execution.fragments import Read, Receive
from joinshuffle.execution.operators.aggregate import aggregate, aggregate_locally
from joinshuffle.execution.operators.join import build_matcher, probe_all
from joinshuffle.execution.operators.matching import JoinSpec, Matcher
from joinshuffle.execution.operators.sort import limit, sort, top
from joinshuffle.expressions import evaluate_all, mask
from joinshuffle.plan.distribution import Replicated
from joinshuffle.plan.expressions import Column, columns_of
from joinshuffle.plan.metrics import OperatorMetrics
from joinshuffle.plan.nodes import Aggregate, Filter, Join, Limit, Node, Phase, Project, Sort, Values


def stream(node: Node, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    """The node's rows, with exactly those of its columns that are `needed`. No batch is empty."""
    kept = [column for column in node.columns if column in needed]
    return task.measured(node.id, (batch.select(kept) for batch in _run(node, frozenset(kept), task)))


@singledispatch
def _run(node: Node, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    raise TypeError(f"{type(node).__name__} cannot run")


@_run.register
def _read(node: Read, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    scanned = task.metrics_of(node.scan_id)

    def filtered() -> Iterator[Batch]:
        for batch in task.inputs[node.id].read(node.fields, node.ranges):
            scanned.read_rows += batch.rows
            yield batch.select(needed).filter(mask(node.conditions, batch)) if node.conditions else batch

    return coalesced(filtered())


@_run.register
def _receive(node: Receive, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    return coalesced(task.inputs[node.id].batches(node.target, task.partition))


@_run.register
def _values(node: Values, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    return Batch({column.id: array for column, array in node.arrays}, node.rows).pieces()


@_run.register
def _filter(node: Filter, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    for batch in stream(node.child, needed | columns_of(node.conditions), task):
        yield batch.select(needed).filter(mask(node.conditions, batch))


@_run.register
def _project(node: Project, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    items = {column.id: expression for column, expression in node.items if column in needed}
    expressions = list(items.values())
    for batch in stream(node.child, columns_of(expressions), task):
        yield Batch(dict(zip(items, evaluate_all(expressions, batch), strict=True)), batch.rows)


@_run.register
def _join(node: Join, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    spec, metrics = JoinSpec.of(node, needed), task.metrics_of(node.id)
    used = needed | columns_of(node.conditions)

    def build() -> Matcher:
        columns = [column for column in node.right.columns if column in used]
        return build_matcher(spec, columns, list(stream(node.right, used, task)))

    if isinstance(node.right, Receive) and isinstance(node.right.target, Replicated):
        matcher = task.inputs[node.right.id].once_per_worker(node.id, build)
    else:
        matcher = build()
    metrics.build_rows = matcher.rows.rows
    yield from coalesced(probe_all(spec, matcher, _counted(stream(node.left, used, task), metrics)))


def _counted(probe: Iterable[Batch], metrics: OperatorMetrics) -> Iterator[Batch]:
    for batch in probe:
        metrics.probe_rows += batch.rows
        yield batch


@_run.register
def _aggregate(node: Aggregate, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    arguments = [measure.argument for measure in node.measures if measure.argument is not None]
    used = node.columns if node.phase is Phase.GLOBAL else (*node.keys, *arguments)
    batches = stream(node.child, frozenset(used), task)
    return aggregate_locally(node, batches) if node.phase is Phase.LOCAL else aggregate(node, batches)


@_run.register
def _sort(node: Sort, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    batches = stream(node.child, needed | {key.column for key in node.keys}, task)
    return sort(batches, node.keys) if node.limit is None else top(batches, node.keys, node.limit)


@_run.register
def _limit(node: Limit, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    return limit(stream(node.child, needed, task), node.count, node.offset)
