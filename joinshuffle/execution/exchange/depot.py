"""Each worker has one depot, with a shelf for each exchange. Other workers read from it without running a task."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any

from distributed import Worker

from joinshuffle.cluster.dask_internals.worker_calls import Line, listen, repeat, serve
from joinshuffle.cluster.dask_internals.worker_state import extension_of
from joinshuffle.cluster.depots import ACQUIRE, LIST, READ, RELEASE, Label
from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.errors import Error
from joinshuffle.execution.exchange.fetching import Fetcher, Page, Receipt, page_of
from joinshuffle.execution.exchange.shelves import Shelf, Span
from joinshuffle.execution.memory.account import Account

_SWEEP_SECONDS = 2.0


def open_depot(dask_worker: Worker) -> None:
    Depot.of(dask_worker)


class Depot:
    @staticmethod
    def of(worker: Worker) -> Depot:
        return extension_of(worker, "joinshuffle_depot", Depot)

    def __init__(self, worker: Worker) -> None:
        self.address, self.line = worker.address, Line(worker)
        self._folder, self._account = worker.local_directory, Account.of(worker)
        self._shelves: dict[Label, Shelf] = {}
        self._lock = threading.Lock()
        for name, function in (READ, self._read), (LIST, self._list), (ACQUIRE, self._acquire):
            serve(worker, name, function)
        listen(worker, RELEASE, self._release)
        repeat(worker, "joinshuffle_sweep", _SWEEP_SECONDS, self._sweep)
        self.line.start(self.line.ask("joinshuffle_enlist", address=self.address))

    def shelf(self, label: Label) -> Shelf:
        with self._lock:
            if label not in self._shelves:
                self._shelves[label] = Shelf(label.folder or self._folder, self._account, label.is_routed)
            return self._shelves[label]

    def fetcher(self, label: Label, checkpoint: Callable[[], None] = lambda: None) -> Fetcher:
        return Fetcher(self.line, self.shelf(label), checkpoint)

    def acquire(self, receipts: Sequence[Receipt], checkpoint: Callable[[], None] = lambda: None) -> None:
        """Take copies of these shipments, which are of one exchange."""
        shelf = self.shelf(label := receipts[0].label)
        wanted = [receipt for receipt in receipts if receipt.holder and receipt.id not in shelf.shipments]
        parcels = self.fetcher(label, checkpoint).parcels(wanted, 0, None)
        for position, own in groupby(parcels, lambda found: found[0].shipment):
            shelf.add(wanted[position].id, (parcel for _, parcel in own))

    async def _acquire(self, label: Any, shipment: int, holder: str) -> bool:
        with contextlib.suppress(Error, Interrupted):
            await _on_a_thread(self.acquire, [Receipt(Label(*label), shipment, holder)])
            return True
        return False

    async def _read(self, label: Any, span: Any, most_bytes: int) -> Page | None:
        with contextlib.suppress(Error, Interrupted):
            if (shelf := self._shelves.get(Label(*label))) and shelf.has_spilled:
                return await asyncio.to_thread(page_of, shelf, Span(*span), most_bytes)
            return page_of(shelf, Span(*span), most_bytes) if shelf else None
        return None

    async def _list(self, labels: Sequence[Any] | None) -> list[tuple[Label, int]]:
        shelves = self._shelves.copy()
        wanted = shelves.keys() if labels is None else shelves.keys() & set(map(Label._make, labels))
        return [(label, shipment) for label in wanted for shipment in list(shelves[label].shipments)]

    def _release(self, dropped: Sequence[Any], read: Sequence[Any] = ()) -> None:
        with self._lock:
            closing = [self._shelves.pop(label) for label in map(Label._make, dropped) if label in self._shelves]
        for shelf in closing:
            shelf.close()
        for shelf in filter(None, (self._shelves.get(Label(*label)) for label in read)):
            shelf.forget_derived()

    async def _sweep(self) -> None:
        with contextlib.suppress(Interrupted):
            if labels := list(self._shelves):
                self._release(await self.line.ask("joinshuffle_unwanted", labels=labels))

    def close(self) -> None:
        """The worker calls this when it closes."""
        self._release(list(self._shelves))


async def _on_a_thread(function: Callable[..., None], *arguments: Any) -> None:
    """A copy waits for another worker's reads, so it must not take one of the threads that serve this worker's."""
    own = ThreadPoolExecutor(1)
    try:
        await asyncio.get_running_loop().run_in_executor(own, function, *arguments)
    finally:
        own.shutdown(wait=False)
