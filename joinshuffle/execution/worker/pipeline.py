"""Turn a fragment into one stream of batches. Each node pulls from its children, and carries only `needed` columns."""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import singledispatch

from joinshuffle.columns.batch import BATCH_BYTES, BATCH_ROWS, Batch, coalesced, null_batch
from joinshuffle.errors import Error
from joinshuffle.execution.operators.aggregate.hash_aggregate import aggregate, aggregate_locally
from joinshuffle.execution.operators.aggregate.stream_aggregate import stream_aggregate
from joinshuffle.execution.operators.group_limit import group_limit
from joinshuffle.execution.operators.sort import limit, sort, top
from joinshuffle.execution.operators.unnesting import unnest
from joinshuffle.execution.operators.window.window import windowed
from joinshuffle.execution.worker.context import TaskContext
from joinshuffle.execution.worker.fragments import Branches, Read, Receive
from joinshuffle.execution.worker.join_task import JoinTask
from joinshuffle.execution.worker.scan import scan
from joinshuffle.execution.worker.self_running import SelfRunning
from joinshuffle.expressions import evaluate_all, mask
from joinshuffle.plan.expressions import Call, Column, columns_of
from joinshuffle.plan.node_base import Node, unknown_node
from joinshuffle.plan.nodes import (
    Aggregate,
    Filter,
    GroupLimit,
    Join,
    Limit,
    OneRow,
    Phase,
    Project,
    Shared,
    Sort,
    Values,
)
from joinshuffle.plan.recursion import RecursionPart
from joinshuffle.plan.types import is_bytes
from joinshuffle.plan.unnest import Unnest
from joinshuffle.plan.windows import Window

_TRIAL_ROWS = 256


def stream(node: Node, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    """Yields the node's rows, with exactly those of its columns that are `needed`. No batch is empty."""
    kept = [column for column in node.columns if column in needed]
    return task.measured(node.id, (batch.select(kept) for batch in _run(node, frozenset(kept), task)))


@singledispatch
def _run(node: Node, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    raise unknown_node(node, "run")


@_run.register
def _read(node: Read, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    return coalesced(scan(node, needed, task))


@_run.register
def _receive(node: Receive, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    is_first_reading = not task.metrics_of(node.id).rows  # a split join reads its sides more than once
    for batch in coalesced(task.inputs[node.id].batches(node.target, task.partition), rows=BATCH_ROWS // 2):
        task.metrics.received_bytes += batch.nbytes * is_first_reading
        yield batch


@_run.register
def _self_running(node: SelfRunning, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    return node.run(needed, task, stream)


@_run.register
def _values(node: Values, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    return Batch({column.id: array for column, array in node.arrays}, node.rows).pieces()


@_run.register
def _filter(node: Filter, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    for batch in stream(node.child, needed | node.reads, task):
        yield batch.select(needed).filter(mask(node.conditions, batch))


@_run.register
def _project(node: Project, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    items = {column.id: expression for column, expression in node.items if column in needed}
    expressions = list(items.values())
    # Text and lists can grow by any factor, so a few rows show first how many make a batch.
    step = (
        _TRIAL_ROWS
        if any(isinstance(e, Call) and (is_bytes(e.type) or e.type.num_fields) for e in expressions)
        else None
    )
    for batch in stream(node.child, columns_of(expressions), task):
        start = 0
        while start < batch.rows:
            piece = batch if step is None else batch.slice(start, step)
            made = Batch(dict(zip(items, evaluate_all(expressions, piece), strict=True)), piece.rows)
            start += piece.rows
            step = step and max(BATCH_BYTES * made.rows // max(made.nbytes, 1), 1)
            yield made


@_run.register
def _join(node: Join, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    return JoinTask(node, needed, task, stream).run()


@_run.register
def _union(node: Branches, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    for branch, sources, partitions in zip(node.inputs, node.sources, node.partitions, strict=True):
        names = {output: source for output, source in zip(node.outputs, sources, strict=True) if output in needed}
        for batch in stream(branch, frozenset(names.values()), task) if task.partition < partitions else ():
            yield Batch({output.id: batch[source] for output, source in names.items()}, batch.rows)


@_run.register
def _shared(node: Shared | RecursionPart, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    return stream(node.child, needed, task)


@_run.register
def _one_row(node: OneRow, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    batches = list(limit(stream(node.child, needed, task), 2))
    if sum(batch.rows for batch in batches) > 1:
        raise Error("a scalar subquery returned more than one row")
    yield batches[0] if batches else null_batch(needed, 1)


@_run.register
def _aggregate(node: Aggregate, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    batches, work = stream(node.child, node.reads, task), task.workspace(node.id)
    if node.by_sorting and node.keys:
        return stream_aggregate(node, batches, work)
    return (aggregate_locally if node.phase is Phase.LOCAL else aggregate)(node, batches, work)


@_run.register
def _sort(node: Sort, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    batches, work = stream(node.child, needed | node.reads, task), task.workspace(node.id)
    return sort(batches, node.keys, work) if node.limit is None else top(batches, node.keys, node.limit, work)


@_run.register
def _window(node: Window, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    batches, work = stream(node.child, needed | node.reads, task), task.workspace(node.id)
    return windowed(node, sort(batches, node.sort_keys, work), work)


@_run.register
def _unnest(node: Unnest, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    return unnest(node, stream(node.child, needed | node.reads, task), needed, task.workspace(node.id))


@_run.register
def _limit(node: Limit, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    return limit(stream(node.child, needed, task), node.count, node.offset)


@_run.register
def _group_limit(node: GroupLimit, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    return group_limit(node, stream(node.child, needed | node.reads, task), task.workspace(node.id))
