"""Read a file on an object store in ranges, which are fetched ahead and side by side, since each costs a round trip."""

from __future__ import annotations

import bisect
import io
import math
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from joinshuffle.sources.files.location import File, Location

BLOCK_BYTES = 2 << 20
_TAIL_BYTES = 256 << 10  # This holds most footers, and all of a small file.
_GAP_BYTES = 256 << 10  # Ranges this close are fetched as one.
_FIRST_BYTES = 4 << 20  # This much is fetched of a file that waits for its turn.
_AHEAD_BYTES = 24 << 20
_REQUESTS = 32


class Wanted(NamedTuple):
    """This is a range that will be read once, from its start. Those of one `turn` are read in step with each other."""

    start: int
    stop: int
    turn: int


@dataclass(eq=False)
class _Block:
    start: int
    stop: int
    turn: int
    progress: float = 0.0  # the share of its turn that has been read when the block is first needed
    unread: int = 0
    fetched: Future[bytes] | None = None


class ReadAhead(io.RawIOBase):
    """After `expect`, it gives only bytes that are known to be the listed file's."""

    def __init__(self, location: Location, file: File, pool: ThreadPoolExecutor) -> None:
        self._location, self._file, self._pool = location, file, pool
        self._position = self._turn = 0
        self.is_expecting = False
        self._tail = _Block(max(file.size - _TAIL_BYTES, 0), file.size, 0)
        self._blocks: list[_Block] = []  # by their starts
        self._waiting: deque[_Block] = deque()  # in the order in which they will be needed
        self._held: set[_Block] = set()
        self._checking, self._checked, self._tail_arrived = threading.Lock(), -math.inf, 0.0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def expect(self, ranges: Iterable[Wanted]) -> None:
        """Starts to fetch the first of these ranges. The others follow once reading has begun."""
        ranges, self.is_expecting = sorted(ranges), True
        self._blocks = list(_blocks(ranges, self._tail.start))
        self._waiting = deque(sorted(self._blocks, key=lambda block: (block.turn, block.progress)))
        self._fetch_ahead(_FIRST_BYTES)
        first_turn = min((wanted.turn for wanted in ranges), default=0)
        if not any(block.turn == first_turn for block in self._blocks):
            self.confirm()

    def read(self, size: int = -1) -> bytes:
        stop = self._file.size if size < 0 else min(self._position + size, self._file.size)
        parts = []
        while self._position < stop:
            block = self._block_at(self._position, stop)
            fetched = self._fetch(block)
            if block in self._held:
                self._fetch_ahead(_AHEAD_BYTES)
            parts.append(fetched.result()[self._position - block.start : stop - block.start])
            self._position += len(parts[-1])
            block.unread -= len(parts[-1])
            if block.unread <= 0 and block in self._held:
                self._drop(block)
        return b"".join(parts)

    def confirm(self, arrived: float = 0) -> None:
        """Raises unless the file was still the listed one after that time, or by default after its end was fetched.

        The threads that wait here share one request.
        """
        with self._checking:
            if self._checked <= max(arrived, self._tail_arrived):
                started = time.monotonic()
                self._location.check_unchanged(self._file)
                self._checked = started

    def _block_at(self, position: int, stop: int) -> _Block:
        if position >= self._tail.start:
            return self._tail
        at = bisect.bisect_right(self._blocks, position, key=lambda block: block.start)
        if not at or self._blocks[at - 1].stop <= position:  # These bytes were not expected.
            limit = self._blocks[at].start if at < len(self._blocks) else self._tail.start
            stop = min(max(stop, position + BLOCK_BYTES), limit)
            self._blocks.insert(at, _Block(position, stop, self._turn, unread=stop - position))
            return self._blocks[at]
        if (block := self._blocks[at - 1]).turn > self._turn:
            self._turn = block.turn
            for passed in [held for held in self._held if held.turn < block.turn]:
                self._drop(passed)
        return block

    def _drop(self, block: _Block) -> None:
        self._held.remove(block)
        block.fetched = None

    def _fetch_ahead(self, most: int) -> None:
        held = sum(block.stop - block.start for block in self._held)
        while self._waiting and held < most:
            block = self._waiting.popleft()
            if not block.fetched and block.unread > 0 and block.turn >= self._turn:
                self._fetch(block)
                held += block.stop - block.start

    def _fetch(self, block: _Block) -> Future[bytes]:
        if block.fetched is None:
            block.fetched = self._pool.submit(self._get, block.start, block.stop)
            if block is not self._tail:
                self._held.add(block)
        return block.fetched

    def _get(self, start: int, stop: int) -> bytes:
        data: bytes = self._location.filesystem.cat_file(self._location.path + self._file.name, start=start, end=stop)
        if len(data) != stop - start:
            raise OSError(f"it does not have the {self._file.size:,} bytes that it was listed with")
        if start == self._tail.start:  # The footer is checked along with the first block, which saves a round trip.
            self._tail_arrived = time.monotonic()
        else:
            self.confirm(time.monotonic())
        return data


def _blocks(ranges: Iterable[Wanted], end: int) -> Iterator[_Block]:
    """Cuts long ranges into blocks, and joins short neighbours. The ranges ascend, and nothing past `end` is needed."""
    last = None
    for wanted in ranges:
        for start in range(max(wanted.start, last.stop if last else 0), min(wanted.stop, end), BLOCK_BYTES):
            stop = min(start + BLOCK_BYTES, wanted.stop, end)
            is_near = last and last.turn == wanted.turn and start - last.stop <= _GAP_BYTES
            if last and is_near and not last.progress and stop - last.start <= BLOCK_BYTES:
                last.stop, last.unread = stop, last.unread + stop - start
            else:
                progress = (start - wanted.start) / (wanted.stop - wanted.start)
                yield (last := _Block(start, stop, wanted.turn, progress, stop - start))


@contextmanager
def open_ranges(location: Location, file: File) -> Iterator[Any]:
    """Opens a file as `Location.open` does. On an object store it gives a `ReadAhead`."""
    if not location.is_object_store or location.is_web:  # A web server need not serve ranges.
        with location.open(file) as stream:
            yield stream
        return
    pool = ThreadPoolExecutor(_REQUESTS)
    with location.reading(file):
        try:
            yield (stream := ReadAhead(location, file, pool))
        except Exception:
            location.check_unchanged(file)  # A change is the likeliest cause, and the one to report.
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        stream.confirm()
