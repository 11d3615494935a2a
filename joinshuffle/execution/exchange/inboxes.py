"""An inbox is the receiving end of an exchange."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.wire import Block
from joinshuffle.execution.exchange.p2p import Ticket
from joinshuffle.execution.exchange.routing import hash_partitions
from joinshuffle.execution.memory.account import Account
from joinshuffle.plan.distribution import Distribution, Hashed

_Value = TypeVar("_Value")


class Inbox(ABC):
    # This cache is kept with the exchange's rows, so it lives as long as Dask keeps them here and needs no cleanup.
    _derived: dict[Any, Any]

    @abstractmethod
    def batches(self, target: Distribution | None, partition: int) -> Iterator[Batch]: ...

    def once_per_worker(self, key: Any, make: Callable[[], _Value]) -> _Value:
        with self._derived.setdefault("lock", threading.RLock()):
            if key not in self._derived:
                self._derived[key] = make()
            value: _Value = self._derived[key]
            return value


class BlockInbox(Inbox):
    """Reads a small exchange from plain task results, of which each reader takes its own rows."""

    def __init__(self, blocks: Sequence[Block], account: Account) -> None:
        self._blocks = blocks
        self._derived = blocks[0].derived
        self.once_per_worker("memory", lambda: account.hold(sum(block.nbytes for block in blocks)))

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
        self._store = ticket.open(partition)
        self._derived = self._store.derived

    def batches(self, target: Distribution | None, partition: int) -> Iterator[Batch]:
        return self._ticket.read(self._store, partition)
