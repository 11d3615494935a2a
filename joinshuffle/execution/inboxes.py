"""The receiving end of an exchange."""

from __future__ import annotations

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.wire import Block
from joinshuffle.execution.routing import hash_partitions
from joinshuffle.execution.shuffle import Ticket
from joinshuffle.plan.distribution import Distribution, Hashed

_Value = TypeVar("_Value")

# What is made from an exchange's rows lives as long as Dask keeps those rows here, and needs no cleaning up.
_derived: weakref.WeakKeyDictionary[Any, tuple[threading.RLock, dict[Any, Any]]] = weakref.WeakKeyDictionary()
_derived_lock = threading.Lock()


class Inbox(ABC):
    _owner: Any

    @abstractmethod
    def batches(self, target: Distribution | None, partition: int) -> Iterator[Batch]: ...

    def once_per_worker(self, key: Any, make: Callable[[], _Value]) -> _Value:
        with _derived_lock:
            lock, made = _derived.setdefault(self._owner, (threading.RLock(), {}))
        with lock:
            if key not in made:
                made[key] = make()
            value: _Value = made[key]
            return value


class BlockInbox(Inbox):
    """A small exchange: plain task results, of which each reader takes what is its own."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = blocks
        self._owner = blocks[0]

    def batches(self, target: Distribution | None, partition: int) -> Iterator[Batch]:
        for block in self._blocks:
            for batch in block.batches:
                if isinstance(target, Hashed):
                    yield batch.filter(pa.array(hash_partitions(batch, target) == partition))
                else:
                    yield batch


class ShuffleInbox(Inbox):
    def __init__(self, ticket: Ticket, partition: int) -> None:
        self._ticket = ticket
        self._owner = ticket.open(partition)

    def batches(self, target: Distribution | None, partition: int) -> Iterator[Batch]:
        return self._ticket.read(self._owner, partition)
