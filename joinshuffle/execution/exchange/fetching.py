"""Read shipments from the workers that hold them, in the order of their senders, a page at a time."""

from __future__ import annotations

import concurrent.futures
import contextlib
import heapq
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from joinshuffle.cluster.dask_internals.worker_calls import Answer, Line
from joinshuffle.cluster.depots import READ, Label
from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.columns.parcels import Parcel
from joinshuffle.execution.exchange.shelves import Place, Shelf, Span
from joinshuffle.kernels.compiler import Array

AHEAD_BYTES = 8 << 20  # A reader asks all its holders together for this much at a time.
_LEAST_PAGE_BYTES = 256 << 10
_CHECK_SECONDS = 0.25
_SEARCHES = 3

Page = tuple[list[tuple[Place, Parcel]], bool]  # some parcels, and whether they are the last
_Parcels = Generator[tuple[Place, Parcel], None, None]


class Receipt(NamedTuple):
    """A receipt says where a shipment is. A tiny one is in no depot, and is `carried` in the receipt itself."""

    label: Label
    id: int
    holder: str | None = None
    parcels: int = 0
    carried: Sequence[Parcel] = ()
    is_copied: bool = False
    partition_rows: Array | None = None  # for each reading partition, until the driver has added them up


def page_of(shelf: Shelf, span: Span, most_bytes: int) -> Page:
    parcels = []
    for place, parcel in shelf.read(span):
        parcels.append((place, parcel))
        if (most_bytes := most_bytes - parcel.nbytes) <= 0:
            return parcels, False
    return parcels, True


def wait_for(answer: Answer, checkpoint: Callable[[], None]) -> Any:
    try:
        while not concurrent.futures.wait([answer], _CHECK_SECONDS).done:
            checkpoint()
        return answer.result()
    finally:
        answer.cancel()


@dataclass(frozen=True)
class Fetcher:
    line: Line
    shelf: Shelf | None  # the reader's own, if it is on a worker
    checkpoint: Callable[[], None] = lambda: None

    def parcels(self, receipts: Sequence[Receipt], first: int, end: int | None, skipped: int = 0) -> _Parcels:
        """Yield those pieces of each parcel, after `skipped` parcels. It raises `Interrupted` if a shipment is lost.

        All copies of a shipment have the same bytes, so the reading goes on from another one if a holder fails.
        """
        start, searches = Place(0, skipped), 0
        while True:
            try:
                for place, parcel in self._merged(receipts, start, first, end):
                    yield place, parcel
                    start, searches = Place(place.shipment, place.parcel + 1), 0
                return
            except Interrupted:
                self.checkpoint()
                if (searches := searches + 1) > _SEARCHES:
                    raise
            receipts = [*receipts[: start.shipment], *self._found(receipts[start.shipment :])]

    def _found(self, receipts: Sequence[Receipt]) -> list[Receipt]:
        census = self.line.start(self.line.ask("joinshuffle_whereabouts", labels=[receipts[0].label]))
        holders = dict(wait_for(census, self.checkpoint))
        if any(receipt.holder and receipt.id not in holders for receipt in receipts):
            raise Interrupted("a worker left with rows of an exchange")
        if self.shelf:
            self.shelf.moved.update(holders)
        return [receipt._replace(holder=holders.get(receipt.id)) for receipt in receipts]

    def _merged(self, receipts: Sequence[Receipt], start: Place, first: int, end: int | None) -> _Parcels:
        positions: defaultdict[str | None, list[int]] = defaultdict(list)  # by holder; "" is this worker
        for position in range(start.shipment, len(receipts)):
            positions[self._holder_of(receipts[position])].append(position)
        page_bytes = max(AHEAD_BYTES // max(len(positions.keys() - {"", None}), 1), _LEAST_PAGE_BYTES)
        with contextlib.ExitStack() as reading:
            streams = []
            for holder, own in positions.items():
                skipped = start.parcel if own[0] == start.shipment else 0
                span = Span([receipts[position].id for position in own], skipped, first, end)
                if holder is None:
                    stream = _carried([receipts[position] for position in own], span)
                elif self.shelf and not holder:
                    stream = self.shelf.read(span)
                else:
                    stream = _Pages(self, receipts[0].label, holder, span, page_bytes, reading).parcels()
                streams.append(_placed(stream, own))
            yield from heapq.merge(*streams, key=lambda found: found[0])

    def _holder_of(self, receipt: Receipt) -> str | None:
        if self.shelf is None or receipt.holder is None:
            return receipt.holder
        return "" if receipt.id in self.shelf.shipments else self.shelf.moved.get(receipt.id, receipt.holder)


class _Pages:
    """Reads a span from one worker. The next page is always on its way, from the moment that this is made."""

    def __init__(
        self, fetcher: Fetcher, label: Label, holder: str, span: Span, page_bytes: int, reading: contextlib.ExitStack
    ) -> None:
        self._fetcher, self._label, self._holder, self._span, self._page_bytes = (
            fetcher,
            label,
            holder,
            span,
            page_bytes,
        )
        self._request(Place(0, span.skipped))
        reading.callback(lambda: self._next.cancel())

    def _request(self, start: Place) -> None:
        rest = self._span._replace(shipments=self._span.shipments[start.shipment :], skipped=start.parcel)
        line, self._passed = self._fetcher.line, start.shipment
        self._next = line.start(line.call(self._holder, READ, self._label, rest, self._page_bytes))

    def parcels(self) -> _Parcels:
        is_last = False
        while not is_last:
            if (page := wait_for(self._next, self._fetcher.checkpoint)) is None:
                raise Interrupted("a worker does not have the rows of an exchange")
            parcels, is_last = [(Place(self._passed + at.shipment, at.parcel), one) for at, one in page[0]], page[1]
            if not is_last:
                self._request(Place(parcels[-1][0].shipment, parcels[-1][0].parcel + 1))
            yield from parcels


def _carried(receipts: Sequence[Receipt], span: Span) -> Iterator[tuple[Place, Parcel]]:
    for position, receipt in enumerate(receipts):
        for number in range(0 if position else span.skipped, len(receipt.carried)):
            parcel = receipt.carried[number]
            offsets = parcel.offsets[span.first : None if span.end is None else span.end + 1]
            yield Place(position, number), Parcel(parcel.header, offsets, parcel.body)


def _placed(parcels: Iterator[tuple[Place, Parcel]], positions: Sequence[int]) -> Iterator[tuple[Place, Parcel]]:
    return ((Place(positions[place.shipment], place.parcel), parcel) for place, parcel in parcels)
