"""The scheduler plugin answers clients, keeps results and the ALTER SYSTEM settings, and serves the Joins page."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin

from joinshuffle.cluster import recovery
from joinshuffle.cluster.dask_internals.dashboard_server import dashboard_prefix, has_page
from joinshuffle.cluster.dask_internals.scheduler_calls import add_handlers
from joinshuffle.cluster.dask_internals.scheduler_state import attach_once, live_workers
from joinshuffle.cluster.kept_results import LEASE_ENDED, KeptResults
from joinshuffle.dashboard.history import History

_PAGE = "joins"


class JoinshufflePlugin(SchedulerPlugin):
    name = "joinshuffle"
    idempotent = True

    def __init__(self) -> None:
        self._settings: dict[str, Any] = {}

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self._scheduler = scheduler
        # The scheduler keeps the history, because the page outlives a plugin that is unregistered.
        self._history = attach_once(scheduler, "joinshuffle_history", History())
        self._results = attach_once(scheduler, "joinshuffle_results", KeptResults(scheduler))
        add_handlers(
            scheduler,
            joinshuffle_survey=self.survey,
            joinshuffle_alter=self.alter,
            joinshuffle_report=self.report,
            joinshuffle_keep_result=self._results.keep,
            joinshuffle_has_result=self._results.has,
            joinshuffle_cut_lineage=self.cut_lineage,
            joinshuffle_dashboard_prefix=lambda: dashboard_prefix(scheduler),
        )
        prefix = dashboard_prefix(scheduler)
        if prefix is not None and not has_page(scheduler, _PAGE):
            # These import Bokeh, for which the clients and workers that import this module have no use.
            from joinshuffle.cluster.dask_internals.dashboard_pages import add_page
            from joinshuffle.dashboard.document import fill_document

            add_page(scheduler, prefix, _PAGE, partial(fill_document, self._history))

    def survey(self) -> dict[str, Any]:
        return {"workers": live_workers(self._scheduler), "settings": dict(self._settings)}

    def transition(self, key: Key, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        self._results.task_changed(key, finish)

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        self._results.worker_left(worker)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self._results.client_left(client)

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
