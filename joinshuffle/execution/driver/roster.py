"""Follow a cluster's workers while a query runs."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dask.typing import Key

from joinshuffle.cluster.connection import ClusterLink
from joinshuffle.cluster.dask_internals.membership import PAUSED, SILENT
from joinshuffle.cluster.survey import Patience, Survey
from joinshuffle.settings import AUTO

SURVEY_SECONDS = 0.5
LONG_PAUSE_SECONDS = 2.0  # Most pauses end sooner, once the worker has spilled.
LONG_QUERY_SECONDS = 120


class Change(NamedTuple):
    has_lost_workers: bool = False  # Some have left, or have fallen silent.
    must_move_tasks: bool = False  # Tasks may be waiting for a worker that will not run them, while another would.


class Roster:
    def __init__(self, link: ClusterLink, survey: Survey, fallback: bool | str) -> None:
        self.link, self.survey, self._fallback = link, survey, fallback
        self.cluster = survey.cluster  # as it last was while it had a usable worker
        self.losses = 0  # of workers, during this query
        self._start = self._surveyed = time.monotonic()
        self._patience = Patience(had_workers=True)
        self._paused_since = dict.fromkeys(survey.in_state(PAUSED), 0.0)
        self._avoided = self._to_avoid()

    @property
    def wants_copies(self) -> bool:
        if self._fallback != AUTO:
            return bool(self._fallback)
        return self.link.has_lost_a_worker or time.monotonic() - self._start > LONG_QUERY_SECONDS

    @property
    def allowed(self) -> Sequence[str] | None:
        """Return the only workers that may be given tasks, or None for any. Dask does not notice a silent worker."""
        return self.survey.usable if self.survey.in_state(SILENT) and self.survey.usable else None

    def is_due(self) -> bool:
        return time.monotonic() - self._surveyed > SURVEY_SECONDS

    def refresh(self, running: Callable[[], Sequence[Key]]) -> Change:
        """Survey the workers again. It raises if the query has waited too long with none that is usable."""
        before, self.survey = self.survey, self.link.survey()
        now = self._surveyed = time.monotonic()
        if not self.survey.usable and self.executing(running()):
            self._patience.renew()
        self._patience.check(self.survey)
        if self.survey.usable:
            self.cluster = self.survey.cluster
        gone = before.answering - self.survey.answering
        self.losses += len(gone)
        self._paused_since = {address: self._paused_since.get(address, now) for address in self.survey.in_state(PAUSED)}
        if not self.survey.usable:
            return Change(bool(gone))
        avoided, self._avoided = self._avoided, self._to_avoid()
        # Tasks that may run only on certain workers must move if any of those has gone.
        must_move = not self._avoided[0] <= avoided[0] or not avoided[1] <= set(self.survey.usable)
        return Change(bool(gone), must_move or not (before.usable or not self._avoided[0]))

    def _to_avoid(self) -> tuple[set[str], set[str]]:
        """Return the workers that hold up tasks, and those to which tasks are therefore confined."""
        paused = (at for at, since in self._paused_since.items() if time.monotonic() - since > LONG_PAUSE_SECONDS)
        return {*paused, *self.survey.in_state(SILENT)}, set(self.allowed or ())

    def executing(self, keys: Sequence[Key]) -> set[Key]:
        return set(self.link.ask("joinshuffle_executing", keys=list(keys)))
