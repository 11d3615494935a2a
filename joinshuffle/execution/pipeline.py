"""Turn a fragment into one stream of batches. Each node pulls from its children, and carries only `needed` columns."""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import singledispatch

from joinshuffle.columns.batch import BATCH_BYTES, Batch, coalesced
from joinshuffle.execution.context import TaskContext
from joinshuffle.execution.fragments import Read, Receive
from joinshuffle.execution.memory import Reservation
from joinshuffle.execution.operators.aggregate import aggregate, aggregate_locally
from joinshuffle.execution.operators.build_side import BuildSide
from joinshuffle.execution.operators.join import join
from joinshuffle.execution.operators.matching import JoinSpec, Matcher, probe_all
from joinshuffle.execution.operators.merge_join import merge_join
from joinshuffle.execution.operators.sort import limit, sort, top
from joinshuffle.execution.operators.stream_aggregate import stream_aggregate
from joinshuffle.execution.workspace import Workspace
from joinshuffle.expressions import evaluate_all, mask
from joinshuffle.plan.distribution import Replicated
from joinshuffle.plan.expressions import Column, columns_of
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
        made = Batch(dict(zip(items, evaluate_all(expressions, batch), strict=True)), batch.rows)
        yield from made.pieces() if made.nbytes > 2 * BATCH_BYTES else (made,)


@_run.register
def _join(node: Join, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    assert node.method is not None
    spec, work = JoinSpec.of(node, needed), task.workspace(node.id)

    def probe() -> Iterator[Batch]:
        for batch in stream(node.left, frozenset(spec.probe_input), task):
            work.metrics.probe_rows += batch.rows
            yield batch

    def build() -> Iterator[Batch]:
        work.metrics.build_rows = 0
        for batch in stream(node.right, frozenset(spec.build_input), task):
            work.metrics.build_rows += batch.rows
            yield batch

    if node.method.algorithm == "merge":
        yield from coalesced(merge_join(spec, probe(), build(), work))
        return
    if isinstance(node.right, Receive) and isinstance(node.right.target, Replicated):
        inbox, together = task.inputs[node.right.id], task.workspace(node.id, shared=True)
        if shared := inbox.once_per_worker(node.id, lambda: _shared_build(spec, build(), together)):
            matcher, memory = shared
            work.metrics.build_rows, work.metrics.peak_bytes = matcher.rows.rows, memory.peak
            yield from coalesced(probe_all(spec, matcher, probe(), task.checkpoint))
            return
    yield from coalesced(join(spec, probe(), build(), work, node.method.expected_bytes))


def _shared_build(spec: JoinSpec, batches: Iterator[Batch], work: Workspace) -> tuple[Matcher, Reservation] | None:
    """None if the side does not fit, and each task must stream it in pieces."""
    memory = work.reserve()
    side = BuildSide(spec, memory, work.max_entries)
    return (side.matcher(), memory) if side.fill(work.pieces(batches)) is None else None


@_run.register
def _aggregate(node: Aggregate, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    arguments = [measure.argument for measure in node.measures if measure.argument is not None]
    used = node.columns if node.phase is Phase.GLOBAL else (*node.keys, *arguments)
    batches, work = stream(node.child, frozenset(used), task), task.workspace(node.id)
    if node.by_sorting and node.keys:
        return stream_aggregate(node, batches, work)
    return (aggregate_locally if node.phase is Phase.LOCAL else aggregate)(node, batches, work)


@_run.register
def _sort(node: Sort, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    batches, work = stream(node.child, needed | {key.column for key in node.keys}, task), task.workspace(node.id)
    return sort(batches, node.keys, work) if node.limit is None else top(batches, node.keys, node.limit, work)


@_run.register
def _limit(node: Limit, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    return limit(stream(node.child, needed, task), node.count, node.offset)
