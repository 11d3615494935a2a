"""Refuse a Parquet page that its reader has no room for. Arrow decompresses each page whole, and one may have 2 GiB.

A footer has only the size of each column chunk. Where that leaves a doubt, the page headers are parsed on their way to
Arrow, which needs no request of its own and stops Arrow before it asks for the page.
"""

from __future__ import annotations

import bisect
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from dask.utils import format_bytes

from joinshuffle.cluster.dask_internals.task_clients import running_worker
from joinshuffle.cluster.dask_internals.worker_state import memory_limit, thread_count
from joinshuffle.cluster.worker_memory import worker_limit
from joinshuffle.kernels.thrift import DICTIONARY_PAGE
from joinshuffle.plan.resources import query_memory
from joinshuffle.sources.page_headers import PageHeader, parse_page_header

_PLANNING_BYTES = 64 << 20
_ORDINARY_BYTES = 8 << 20  # A scan plans for columns that need less, and reads them in groups if they are many.
_USUAL_PAGE_BYTES = 1 << 20
_HEADER_READ_BYTES = 16 << 10


class PageTooLarge(ValueError):
    """Whoever has opened the file turns this into an `Error` that names it."""


@dataclass(frozen=True)
class PageLimit:
    room: int  # the bytes that one reader's pages may take together
    owner: str

    @staticmethod
    def for_planning() -> PageLimit:
        """Return the limit for statistics and samples, which a plan can do without."""
        return PageLimit(_PLANNING_BYTES, "planning")

    @staticmethod
    def for_task(alone: bool = False) -> PageLimit:
        """Return this thread's share of its worker, up to the 80% at which Dask pauses a worker.

        A task that is taken to run `alone` has the shares of all threads.
        """
        worker = running_worker()
        declared, threads = (memory_limit(worker), thread_count(worker)) if worker else (None, 1)
        memory = worker_limit(declared)
        owner = f"a worker with {format_bytes(memory)} of memory and {threads} thread{'s' * (threads > 1)}"
        return PageLimit((query_memory(memory) + memory // 5) // (1 if alone else threads), owner)

    def is_exceeded_by(self, needs: Iterable[int]) -> bool:
        return sum(need for need in needs if need > min(_ORDINARY_BYTES, self.room)) > self.room


def chunk_start(chunk: pq.ColumnChunkMetaData) -> int:
    return int(min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset))


class _ChunkWatch:
    """Follows the pages of one column chunk, and knows the memory that they take."""

    def __init__(self, chunk: pq.ColumnChunkMetaData, limit: PageLimit, neighbours: list[_ChunkWatch]) -> None:
        """`neighbours` are all the chunks that are read side by side, with this one."""
        self.start = self._next_header = chunk_start(chunk)
        self.stop = self.start + chunk.total_compressed_size
        self._column, self._unseen_values = chunk.path_in_schema, chunk.num_values
        self._limit, self._neighbours = limit, neighbours
        self._partial = b""  # of a header that the last read cut short
        self._dictionary = self._stored = 0
        self._largest = PageHeader._make([0] * len(PageHeader._fields))

    @property
    def need(self) -> int:
        return _need(self._dictionary, self._largest.decoded_bytes, self._stored)

    @property
    def awaited(self) -> int | None:
        """Return the position of the next byte of a header, or None after the last header."""
        position = self._next_header + len(self._partial)
        return position if self._unseen_values > 0 and position < self.stop else None

    def see(self, position: int, data: memoryview) -> None:
        while (awaited := self.awaited) is not None and position <= awaited < position + len(data):
            rest = data[awaited - position :]
            head = self._partial + rest if self._partial else rest
            if (page := parse_page_header(head)) is None:
                self._partial = bytes(head)
                return
            self._partial = b""
            self._next_header += page.start + page.stored_bytes
            self._admit(page)

    def _admit(self, page: PageHeader) -> None:
        if page.kind == DICTIONARY_PAGE:
            self._dictionary = page.decoded_bytes
        else:
            self._unseen_values -= page.values
        self._stored = max(self._stored, page.stored_bytes)
        self._largest = max(self._largest, page, key=lambda one: one.decoded_bytes)
        if self._limit.is_exceeded_by(watch.need for watch in self._neighbours):
            raise max(self._neighbours, key=lambda watch: watch.need)._refusal()

    def _refusal(self) -> PageTooLarge:
        page, is_alone = self._largest, self.need > self._limit.room
        need = self.need if is_alone else sum(watch.need for watch in self._neighbours)
        batch = min(max(page.values * _USUAL_PAGE_BYTES // max(page.decoded_bytes, 1), 1), 1024)
        return PageTooLarge(
            f'its column "{self._column}" has a {"dictionary " * (page.kind == DICTIONARY_PAGE)}page of '
            f"{format_bytes(page.decoded_bytes)}. Reading it{'' if is_alone else ' beside the other columns'} takes "
            f"{format_bytes(need)}, and {self._limit.owner} has {format_bytes(self._limit.room)} for each task. "
            "Rewrite the file with smaller pages, as with "
            f"pyarrow.parquet.write_table(table, path, write_batch_size={batch}), "
            "or give the workers more memory for each thread."
        )


def _need(dictionary: int, decoded: int, stored: int) -> int:
    """Arrow keeps a copy of the dictionary, and buffers for the largest page. Stored bytes are copied on their way."""
    return dictionary + decoded + 2 * stored


def _watches(group: pq.RowGroupMetaData, leaves: Sequence[int], limit: PageLimit) -> list[_ChunkWatch]:
    """Return a watch for each chunk, or none if they would fit even if each were a single page."""
    chunks = [group.column(leaf) for leaf in leaves]
    most = [
        _need(one.total_uncompressed_size, one.total_uncompressed_size, one.total_compressed_size) for one in chunks
    ]
    watches: list[_ChunkWatch] = []
    if limit.is_exceeded_by(most):
        watches += [_ChunkWatch(chunk, limit, watches) for chunk in chunks]
    return watches


class _WatchedStream(io.RawIOBase):
    def __init__(self, stream: Any, watches: Iterable[_ChunkWatch]) -> None:
        self._stream, self._watches = stream, sorted(watches, key=lambda watch: watch.start)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._stream.seek(offset, whence))

    def read(self, size: int = -1) -> bytes:
        position = self._stream.tell()
        data: bytes = self._stream.read(size)
        if at := bisect.bisect_right(self._watches, position, key=lambda watch: watch.start):
            self._watches[at - 1].see(position, memoryview(data))
        return data


def guarded(stream: Any, groups: Iterable[pq.RowGroupMetaData], leaves: Sequence[int], limit: PageLimit) -> Any:
    """Return a stream that raises `PageTooLarge` in place of giving the header of such a page."""
    watches = [watch for group in groups for watch in _watches(group, leaves, limit)]
    return _WatchedStream(stream, watches) if watches else stream


def check_pages(
    open_file: Callable[[], pa.NativeFile], group: pq.RowGroupMetaData, leaves: Sequence[int], limit: PageLimit
) -> None:
    """Raise `PageTooLarge` now, for a reader that cannot be given a `guarded` stream. Each header takes a read."""
    if not (watches := _watches(group, leaves, limit)):
        return
    with open_file() as stream:
        for watch in watches:
            while (position := watch.awaited) is not None and (data := stream.read_at(_HEADER_READ_BYTES, position)):
                watch.see(position, memoryview(data))
