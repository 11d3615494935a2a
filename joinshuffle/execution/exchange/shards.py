"""A worker keeps the rows that a shuffle has sent it in a `ShardStore`."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.wire import deserialize
from joinshuffle.errors import Error
from joinshuffle.execution.memory.account import Account, Reservation
from joinshuffle.execution.memory.spill import SpillFile

_SHARE_OF_ACCOUNT = 0.35  # for all shuffles together
_LEAST_ACCOUNT = 512 << 20  # A smaller account is left entirely to the operators.


class ShardId(NamedTuple):
    """Identifies a shard. The ids sort in the order in which the rows were made."""

    source: int  # the sender's partition
    attempt: int  # This identifies the attempt at the sending task, since a second one may cut its batches differently.
    sequence: int


class ShardStore:
    """Keeps shards in memory while the account has room to spare, and on disk after that. It is thread-safe."""

    def __init__(self, folder: str, account: Account) -> None:
        self._file = SpillFile(folder)
        share = int(account.limit * _SHARE_OF_ACCOUNT) if account.limit >= _LEAST_ACCOUNT else 0
        self._memory = Reservation(account, [("shuffles", share)])
        self._shards: defaultdict[int, dict[ShardId, Any]] = defaultdict(dict)  # bytes, or their extent in the file
        self._lock = threading.Lock()
        self._failure: str | None = None
        self.derived: dict[Any, Any] = {}  # what readers have made of the rows, such as a hash table

    def add(self, partition: int, label: tuple[int, ...], data: Any) -> None:
        """Keep a shard. One that comes again, as after a retried send, replaces itself.

        A failed write is reported by `check`.
        """
        with self._lock:
            if self._failure is None:
                try:
                    kept = self._memory.resize(self._memory.size + memoryview(data).nbytes)
                    self._shards[partition][ShardId(*label)] = data if kept else self._file.write(data)
                except Error as failure:
                    self._failure = str(failure)

    def check(self) -> None:
        if self._failure is not None:
            raise Error(self._failure)

    def read(self, partition: int, attempts: Collection[int], part: int = 0, parts: int = 1) -> Iterator[Batch]:
        """Yield the partition's batches, or only the run numbered `part` if they are cut into `parts` runs."""
        wanted = self._in_order(partition, attempts)
        return self._batches(wanted[len(wanted) * part // parts : len(wanted) * (part + 1) // parts])

    def read_span(self, partition: int, attempts: Collection[int], start: int, stop: int) -> Iterator[Batch]:
        """Yield the partition's batches from the one numbered `start` up to `stop`."""
        return self._batches(self._in_order(partition, attempts)[start:stop])

    def _in_order(self, partition: int, attempts: Collection[int]) -> list[Any]:
        with self._lock:
            shards = self._shards[partition]
            return [shards[shard] for shard in sorted(shards) if shard.attempt in attempts]

    def _batches(self, wanted: list[Any]) -> Iterator[Batch]:
        self.check()
        for data in wanted:
            self.check()
            yield self._file.read(data) if isinstance(data, tuple) else deserialize(data)

    def close(self) -> None:
        with self._lock:
            self._failure = self._failure or "A shuffle was closed while it was in use."
            self._shards.clear()
            self._memory.release()
            self._file.close()
        self.derived.clear()
