"""The scheduler keeps the result of a lazy DataFrame's query for as long as tasks may read it.

One task, the *driver*, runs the query and leaves its rows on the workers. Its own value only says where they are, so
Dask does not know that the driver's dependents need them. The rows are therefore kept on behalf of an *owner*: the
driver's key, for as long as Dask needs that task, or else a *lease*, which a Python object on a client holds.
"""

from __future__ import annotations

import uuid
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dask.typing import Key
from distributed import Client, Scheduler

from joinshuffle.cluster.dask_internals import scheduler_state
from joinshuffle.cluster.dask_internals.scheduler_calls import tell
from joinshuffle.cluster.depots import Depots, Label

LEASE_ENDED = "joinshuffle-lease-ended"
KEPT, LOST, DIFFERENT = "kept", "lost", "different"


class Lease:
    """A lease lasts until this object is collected, or its client disconnects. A pickled copy holds nothing."""

    def __init__(self, is_held: bool = True) -> None:
        self._is_held = is_held
        self._names: dict[str, str] = {}  # by the id of the client

    def name_on(self, client: Client | None) -> str | None:
        """Return the lease's name on this client's cluster."""
        if client is None or not self._is_held:
            return None
        if client.id not in self._names:
            name = self._names[client.id] = f"{client.id} {uuid.uuid4().hex}"
            weakref.finalize(self, _end, weakref.ref(client), name).atexit = False
        return self._names[client.id]

    def __reduce__(self) -> tuple[Any, ...]:
        return Lease, (False,)


def _end(reference: Callable[[], Client | None], name: str) -> None:
    if client := reference():
        tell(client, "log_event", topic=LEASE_ENDED, msg=name)


@dataclass(frozen=True, eq=False)
class _Hold:
    keys: Sequence[Key]
    exchanges: Sequence[Label] = ()


@dataclass
class _PartlyRead:
    lease: str
    partitions: int
    readers: set[Key] = field(default_factory=set)  # that have finished


class KeptResults:
    def __init__(self, scheduler: Scheduler, depots: Depots) -> None:
        self._scheduler, self._depots = scheduler, depots
        self._holds: defaultdict[Key, list[_Hold]] = defaultdict(list)  # by owner
        self._wanted: Counter[Key] = Counter()
        self._partly_read: dict[Key, _PartlyRead] = {}  # by driver
        self._fingerprints: dict[Key, tuple[str, int]] = {}  # by driver, each with `_departures` at that time
        self._departures = 0

    def keep(
        self,
        keys: Sequence[Key],
        exchanges: Sequence[Any],
        driver: Key | None,
        rerun: Key | None,
        lease: str | None,
        partitions: int,
        fingerprint: str,
    ) -> str:
        """Keep the tasks' results and the exchanges, which are the rows of a driver, or without one, of the lease.

        If the driver's graph reads only some of its `partitions`, the driver itself is kept until the others have
        been read or the lease ends, so that separate calls read one result. `rerun` is the task that has made the
        rows again after a loss, which is kept for the driver's other readers.
        """
        if not scheduler_state.has_results(self._scheduler, keys):
            return LOST
        hold = _Hold(keys, list(map(Label._make, exchanges)))
        if driver is None:
            self._hold(lease or "", hold)
            return KEPT
        if not scheduler_state.is_needed(self._scheduler, driver):
            return LOST
        earlier, departures = self._fingerprints.get(driver, (fingerprint, self._departures))
        if earlier != fingerprint and departures < self._departures:
            return DIFFERENT
        self._fingerprints[driver] = fingerprint, self._departures
        self._hold(driver, hold)
        if rerun is not None:
            self._hold(driver, _Hold([rerun]))
        elif self._is_current(lease) and len(scheduler_state.dependents_of(self._scheduler, driver)) < partitions:
            assert lease
            if driver not in self._partly_read:
                self._partly_read[driver] = _PartlyRead(lease, partitions)
                self._hold(lease, _Hold([driver]))
        return KEPT

    def has(self, key: Key) -> bool:
        return self._wanted[key] > 0

    def _is_current(self, lease: str | None) -> bool:
        return lease is not None and scheduler_state.is_lease_current(self._scheduler, LEASE_ENDED, lease)

    def _hold(self, owner: Key, hold: _Hold) -> None:
        self._holds[owner].append(hold)
        self._wanted.update(hold.keys)
        self._depots.keep(hold.exchanges)
        scheduler_state.want(self._scheduler, hold.keys)

    def release(self, owner: Key, which: Callable[[_Hold], bool] = lambda hold: True) -> None:
        holds = self._holds.pop(owner, [])
        if others := [hold for hold in holds if not which(hold)]:
            self._holds[owner] = others
        keys = [key for hold in holds if which(hold) for key in hold.keys]
        self._wanted -= Counter(keys)
        self._depots.stop_keeping([label for hold in holds if which(hold) for label in hold.exchanges])
        if unwanted := [key for key in keys if key not in self._wanted]:
            for key in unwanted:
                self._partly_read.pop(key, None)
            scheduler_state.stop_wanting(self._scheduler, unwanted)

    def task_changed(self, key: Key, state: str) -> None:
        if state in scheduler_state.ENDED and key in self._holds:
            self.release(key)
        if state == "forgotten":
            self._fingerprints.pop(key, None)
        elif state == "memory" and self._partly_read:
            for driver in scheduler_state.dependencies_of(self._scheduler, key) & self._partly_read.keys():
                self._note_reader(driver, key)

    def _note_reader(self, driver: Key, reader: Key) -> None:
        result = self._partly_read[driver]
        result.readers.add(reader)
        if len(result.readers) >= result.partitions:
            self.release(result.lease, lambda hold: driver in hold.keys)

    def worker_left(self) -> None:
        self._departures += 1

    def client_left(self, client: str) -> None:
        for owner in [owner for owner in self._holds if str(owner).startswith(f"{client} ")]:
            self.release(owner)
