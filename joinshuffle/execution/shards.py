"""Where a worker keeps the rows that a shuffle has sent it."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.wire import deserialize


class ShardId(NamedTuple):
    """Sorts in the order in which the rows were made."""

    source: int  # the sender's partition
    attempt: int  # of the sender's task: a second attempt may cut its batches differently
    sequence: int


class ShardStore:
    """One file, written at its end and read by position. Thread-safe."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "shards"
        self._file: Any = None
        self._size = 0
        self._places: defaultdict[int, dict[ShardId, tuple[int, int]]] = defaultdict(dict)
        self._lock = threading.Lock()

    def add(self, partition: int, shard: ShardId, data: Any) -> None:
        """A shard that comes again, as after a retried send, replaces itself."""
        size = memoryview(data).nbytes
        with self._lock:
            if self._file is None:
                self._file = self._path.open("w+b")
            self._file.write(data)
            self._file.flush()
            self._places[partition][shard] = (self._size, size)
            self._size += size

    def read(self, partition: int, attempts: Collection[int]) -> Iterator[Batch]:
        for shard, (offset, size) in sorted(self._places[partition].items()):
            if shard.attempt in attempts:
                buffer = pa.allocate_buffer(size)
                os.preadv(self._file.fileno(), [memoryview(buffer)], offset)
                yield deserialize(buffer)

    def close(self) -> None:
        with self._lock:
            if self._file is not None:
                self._file.close()
