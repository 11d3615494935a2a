"""joinshuffle on the scheduler: it answers clients, keeps the ALTER SYSTEM settings and serves the Joins page."""

from collections.abc import Sequence
from typing import Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin, Status

from joinshuffle.cluster import recovery
from joinshuffle.dashboard.history import History

_MOST_KEPT_BYTES = 16 << 20


class JoinshufflePlugin(SchedulerPlugin):
    name = "joinshuffle"
    idempotent = True

    def __init__(self) -> None:
        self._settings: dict[str, Any] = {}
        self._first_values: dict[str, bytes] = {}  # the least recently used first

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self._scheduler = scheduler
        # On the scheduler, because the page outlives a plugin that is unregistered.
        self._history: History = scheduler.extensions.setdefault("joinshuffle_history", History())
        scheduler.handlers.update(
            joinshuffle_survey=self.survey,
            joinshuffle_alter=self.alter,
            joinshuffle_report=self.report,
            joinshuffle_first_value=self.first_value,
            joinshuffle_cut_lineage=self.cut_lineage,
            joinshuffle_dashboard_prefix=self.dashboard_prefix,
        )
        prefix = self.dashboard_prefix()
        if prefix is not None and not any("/joins" in app.app_paths for app in self._bokeh_applications()):
            # Not at the top: clients and workers import this module too, and have no use for Bokeh.
            from joinshuffle.dashboard.routes import add_page

            add_page(scheduler, prefix, self._history)

    def dashboard_prefix(self) -> str | None:
        """None if the scheduler has no dashboard."""
        return next((app.prefix for app in self._bokeh_applications()), None)

    def _bokeh_applications(self) -> list[Any]:
        return [app for app in self._scheduler.http_application.applications if hasattr(app, "app_paths")]

    def survey(self) -> dict[str, Any]:
        workers = {
            address: {"identity": worker.server_id, "threads": worker.nthreads, "memory": worker.memory_limit}
            for address, worker in self._scheduler.workers.items()
            if worker.status in (Status.running, Status.paused)
        }
        return {"workers": workers, "settings": dict(self._settings)}

    def remove_worker(self, scheduler: Scheduler, worker: str, *, stimulus_id: str, **kwargs: Any) -> None:
        recovery.discard_stale_results(scheduler, stimulus_id)

    def cut_lineage(self, keys: Sequence[Key]) -> bool:
        return recovery.cut_lineage(self._scheduler, keys)

    def first_value(self, name: str, value: bytes) -> bytes:
        """The first that was given under this name."""
        first = self._first_values[name] = self._first_values.pop(name, value)
        while sum(map(len, self._first_values.values())) > _MOST_KEPT_BYTES:
            del self._first_values[next(iter(self._first_values))]
        return first

    def report(self, snapshot: str) -> None:
        self._history.record(snapshot)

    def alter(self, changes: dict[str, Any]) -> None:
        """None resets."""
        self._settings = {name: value for name, value in (self._settings | changes).items() if value is not None}
