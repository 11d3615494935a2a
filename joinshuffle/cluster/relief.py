"""The scheduler moves work off paused and silent workers, for which Dask would wait. Only our graphs are touched."""

from __future__ import annotations

import time
from functools import partial

from dask.typing import Key
from distributed import Scheduler

from joinshuffle.cluster.dask_internals import stalled_tasks
from joinshuffle.cluster.dask_internals.membership import PAUSED, RUNNING, SILENT, Tolerance, workers_of
from joinshuffle.cluster.dask_internals.prompt_messages import hurry_news
from joinshuffle.cluster.dask_internals.worker_calls import repeat
from joinshuffle.cluster.depots import Depots

_CHECK_SECONDS = 0.5
LONG_PAUSE_SECONDS = 2.0  # Most pauses end sooner, once the worker has spilled.


class Relief:
    def __init__(self, scheduler: Scheduler, depots: Depots) -> None:
        self._scheduler, self._depots = scheduler, depots
        # A merge's own task may be the first to bring joinshuffle to a scheduler.
        self._ours = stalled_tasks.our_keys(scheduler)
        self._paused_since: dict[str, float] = {}
        self._silent: set[str] = set()
        self._relieved: set[str] = set()  # at the last check
        self._benched: set[str] = set()  # The scheduler holds these to be paused, though they never said so.
        repeat(scheduler, "joinshuffle_relief", _CHECK_SECONDS, self._check)

    def task_changed(self, key: Key, state: str) -> None:
        if state == "forgotten":
            self._ours.discard(key)
        elif state == "waiting" and stalled_tasks.is_ours(self._scheduler, key):
            self._ours.add(key)
        elif key in self._ours:
            hurry_news(self._scheduler, key)

    async def _check(self) -> None:
        scheduler, now = self._scheduler, time.monotonic()
        states = {address: worker["state"] for address, worker in workers_of(scheduler).items()}
        self._note_silence(states)
        stalled_tasks.place_stranded_tasks(scheduler, self._ours)
        paused = [address for address, state in states.items() if state == PAUSED]
        self._paused_since = {address: self._paused_since.get(address, now) for address in paused}
        blocked = [
            address
            for address, since in self._paused_since.items()
            if now - since > LONG_PAUSE_SECONDS and stalled_tasks.has_waiting_tasks(scheduler, address)
        ]
        while self._relieved:  # This comes a moment after the move, by when any last transfer has begun.
            stalled_tasks.close_connections(scheduler, self._relieved.pop())
        if (blocked or self._silent) and RUNNING in states.values():
            graphs = stalled_tasks.graphs_of(scheduler, self._ours)
            for address in self._silent:
                stalled_tasks.do_without(scheduler, address, graphs, partial(self._bench, address))
            for address in blocked:
                stalled_tasks.move_waiting_tasks(scheduler, address, graphs)

    def _bench(self, address: str) -> None:
        self._relieved.add(address)
        if stalled_tasks.set_paused(self._scheduler, address, True):
            self._benched.add(address)

    def _note_silence(self, states: dict[str, str]) -> None:
        silent = {address for address, state in states.items() if state == SILENT}
        returned, tolerance = (self._silent - silent) & states.keys(), Tolerance.of(self._scheduler)
        for address in returned & self._benched:
            stalled_tasks.set_paused(self._scheduler, address, False)
        self._silent, self._benched = silent, self._benched & silent
        # A task that holds Python's lock silences any worker that it is moved to, so each false alarm must cost more.
        if not self._depots.has_queries and stalled_tasks.is_idle(self._scheduler):
            tolerance.factor = 1
        elif returned:
            tolerance.factor *= 2
