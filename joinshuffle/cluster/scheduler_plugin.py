"""The scheduler plugin answers clients, keeps results and the ALTER SYSTEM settings, and serves the Joins page."""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin

from joinshuffle.cluster import recovery
from joinshuffle.cluster.dask_internals.dashboard_server import dashboard_prefix, has_page
from joinshuffle.cluster.dask_internals.membership import before_retirement, executing, on_adapting, workers_of
from joinshuffle.cluster.dask_internals.scheduler_calls import add_handlers
from joinshuffle.cluster.dask_internals.scheduler_state import attach_once
from joinshuffle.cluster.depots import Depots
from joinshuffle.cluster.kept_results import LEASE_ENDED, KeptResults
from joinshuffle.cluster.relief import Relief
from joinshuffle.dashboard.history import History

_PAGE = "joins"
_ADAPTING_SECONDS = 60  # A cluster is adaptive if its manager has asked for a target this recently.


class _Turnover:
    """Has workers hand over their rows when they retire, and counts those that leave in any other way."""

    def __init__(self, scheduler: Scheduler, depots: Depots) -> None:
        self.deaths = 0
        self._depots, self._retiring, self._adapted = depots, set[str](), -math.inf
        before_retirement(scheduler, self._retire)
        on_adapting(scheduler, self._note_adapting)

    async def _retire(self, address: str) -> None:
        self._retiring.add(address)
        await self._depots.hand_over(address)

    def worker_left(self, address: str) -> None:
        self.deaths += address not in self._retiring
        self._retiring.discard(address)

    def _note_adapting(self) -> None:
        self._adapted = time.monotonic()

    @property
    def is_adaptive(self) -> bool:
        return time.monotonic() - self._adapted < _ADAPTING_SECONDS


class JoinshufflePlugin(SchedulerPlugin):
    name = "joinshuffle"
    idempotent = True

    def __init__(self, depot_opener: bytes) -> None:
        self._settings: dict[str, Any] = {}
        self._depot_opener = depot_opener

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self._scheduler = scheduler
        # The scheduler keeps the history, because the page outlives a plugin that is unregistered.
        self._history = attach_once(scheduler, "joinshuffle_history", History)
        depots = self._depots = attach_once(
            scheduler, "joinshuffle_depots", partial(Depots, scheduler, self._depot_opener)
        )
        self._results = attach_once(scheduler, "joinshuffle_results", partial(KeptResults, scheduler, depots))
        self._turnover = attach_once(scheduler, "joinshuffle_turnover", partial(_Turnover, scheduler, depots))
        self._relief = attach_once(scheduler, "joinshuffle_relief", partial(Relief, scheduler, depots))
        add_handlers(
            scheduler,
            joinshuffle_survey=self.survey,
            joinshuffle_executing=lambda keys: executing(scheduler, keys),
            joinshuffle_alter=self.alter,
            joinshuffle_report=self.report,
            joinshuffle_keep_result=self._results.keep,
            joinshuffle_has_result=self._results.has,
            joinshuffle_cut_lineage=self.cut_lineage,
            joinshuffle_dashboard_prefix=lambda: dashboard_prefix(scheduler),
            joinshuffle_enlist=depots.enlist,
            joinshuffle_answers=depots.answers,
            joinshuffle_whereabouts=depots.whereabouts,
            joinshuffle_copy=depots.copy,
            joinshuffle_back_up=depots.back_up,
            joinshuffle_release=depots.release,
            joinshuffle_unwanted=depots.unwanted,
        )
        prefix = dashboard_prefix(scheduler)
        if prefix is not None and not has_page(scheduler, _PAGE):
            # These import Bokeh, for which the clients and workers that import this module have no use.
            from joinshuffle.cluster.dask_internals.dashboard_pages import add_page
            from joinshuffle.dashboard.document import fill_document

            add_page(scheduler, prefix, _PAGE, partial(fill_document, self._history))

    def survey(self, query: str | None = None, owner: str = "") -> dict[str, Any]:
        """Describe the cluster. A query's first survey also tells the scheduler to have the query's rows kept."""
        if query:
            self._depots.begin(query, owner)
        facts = {"deaths": self._turnover.deaths, "is_adaptive": self._turnover.is_adaptive}
        return {"workers": workers_of(self._scheduler), "settings": dict(self._settings), **facts}

    def transition(self, key: Key, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        self._results.task_changed(key, finish)
        self._relief.task_changed(key, finish)

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        self._results.worker_left()
        self._depots.worker_left(worker)
        self._turnover.worker_left(worker)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self._results.client_left(client)
        self._depots.client_left(client)
        self._history.client_left(client)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == LEASE_ENDED:
            self._results.release(msg)

    def cut_lineage(self, keys: Sequence[Key]) -> bool:
        return recovery.cut_lineage(self._scheduler, keys)

    def report(self, snapshot: str) -> None:
        self._history.record(snapshot)

    def alter(self, changes: dict[str, Any]) -> None:
        """Change settings for all sessions. A value of None resets its setting."""
        self._settings = {name: value for name, value in (self._settings | changes).items() if value is not None}
