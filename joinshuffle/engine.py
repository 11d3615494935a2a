"""A session's state, and the steps from a bound query to its rows. Frames and sessions both call this."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from distributed import Client

from joinshuffle.catalog import Catalog
from joinshuffle.clusters import survey
from joinshuffle.errors import Error
from joinshuffle.execution.local_tables import LocalTables
from joinshuffle.execution.run import Run
from joinshuffle.explain.explanation import Explanation
from joinshuffle.explain.profile import Profile
from joinshuffle.optimizer import optimize
from joinshuffle.optimizer.distribute import distribute
from joinshuffle.optimizer.estimator import Estimator
from joinshuffle.optimizer.sizing import Sizing
from joinshuffle.plan.nodes import Query
from joinshuffle.settings import Settings

_Result = TypeVar("_Result")


class Engine:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.catalog = Catalog()
        self.session_settings: dict[str, Any] = {}
        self._local_tables = LocalTables(client)
        self._closed = False

    def settings(self) -> Settings:
        return Settings(self.session_settings)

    def explain(self, query: Query) -> Explanation:
        return Explanation(distribute(optimize(query), self._sizing(), Estimator()))

    def run(self, query: Query, finish: Callable[[Run], _Result]) -> tuple[_Result, Profile]:
        with Run(self.client, self._local_tables, self._sizing(), optimize(query)) as run:
            return finish(run), Profile(run.metrics())

    def _sizing(self) -> Sizing:
        if self._closed:
            raise Error("The session is closed.")
        return Sizing(survey(self.client), self.settings())

    def close(self) -> None:
        self._closed = True
        self.catalog.clear()
        self._local_tables.clear()
