"""Where a task's rows go. What a sink returns is the task's result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from joinshuffle.columns.batch import BATCH_BYTES, BATCH_ROWS, Batch, concat
from joinshuffle.columns.wire import Block
from joinshuffle.execution import shuffle
from joinshuffle.execution.context import TaskContext
from joinshuffle.execution.routing import hash_partitions
from joinshuffle.keys.placement import split
from joinshuffle.plan.distribution import Distribution, Hashed, Replicated

_SHARD_ROWS = BATCH_ROWS // 4


class Sink(Protocol):
    def consume(self, batches: Iterator[Batch], task: TaskContext) -> Any: ...


class Overflow(Exception):
    """A node gave more rows than task results should hold. The query goes on with a larger estimate for it."""

    def __init__(self, node_id: int) -> None:
        super().__init__(node_id)
        self.node_id = node_id


@dataclass(frozen=True)
class Keep:
    node_id: int
    max_bytes: float

    def consume(self, batches: Iterator[Batch], task: TaskContext) -> Block:
        kept, size = [], 0
        for batch in batches:
            kept.append(batch)
            size += batch.nbytes
            if size > self.max_bytes:
                raise Overflow(self.node_id)
        return Block(kept)


@dataclass(frozen=True)
class Discard:
    def consume(self, batches: Iterator[Batch], task: TaskContext) -> None:
        for _ in batches:
            pass


@dataclass(frozen=True)
class Send:
    shuffle_id: str
    target: Distribution

    def consume(self, batches: Iterator[Batch], task: TaskContext) -> shuffle.Receipt:
        return shuffle.send(self.shuffle_id, task.partition, self._routed(batches))

    def _routed(self, batches: Iterator[Batch]) -> Iterator[Iterable[tuple[int, Batch]]]:
        target = self.target
        if isinstance(target, Hashed):
            for batch in _worth_splitting(batches, target.partitions):
                yield split(batch, hash_partitions(batch, target), target.partitions)
        else:
            partition = shuffle.EVERY_PARTITION if isinstance(target, Replicated) else 0
            yield from ([(partition, batch)] for batch in batches)


def _worth_splitting(batches: Iterator[Batch], partitions: int) -> Iterator[Batch]:
    """Batches large enough that their shards outweigh the fixed cost of each."""
    held: list[Batch] = []
    rows = size = 0
    for batch in batches:
        held.append(batch)
        rows, size = rows + batch.rows, size + batch.nbytes
        if rows >= partitions * _SHARD_ROWS or size >= BATCH_BYTES:
            yield concat(held)
            held, rows, size = [], 0, 0
    if held:
        yield concat(held)
