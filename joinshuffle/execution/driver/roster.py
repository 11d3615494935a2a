"""Follow a cluster's workers while a query runs."""

from __future__ import annotations

import time
from collections.abc import Sequence

from dask.typing import Key

from joinshuffle.cluster.connection import ClusterLink
from joinshuffle.cluster.survey import Patience, Survey
from joinshuffle.settings import AUTO

SURVEY_SECONDS = 0.5
LONG_QUERY_SECONDS = 120


class Roster:
    def __init__(self, link: ClusterLink, survey: Survey, fallback: bool | str) -> None:
        self.link, self.survey, self._fallback = link, survey, fallback
        self.cluster = survey.cluster  # as it last was while it had a usable worker
        self.losses = 0  # of workers, during this query
        self._start = self._surveyed = time.monotonic()
        self._patience = Patience(had_workers=True)

    @property
    def wants_copies(self) -> bool:
        if self._fallback != AUTO:
            return bool(self._fallback)
        return self.link.has_lost_a_worker or time.monotonic() - self._start > LONG_QUERY_SECONDS

    def is_due(self) -> bool:
        return time.monotonic() - self._surveyed > SURVEY_SECONDS

    def refresh(self, running: Sequence[Key]) -> Survey:
        """Survey the workers again, and return the survey before. It raises if none has been usable for too long."""
        before, self.survey = self.survey, self.link.survey()
        self._surveyed = time.monotonic()
        if not self.survey.usable and self.link.ask("joinshuffle_executing", keys=list(running)):
            self._patience.renew()
        self._patience.check(self.survey)
        if self.survey.usable:
            self.cluster = self.survey.cluster
        self.losses += len(before.answering - self.survey.answering)
        return before
