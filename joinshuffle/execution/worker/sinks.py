"""A sink consumes a task's rows, and what it returns is the task's result."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

from joinshuffle.columns.batch import BATCH_BYTES, BATCH_ROWS, Batch, coalesced
from joinshuffle.columns.parcels import Parcel
from joinshuffle.columns.wire import Block
from joinshuffle.execution.exchange import range_bounds
from joinshuffle.execution.exchange.fetching import Receipt
from joinshuffle.execution.exchange.hot_key_finder import HotKeyFinder
from joinshuffle.execution.exchange.outboxes import counted, routed, unrouted
from joinshuffle.execution.exchange.range_bounds import range_partitions
from joinshuffle.execution.exchange.routing import hash_partitions
from joinshuffle.execution.worker.context import TaskContext
from joinshuffle.execution.worker.tallying import Tallying
from joinshuffle.plan.distribution import Distribution, Hashed, Ranged
from joinshuffle.plan.skew import SkewWatch
from joinshuffle.sources.writers.file_writer import FileWriter, Written

SINK_INPUT = -1  # A sink finds its own input under this key of the task's inputs.
_PIECE_ROWS = BATCH_ROWS // 4  # This many rows outweigh the fixed cost of a piece.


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
    """Sends rows to an exchange. Only a hashed or ranged `target` routes them, and readers take any others whole."""

    target: Distribution | None
    max_bytes: float = math.inf
    watch: SkewWatch | None = None
    expected_rows: float = 0.0  # of one task
    tallying: Tallying | None = None  # of rows that are not routed
    senders: int = 0  # If it is set, these many senders spread the rows of a value that fills several ranges.
    hashed_by_readers: Hashed | None = None  # Rows that are not routed are then counted and watched as if they were.

    @property
    def is_routed(self) -> bool:
        return isinstance(self.target, Hashed | Ranged)

    def consume(self, batches: Iterator[Batch], task: TaskContext) -> Receipt:
        assert task.outbox
        if self.tallying:
            batches = self.tallying.tallied(coalesced(batches), task.metrics)
        return task.outbox.ship(self._parcels(_at_most(self.max_bytes, batches, task), task))

    def _parcels(self, batches: Iterator[Batch], task: TaskContext) -> Iterator[Parcel]:
        target = self.hashed_by_readers or self.target
        if not isinstance(target, Hashed | Ranged):
            yield from map(unrouted, batches)
            return
        count = target.partitions
        chunks = coalesced(batches, 2 * BATCH_BYTES, rows=count * _PIECE_ROWS) if self.is_routed else batches
        if isinstance(target, Ranged):
            share = task.partition / self.senders if self.senders else None
            for batch in chunks:
                yield routed(batch, range_partitions(batch, task.inputs[SINK_INPUT].batches[0], target, share), count)
            return
        watch = (
            self.watch if task.spread is None else self.watch and replace(self.watch, spreads=False, named=task.spread)
        )
        finder = HotKeyFinder(watch, target, self.expected_rows, task.partition) if watch else None
        pack = routed if self.is_routed else counted
        yield from (pack(batch, hash_partitions(batch, target, finder), count) for batch in chunks)
        task.metrics.hot_keys = finder.found() if finder else []
