"""Bring a result to the client, if it fits there, without any worker holding much of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import psutil
import pyarrow as pa
from dask.task_spec import Task, TaskRef
from dask.utils import format_bytes

from joinshuffle.cluster.dask_internals.system_limits import MEMORY_LIMIT
from joinshuffle.columns.boundary import empty_table, to_table
from joinshuffle.columns.wire import Block
from joinshuffle.errors import Error
from joinshuffle.execution.driver.graph import Graph, Output
from joinshuffle.execution.driver.run import Run
from joinshuffle.execution.worker import tasks
from joinshuffle.execution.worker.sinks import Discard, Keep, Overflow
from joinshuffle.plan.metrics import TaskMetrics
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Query

_PART_BYTES = 32 << 20


def client_room() -> int:
    """Return the bytes that a result may take: half of what is free, since `to_pandas` and the like copy it."""
    return int(min(psutil.virtual_memory().available, MEMORY_LIMIT - psutil.Process().memory_info().rss) // 2)


def collect(run: Run, query: Query) -> pa.Table:
    room = client_room()

    def last_stage(graph: Graph, plan: Node) -> pa.Table:
        try:
            tables, size = [], 0
            for block in _blocks(run, graph, plan, room):
                for batch in block.batches:
                    tables.append(to_table(batch, query.outputs))
                    if (size := size + tables[-1].nbytes) > room:
                        raise Overflow(plan.id, size)
            return pa.concat_tables(tables) if tables else empty_table(query.schema)
        except Overflow as overflow:
            if overflow.node_id != plan.id or overflow.nbytes <= room:
                raise
        raise Error(
            f"The result is larger than the {format_bytes(room)} that this process has room for. "
            "Write it with to_parquet(), or leave it on the cluster with to_dask()."
        )

    return run.drive(last_stage)


def _blocks(run: Run, graph: Graph, plan: Node, room: int) -> Iterable[Block]:
    expected = graph.transport.estimator.of(plan).nbytes
    if expected > room:  # Estimates can be far off, so the rows are measured first, which takes no memory and no disk.
        run.fetch(graph, graph.add_stage(plan, Discard(room)), plan, room)
        graph = run.new_graph()
    elif expected <= run.sizing.block_bytes:
        return run.fetch(graph, graph.add_stage(plan, Keep(min(run.sizing.block_bytes, room))), plan, room)
    materialized = graph.add_materialized(plan, room)
    return _read_back(run, materialized, run.keep(graph, materialized, plan, room))


def _read_back(run: Run, materialized: Output, senders: Sequence[TaskMetrics]) -> Iterator[Block]:
    part_bytes = min(_PART_BYTES, run.sizing.block_bytes)
    counts = {task.partition: task.sent_bytes // part_bytes + 1 for task in senders if task.sent_rows}
    parts = [(partition, part, count) for partition, count in counts.items() for part in range(count)]
    wave = max(min(run.sizing.cluster.threads, 16), 4)
    for start in range(0, len(parts), wave):
        graph = run.new_graph()
        yield from run.fetch(graph, read_parts(graph, materialized, parts[start : start + wave]))


def read_parts(graph: Graph, materialized: Output, parts: Sequence[tuple[int, int, int]]) -> list[TaskRef]:
    """Add a task that reads each part. A part is a partition, an index, and that partition's number of parts."""
    name = graph.name("collect")
    made = [
        Task((name, f"{part[0]}.{part[1]}"), tasks.read_materialized, materialized.barrier, *part) for part in parts
    ]
    return [graph.add(task, part[0], is_pinned=True) for task, part in zip(made, parts, strict=True)]
