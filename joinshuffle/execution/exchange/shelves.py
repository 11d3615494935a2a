"""A worker keeps its shipments of one exchange on a shelf."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.columns.parcels import Parcel
from joinshuffle.execution.memory.account import Account, Reservation
from joinshuffle.execution.memory.spill import SpillFile
from joinshuffle.kernels.compiler import Array

_Value = TypeVar("_Value")
_SHARE_OF_ACCOUNT = 0.35  # for all shelves together
_SMALL_ACCOUNT = 512 << 20
_SHARE_OF_SMALL_ACCOUNT = 0.2  # It is only for rows that are not routed, which are few and are read many times.


class Span(NamedTuple):
    """A span is the same pieces of each parcel of some shipments, from a parcel of the first one on."""

    shipments: Sequence[int]
    skipped: int
    first: int
    end: int | None  # None stands for all the pieces.


class Place(NamedTuple):
    """A place is a parcel's number in its shipment, after that shipment's position among those asked for."""

    shipment: int
    parcel: int


class _Stored(NamedTuple):
    header: bytes
    offsets: Array
    body: pa.Buffer | int  # or its position in the file


class Shelf:
    """Keeps parcels in memory while the account has room to spare, and on disk after that. It is thread-safe."""

    def __init__(self, folder: str, account: Account, is_routed: bool) -> None:
        share = _SHARE_OF_ACCOUNT if account.limit >= _SMALL_ACCOUNT else 0 if is_routed else _SHARE_OF_SMALL_ACCOUNT
        self._file, self._memory = SpillFile(folder), Reservation(account, [("shelves", int(share * account.limit))])
        self._lock, self._making = threading.Lock(), threading.RLock()
        self._is_closed = False
        self._derived: dict[Any, Any] = {}
        self.shipments: dict[int, list[_Stored]] = {}  # by id; only whole ones
        self.moved: dict[int, str] = {}  # the holders of other shipments, if a reader has had to search for them

    def add(self, shipment: int, parcels: Iterable[Parcel]) -> int:
        """Keep a shipment, and return the number of its parcels."""
        self.shipments[shipment] = stored = list(map(self._stored, parcels))
        return len(stored)

    def _stored(self, parcel: Parcel) -> _Stored:
        with self._lock:
            if self._is_closed:
                raise Interrupted("an exchange was released while it was written")
            fits = self._memory.resize(self._memory.size + parcel.nbytes)
            return _Stored(parcel.header, parcel.offsets, parcel.body if fits else self._file.write(parcel.body)[0])

    @property
    def has_spilled(self) -> bool:
        return self._file.size > 0

    def read(self, span: Span) -> Iterator[tuple[Place, Parcel]]:
        """Yield the parcels that have rows in the span, cut down to it. It raises `Interrupted` if any is not here."""
        for position, shipment in enumerate(span.shipments):
            if (parcels := self.shipments.get(shipment)) is None:
                raise Interrupted("a worker does not have the rows of an exchange")
            for number in range(0 if position else span.skipped, len(parcels)):
                header, offsets, body = parcels[number]
                offsets = offsets[span.first : None if span.end is None else span.end + 1]
                if size := int(offsets[-1]) - (start := int(offsets[0])):
                    yield Place(position, number), Parcel(header, offsets - start, self._bytes(body, start, size))

    def _bytes(self, body: pa.Buffer | int, start: int, size: int) -> pa.Buffer:
        if not isinstance(body, int):
            return body.slice(start, size)
        try:
            return self._file.read_bytes((body + start, size))
        except ValueError:  # The file has been closed.
            raise Interrupted("an exchange was released while it was read") from None

    def once(self, key: Any, make: Callable[[], _Value]) -> _Value:
        """Return what a reader has made of the rows, such as a hash table, for all the worker's tasks to share."""
        with self._making:
            derived = self._derived
            if key not in derived:
                derived[key] = make()
            value: _Value = derived[key]
            return value

    def forget_derived(self) -> None:
        self._derived = {}

    def close(self) -> None:
        with self._lock:
            self._is_closed, self.shipments, self._derived = True, {}, {}
            self._memory.release()
            self._file.close()
