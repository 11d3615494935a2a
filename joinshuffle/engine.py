"""A session's state, and the steps from a bound query to its rows. Frames and sessions both call this."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from distributed import Client, KilledWorker

from joinshuffle.catalog import Catalog
from joinshuffle.clusters import ClusterLink, Survey
from joinshuffle.errors import Error, deep_recursion
from joinshuffle.execution.local_tables import LocalTables
from joinshuffle.execution.run import Run
from joinshuffle.execution.shuffle import Interrupted
from joinshuffle.explain.explanation import Explanation
from joinshuffle.explain.profile import Profile
from joinshuffle.optimizer import optimize
from joinshuffle.optimizer.distribute import distribute
from joinshuffle.optimizer.estimator import Estimator
from joinshuffle.optimizer.sizing import Sizing
from joinshuffle.plan.nodes import Query
from joinshuffle.settings import Settings, from_dask_config

_Result = TypeVar("_Result")
_ATTEMPTS = 5
_NOTICE_SECONDS = 1.0  # a peer may see a worker die before the scheduler does


class Engine:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.link = ClusterLink(client)
        self.catalog = Catalog()
        self.session_settings: dict[str, Any] = {}
        self._local_tables = LocalTables(client)
        self._closed = False

    def settings(self, survey: Survey | None = None) -> Settings:
        return Settings(from_dask_config(), (survey or self.link.survey()).settings, self.session_settings)

    @deep_recursion()
    def explain(self, query: Query) -> Explanation:
        return Explanation(distribute(optimize(query), self._sizing(self._survey()), Estimator()))

    @deep_recursion()
    def run(self, query: Query, finish: Callable[[Run], _Result]) -> tuple[_Result, Profile]:
        """If a worker is lost and Dask cannot recompute what it held, the query starts again on those that are left."""
        optimized = optimize(query)
        for _ in range(_ATTEMPTS):
            survey = self._survey()
            lost_a_worker = self.link.watcher(survey)
            with Run(self.client, self._local_tables, self._sizing(survey), optimized, lost_a_worker) as run:
                try:
                    return finish(run), Profile(run.metrics())
                except Exception as problem:
                    is_fault = isinstance(problem, Interrupted | CancelledError | KilledWorker)
                    if not is_fault and not isinstance(problem, Error):
                        time.sleep(_NOTICE_SECONDS)
                    if isinstance(problem, Error) and not lost_a_worker():
                        raise
                    if not is_fault and not lost_a_worker():
                        raise Error(f"The query failed: {type(problem).__name__}: {problem}") from problem
                    cause = str(problem)
        raise Error(f"The query was interrupted {_ATTEMPTS} times, the last time because {cause}")

    def _survey(self) -> Survey:
        if self._closed:
            raise Error("The session is closed.")
        return self.link.survey_with_workers()

    def _sizing(self, survey: Survey) -> Sizing:
        return Sizing(survey.cluster, self.settings(survey))

    def close(self) -> None:
        self._closed = True
        self.catalog.clear()
        self._local_tables.clear()
