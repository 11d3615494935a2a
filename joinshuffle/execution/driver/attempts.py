"""Count the attempts at a query, and show how it is doing on the progress bar and the dashboard."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace

from joinshuffle.cluster.connection import ClusterLink
from joinshuffle.errors import Error
from joinshuffle.execution.driver.page_entries import PageEntry
from joinshuffle.explain.progress import ProgressBar
from joinshuffle.explain.underway import Underway
from joinshuffle.plan.metrics import RunMetrics

_FRUITLESS_ATTEMPTS = 5


class Attempts:
    def __init__(self, entry: PageEntry, link: ClusterLink, checkpoint: Callable[[], None] | None) -> None:
        """With a `checkpoint`, the query runs in a task. That is then called in place of drawing a bar."""
        self._entry, self._link, self._checkpoint = entry, link, checkpoint
        self._causes: list[str] = []
        self._bar = ProgressBar()
        self.progress = self._furthest = self._fruitless = 0  # Progress is the tasks that an attempt has finished.

    @contextlib.contextmanager
    def next(self) -> Iterator[str]:
        """Give the id of a new attempt."""
        attempt = uuid.uuid4().hex[:12]
        try:
            yield attempt
        except BaseException:
            self._link.tell("joinshuffle_release", dropped=[], ended=attempt)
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
        self._entry.report(f"starting again because {cause}")

    def report_waiting(self, trouble: str) -> None:
        """Say why the query cannot be planned yet."""
        self._entry.underway = replace(self._entry.underway, is_waiting=True)
        self._show(0, 0, trouble)

    def record(self, metrics: RunMetrics, underway: Underway) -> RunMetrics:
        """Keep a run's measurements as the query's latest, and return them with the causes of the earlier attempts."""
        metrics = replace(metrics, recovery=replace(metrics.recovery, restarts=tuple(self._causes)))
        self._entry.run, self._entry.underway = metrics, underway
        return metrics

    def report(self, metrics: RunMetrics, underway: Underway) -> None:
        """Show the progress of a run that goes on."""
        self.record(metrics, underway)
        done, tasks = sum(one.done for one in metrics.stages), sum(one.tasks for one in metrics.stages)
        self._show(done, tasks, metrics.recovery.trouble)

    def _show(self, done: int, tasks: int, trouble: str) -> None:
        self._entry.report(trouble)
        if self._checkpoint:
            self._checkpoint()
        else:
            self._bar.show(self._entry.seconds, done, tasks, trouble)
