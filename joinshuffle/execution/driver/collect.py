"""Bring a result to the client, if it fits there, without any worker holding much of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import psutil
import pyarrow as pa
from dask.utils import format_bytes

from joinshuffle.cluster.dask_internals.system_limits import MEMORY_LIMIT
from joinshuffle.columns.boundary import empty_table, to_table
from joinshuffle.columns.wire import Block
from joinshuffle.errors import Error
from joinshuffle.execution.driver.graph import Graph
from joinshuffle.execution.driver.run import Run
from joinshuffle.execution.worker.sinks import Discard, Keep, Overflow
from joinshuffle.execution.worker.tasks import Part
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


def _blocks(run: Run, graph: Graph, plan: Node, room: int) -> Sequence[Block]:
    expected = graph.transport.estimator.of(plan).nbytes
    if expected > room:  # Estimates can be far off, so the rows are measured first, which takes no memory and no disk.
        run.complete(graph, graph.add_stage(plan, Discard(room)), plan, room)
        graph = run.new_graph()
    elif expected <= run.sizing.block_bytes:
        return run.complete(graph, graph.add_stage(plan, Keep(min(run.sizing.block_bytes, room))), plan, room).values
    rows = graph.add_blocks(plan, room)
    sizes = [task.sent_bytes for task in run.complete(graph, rows.stage, plan, room).metrics]
    graph = run.new_graph()
    reading = graph.add_reading(rows, list(_parts(sizes, min(_PART_BYTES, run.sizing.block_bytes))))
    reading.most_running = max(min(run.sizing.cluster.threads, 16), 4)
    return run.complete(graph, reading).values


def _parts(sizes: Sequence[int], most: int) -> Iterator[Part]:
    """Cut large partitions into shares, and join small neighbours."""
    first = held = 0
    for partition, size in enumerate(sizes):
        if first < partition and held + size > most:
            yield Part(range(first, partition))
            first, held = partition, 0
        held += size
        if size > most:
            yield from shares_of(partition, size, most)
            first, held = partition + 1, 0
    if first < len(sizes):
        yield Part(range(first, len(sizes)))


def shares_of(partition: int, size: int, most: int) -> list[Part]:
    return [Part(range(partition, partition + 1), share, size // most + 1) for share in range(size // most + 1)]
