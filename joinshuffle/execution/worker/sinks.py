"""A sink consumes a task's rows, and what it returns is the task's result."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from joinshuffle.cluster.dask_internals.p2p_shuffle import EVERY_PARTITION
from joinshuffle.columns.batch import BATCH_BYTES, BATCH_ROWS, Batch, coalesced
from joinshuffle.columns.wire import Block
from joinshuffle.execution.exchange import p2p, range_bounds
from joinshuffle.execution.exchange.hot_key_finder import HotKeyFinder
from joinshuffle.execution.exchange.routing import hash_partitions
from joinshuffle.execution.worker.context import TaskContext
from joinshuffle.execution.worker.tallying import Tallying
from joinshuffle.keys.placement import split
from joinshuffle.plan.distribution import Distribution, Hashed, Ranged, Replicated, Scattered
from joinshuffle.plan.skew import SkewWatch
from joinshuffle.sources.writers.file_writer import FileWriter, Written

SINK_INPUT = -1  # A sink finds its own input under this key of the task's inputs.
_SHARD_ROWS = BATCH_ROWS // 4  # This many rows outweigh the fixed cost of a shard.


class Sink(Protocol):
    def consume(self, batches: Iterator[Batch], task: TaskContext) -> Any: ...


class Overflow(Exception):
    """A node gave more bytes than its sink was to take. The query goes on with a larger estimate for it."""

    def __init__(self, node_id: int, nbytes: float) -> None:
        super().__init__(node_id, nbytes)
        self.node_id, self.nbytes = node_id, nbytes


def _at_most(max_bytes: float, batches: Iterator[Batch], task: TaskContext) -> Iterator[Batch]:
    for batch in batches:
        if task.metrics.sent_bytes > max_bytes:
            raise Overflow(task.metrics.root_id, task.metrics.sent_bytes)
        yield batch


@dataclass(frozen=True)
class Keep:
    max_bytes: float

    def consume(self, batches: Iterator[Batch], task: TaskContext) -> Block:
        return Block(list(_at_most(self.max_bytes, batches, task)))


@dataclass(frozen=True)
class Discard:
    max_bytes: float = math.inf

    def consume(self, batches: Iterator[Batch], task: TaskContext) -> None:
        for _ in _at_most(self.max_bytes, batches, task):
            pass


@dataclass(frozen=True)
class Write:
    writer: FileWriter

    def consume(self, batches: Iterator[Batch], task: TaskContext) -> list[Written]:
        return self.writer.write(batches)


@dataclass(frozen=True)
class TakeSample:
    target: Ranged

    def consume(self, batches: Iterator[Batch], task: TaskContext) -> range_bounds.Sample:
        return range_bounds.sample(batches, self.target)


@dataclass(frozen=True)
class Send:
    """Sends rows to a shuffle. A `Scattered` target materializes them in place, to be read again or in parts."""

    shuffle_id: str
    target: Distribution
    max_bytes: float = math.inf
    watch: SkewWatch | None = None
    expected_rows: float = 0.0  # of one task
    tallying: Tallying | None = None  # of materialized rows

    def consume(self, batches: Iterator[Batch], task: TaskContext) -> p2p.Receipt:
        if self.tallying:
            batches = self.tallying.tallied(coalesced(batches), task.metrics)
        routed = self._routed(_at_most(self.max_bytes, batches, task), task)
        return p2p.send(self.shuffle_id, task.partition, routed)

    def _routed(self, batches: Iterator[Batch], task: TaskContext) -> Iterator[Iterable[tuple[int, Batch]]]:
        target, count = self.target, self.target.partitions
        chunks = coalesced(batches, 2 * BATCH_BYTES, rows=count * _SHARD_ROWS)
        if isinstance(target, Hashed):
            finder = HotKeyFinder(self.watch, target, self.expected_rows, task.partition) if self.watch else None
            yield from (split(batch, hash_partitions(batch, target, finder), count) for batch in chunks)
            task.metrics.hot_keys = finder.found() if finder else []
        elif isinstance(target, Ranged):
            for batch in chunks:
                yield split(
                    batch, range_bounds.range_partitions(batch, task.inputs[SINK_INPUT].batches[0], target), count
                )
        else:
            partition = task.partition if isinstance(target, Scattered) else 0
            partition = EVERY_PARTITION if isinstance(target, Replicated) else partition
            yield from ([(partition, batch)] for batch in batches)
