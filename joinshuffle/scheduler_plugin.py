"""joinshuffle's presence on the scheduler: it answers clients' questions, and keeps the ALTER SYSTEM settings."""

import json
from typing import Any

from distributed import Scheduler, SchedulerPlugin, Status

_HISTORY = 50


class JoinshufflePlugin(SchedulerPlugin):
    name = "joinshuffle"
    idempotent = True

    def __init__(self) -> None:
        self._settings: dict[str, Any] = {}
        self.queries: dict[str, dict[str, Any]] = {}

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self._scheduler = scheduler
        scheduler.handlers.update(
            joinshuffle_survey=self.survey, joinshuffle_alter=self.alter, joinshuffle_report=self.report
        )

    def survey(self) -> dict[str, Any]:
        workers = {
            address: {"identity": worker.server_id, "threads": worker.nthreads, "memory": worker.memory_limit}
            for address, worker in self._scheduler.workers.items()
            if worker.status in (Status.running, Status.paused)
        }
        return {"workers": workers, "settings": dict(self._settings)}

    def report(self, snapshot: str) -> None:
        query = json.loads(snapshot)
        self.queries[query["id"]] = query
        for old in list(self.queries)[:-_HISTORY]:
            del self.queries[old]

    def alter(self, changes: dict[str, Any]) -> None:
        """None resets."""
        self._settings = {name: value for name, value in (self._settings | changes).items() if value is not None}
