"""Count the attempts at a query, and show how it is doing on the progress bar and the dashboard."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace

from joinshuffle.cluster.connection import ClusterLink
from joinshuffle.errors import Error
from joinshuffle.explain.progress import ProgressBar
from joinshuffle.explain.snapshot import snapshot, waiting_snapshot
from joinshuffle.plan.metrics import RunMetrics
from joinshuffle.plan.nodes import Query

_FRUITLESS_ATTEMPTS = 5


class Attempts:
    def __init__(self, query: Query, link: ClusterLink, checkpoint: Callable[[], None] | None) -> None:
        """With a `checkpoint`, the query runs in a task. That is then called in place of drawing a bar."""
        self._text, self._link, self._checkpoint = query.text, link, checkpoint
        self._causes: list[str] = []
        self._id, self._start, self._bar = "", time.perf_counter(), ProgressBar()
        self._is_waiting = False
        self.progress = self._furthest = self._fruitless = 0  # Progress is the tasks that an attempt has finished.

    @contextlib.contextmanager
    def next(self) -> Iterator[str]:
        """Give the id of a new attempt."""
        self._id = uuid.uuid4().hex[:12]
        try:
            yield self._id
        except BaseException as problem:
            self._link.tell("joinshuffle_release", dropped=[], ended=self._id)
            if self._is_waiting:
                with contextlib.suppress(Error):
                    state = "failed" if isinstance(problem, Error) else "cancelled"
                    self._link.report(waiting_snapshot(self._id, self._text, self._seconds, state, error=str(problem)))
            raise
        finally:
            self._bar.close()

    def note(self, cause: str) -> None:
        """Record why an attempt was given up, and raise if several in a row have got no further than the others."""
        self._causes.append(cause)
        self._fruitless = 1 if self.progress > self._furthest else self._fruitless + 1
        self._furthest = max(self._furthest, self.progress)
        if self._fruitless >= _FRUITLESS_ATTEMPTS:
            raise Error(f"The query made no progress in {self._fruitless} attempts, the last because {cause}.")

    @property
    def _seconds(self) -> float:
        return time.perf_counter() - self._start

    def report_waiting(self, trouble: str) -> None:
        """Say why the query cannot be planned yet."""
        self._is_waiting = True
        self._show(self._seconds, 0, 0, trouble)
        self._link.report(waiting_snapshot(self._id, self._text, self._seconds, "running", trouble))

    def report(self, metrics: RunMetrics, state: str = "running", error: str = "") -> RunMetrics:
        """Publish a run's measurements, and return them with the causes of the earlier attempts."""
        self._is_waiting = False
        metrics = replace(metrics, recovery=replace(metrics.recovery, restarts=tuple(self._causes)))
        if state == "running":
            done, tasks = sum(one.done for one in metrics.stages), sum(one.tasks for one in metrics.stages)
            self._show(self._seconds, done, tasks, metrics.recovery.trouble)
        self._link.report(snapshot(metrics, state, error))
        return metrics

    def _show(self, seconds: float, done: int, tasks: int, trouble: str) -> None:
        if self._checkpoint:
            self._checkpoint()
        else:
            self._bar.show(seconds, done, tasks, trouble)
