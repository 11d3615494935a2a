"""Spill batches to a worker's disk, as Arrow IPC."""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.wire import deserialize, serialize
from joinshuffle.errors import Error

Extent = tuple[int, int]  # offset and size


class SpillFile:
    """A spill file is appended to and read by position, from any thread.

    It is made on the first write and has no name, so that not even a killed worker leaves it behind.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self.size = 0

    def write(self, data: Any) -> Extent:
        with self._lock, self._reporting():
            if self._file is None:
                os.makedirs(self._folder, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            start, rest = self.size, memoryview(data).cast("B")
            self._file.seek(start)
            while rest:
                written = self._file.write(rest)
                self.size, rest = self.size + written, rest[written:]
            return start, self.size - start

    def read(self, extent: Extent) -> Batch:
        return deserialize(self.read_bytes(extent))

    def read_bytes(self, extent: Extent) -> pa.Buffer:
        """Read into newly allocated memory, since mapped pages would count against the worker's limit."""
        buffer = pa.allocate_buffer(extent[1])
        with self._lock, self._reporting():
            file: Any = self._file
            file.seek(extent[0])
            rest = memoryview(buffer).cast("B")
            while rest:
                if not (count := file.readinto(rest)):
                    raise OSError("a spill file is shorter than what was written to it")
                rest = rest[count:]
        return buffer

    def close(self) -> None:
        with self._lock:
            if self._file is not None:
                self._file.close()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as problem:
            raise Error(
                f"Cannot spill to {self._folder} on a worker: {problem.strerror or problem}. "
                "Free some space there, or set exec.spill_directory to a folder that workers can write to."
            ) from None


class Spool:
    """A spool is a sequence of batches in a spill file, which can be read any number of times."""

    def __init__(self, file: SpillFile, checkpoint: Callable[[], None], batches: Iterable[Batch] = ()) -> None:
        self._file = file
        self._checkpoint = checkpoint
        self._extents: list[Extent] = []
        self.rows = self.nbytes = 0
        for batch in batches:
            self.append(batch)

    def append(self, batch: Batch) -> None:
        self._extents.append(self._file.write(serialize(batch)))
        self.rows, self.nbytes = self.rows + batch.rows, self.nbytes + self._extents[-1][1]

    def read(self, number: int) -> Batch:
        self._checkpoint()
        return self._file.read(self._extents[number])

    def __iter__(self) -> Iterator[Batch]:
        return map(self.read, range(len(self._extents)))
