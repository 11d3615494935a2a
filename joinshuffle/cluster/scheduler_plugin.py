"""The scheduler plugin answers clients, keeps the ALTER SYSTEM settings and serves the Joins page."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin, Worker

from joinshuffle.cluster import recovery
from joinshuffle.cluster.dask_internals.dashboard_server import dashboard_prefix, has_page
from joinshuffle.cluster.dask_internals.scheduler_calls import add_handlers, call_from_task
from joinshuffle.cluster.dask_internals.scheduler_state import attach_once, live_workers
from joinshuffle.dashboard.history import History

_MOST_KEPT_BYTES = 16 << 20
_PAGE = "joins"


def first_value(worker: Worker, name: str, value: bytes) -> bytes:
    """Offer a value from a task, and return the first that any task has offered under this name."""
    first: bytes = call_from_task(worker, "joinshuffle_first_value", name=name, value=value)
    return first


class JoinshufflePlugin(SchedulerPlugin):
    name = "joinshuffle"
    idempotent = True

    def __init__(self) -> None:
        self._settings: dict[str, Any] = {}
        self._first_values: dict[str, bytes] = {}  # the least recently used first

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self._scheduler = scheduler
        # The scheduler keeps the history, because the page outlives a plugin that is unregistered.
        self._history = attach_once(scheduler, "joinshuffle_history", History())
        add_handlers(
            scheduler,
            joinshuffle_survey=self.survey,
            joinshuffle_alter=self.alter,
            joinshuffle_report=self.report,
            joinshuffle_first_value=self.first_value,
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

    def remove_worker(self, scheduler: Scheduler, worker: str, *, stimulus_id: str, **kwargs: Any) -> None:
        recovery.discard_stale_results(scheduler, stimulus_id)

    def cut_lineage(self, keys: Sequence[Key]) -> bool:
        return recovery.cut_lineage(self._scheduler, keys)

    def first_value(self, name: str, value: bytes) -> bytes:
        """Return the first value that was given under this name."""
        first = self._first_values[name] = self._first_values.pop(name, value)
        while sum(map(len, self._first_values.values())) > _MOST_KEPT_BYTES:
            del self._first_values[next(iter(self._first_values))]
        return first

    def report(self, snapshot: str) -> None:
        self._history.record(snapshot)

    def alter(self, changes: dict[str, Any]) -> None:
        """Change settings for all sessions. A value of None resets its setting."""
        self._settings = {name: value for name, value in (self._settings | changes).items() if value is not None}
