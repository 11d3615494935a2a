"""The scheduler tells workers how long to keep the rows of exchanges, finds those rows, and has them copied.

Each task leaves its rows, a *shipment*, in its own worker's *depot*. The scheduler keeps no directory of them: when a
shipment is not where it was made, a *census* asks every depot.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Awaitable, Collection, Sequence
from typing import Any, NamedTuple

from distributed import Scheduler

from joinshuffle.cluster.dask_internals.membership import LEAVING, PAUSED, RUNNING, SILENT, state_of, workers_of
from joinshuffle.cluster.dask_internals.worker_calls import call_worker, notify, run_on, while_worthwhile
from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.keys.placement import BUCKET_BITS, backup_of

# Depots serve these names.
READ, LIST, ACQUIRE, RELEASE = "joinshuffle_read", "joinshuffle_list", "joinshuffle_acquire", "joinshuffle_release"
_COPIES_AT_ONCE = 4  # from each worker


class Label(NamedTuple):
    """A label names an exchange, and says how to store it."""

    query: str
    number: int
    folder: str | None  # to spill to
    is_routed: bool  # If false, each reader takes whole shipments.


Census = dict[tuple[Label, int], list[str]]  # the workers that hold each shipment, by its exchange and its id


class Depots:
    def __init__(self, scheduler: Scheduler, opener: bytes) -> None:
        """`opener` is a pickled function that opens the depot of the worker that it runs on."""
        self._scheduler, self._opener = scheduler, opener
        self._open: set[str] = set()
        self._clients: dict[str, str] = {}  # of the queries that are running
        self._kept: Counter[Label] = Counter()  # These outlive their queries.
        self._copying: dict[tuple[Label, int], asyncio.Future[bool]] = {}

    def enlist(self, address: str) -> None:
        self._open.add(address)

    def worker_left(self, address: str) -> None:
        self._open.discard(address)

    def begin(self, query: str, client: str) -> None:
        self._clients[query] = client

    @property
    def has_queries(self) -> bool:
        return bool(self._clients)

    def client_left(self, client: str) -> None:
        self._clients = {query: own for query, own in self._clients.items() if own != client}

    def keep(self, labels: Sequence[Label]) -> None:
        self._kept.update(labels)

    def stop_keeping(self, labels: Sequence[Label]) -> None:
        self._kept -= Counter(labels)
        self.release(labels)

    def release(self, dropped: Sequence[Any], read: Sequence[Any] = (), ended: str | None = None) -> None:
        """Have the depots drop some exchanges, and what they have built from those that have been `read`."""
        self._clients.pop(ended or "", None)
        if (dropped := [label for label in dropped if Label(*label) not in self._kept]) or read:
            for address in self._open:
                notify(self._scheduler, address, RELEASE, dropped, read)

    def unwanted(self, labels: Sequence[Any]) -> list[Label]:
        """Depots ask this now and then, since a client may vanish, and a cancelled task may end after its query."""
        return [one for one in map(Label._make, labels) if one.query not in self._clients and one not in self._kept]

    def answers(self, address: str) -> bool:
        return state_of(self._scheduler, address) not in (None, SILENT)

    async def _from(self, address: str, call: Awaitable[Any]) -> Any:
        async def answers() -> bool:
            return self.answers(address)

        return await while_worthwhile(call, answers)

    async def _census(self, labels: Collection[Any] | None) -> Census:
        found: Census = defaultdict(list)

        async def count(address: str) -> None:
            with contextlib.suppress(Interrupted):
                for shipment in await self._from(address, call_worker(self._scheduler, address, LIST, labels)):
                    found[shipment].append(address)

        await asyncio.gather(*map(count, filter(self.answers, self._open)))
        return found

    async def whereabouts(self, labels: Sequence[Any]) -> list[tuple[int, str]]:
        """Return the id and a holder of each shipment of these exchanges that still exists."""
        census = await self._census(labels)
        return [(number, min(holders, key=self._is_leaving)) for (_, number), holders in census.items()]

    def _is_leaving(self, address: str) -> bool:
        return state_of(self._scheduler, address) == LEAVING

    async def copy(self, label: Any, shipment: int, holder: str) -> bool:
        """Have another worker take a copy of a shipment, and tell whether one has."""
        key = Label(*label), shipment
        if key not in self._copying:
            self._copying[key] = asyncio.ensure_future(self._copy(*key, holder))
            self._copying[key].add_done_callback(lambda _: self._copying.pop(key))
        return await asyncio.shield(self._copying[key])

    async def _copy(self, label: Label, shipment: int, holder: str) -> bool:
        for heir in self._heirs(holder, shipment % (1 << BUCKET_BITS)):
            with contextlib.suppress(Interrupted):
                if heir not in self._open:
                    await self._from(heir, run_on(self._scheduler, heir, self._opener))
                    self.enlist(heir)
                if await self._from(heir, call_worker(self._scheduler, heir, ACQUIRE, label, shipment, holder)):
                    return True
        return False

    def _heirs(self, holder: str, bucket: int) -> list[str]:
        """Return the workers to try for a copy: HASHBAKAMP's choice among the best suited, and then one other."""
        workers = workers_of(self._scheduler)
        host = workers.get(holder, {}).get("host")
        ranks = {
            address: (worker["state"] == PAUSED, worker["host"] == host)
            for address, worker in workers.items()
            if address != holder and worker["state"] in (RUNNING, PAUSED)
        }
        ring = sorted([holder, *(address for address, rank in ranks.items() if rank == min(ranks.values()))])
        if len(ring) == 1:
            return []
        chosen = ring[backup_of(ring.index(holder), bucket, len(ring))]
        return [chosen, *sorted(ranks.keys() - {chosen}, key=ranks.__getitem__)[:1]]

    async def back_up(self, labels: Sequence[Any]) -> None:
        """Copy the shipments of these exchanges that only one worker holds."""
        census = await self._census(labels)
        await self._copy_all({shipment: holders for shipment, holders in census.items() if len(holders) == 1})

    async def hand_over(self, address: str) -> None:
        """Copy what would leave with a worker that retires. Its running tasks may add more meanwhile."""
        tried: set[tuple[Label, int]] = set()
        while address in self._open:
            census = await self._census(None)
            own = {one: [address] for one, at in census.items() if address in at and all(map(self._is_leaving, at))}
            if not (new := {shipment: holders for shipment, holders in own.items() if shipment not in tried}):
                return
            tried.update(new)
            await self._copy_all(new)

    async def _copy_all(self, census: Census) -> None:
        turns: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_COPIES_AT_ONCE))

        async def copy(shipment: tuple[Label, int], holder: str) -> None:
            async with turns[holder]:
                if self.answers(holder) and not self.unwanted([shipment[0]]):
                    await self.copy(*shipment, holder)

        await asyncio.gather(*(copy(shipment, holders[0]) for shipment, holders in census.items()))
