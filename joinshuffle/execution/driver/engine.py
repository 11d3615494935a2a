"""The engine holds a session's state, and takes a bound query to its rows. Frames and sessions both call it."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa
from distributed import Client

from joinshuffle.cluster.connection import ClusterLink, current_client, open_client
from joinshuffle.cluster.dask_internals.cluster_identity import address_of, is_foreign
from joinshuffle.cluster.dask_internals.scheduler_calls import is_running
from joinshuffle.cluster.dask_internals.task_clients import client_of, running_worker
from joinshuffle.cluster.interruption import Cancelled, Interrupted
from joinshuffle.cluster.survey import Survey
from joinshuffle.errors import Error, TableLostError, deep_recursion
from joinshuffle.execution.driver.attempts import Attempts
from joinshuffle.execution.driver.checks import run_checks
from joinshuffle.execution.driver.collect import collect
from joinshuffle.execution.driver.held_tables import HeldTable
from joinshuffle.execution.driver.local_tables import LocalTables
from joinshuffle.execution.driver.page_entries import HistoryLink, PageEntry, title_of
from joinshuffle.execution.driver.roster import Roster
from joinshuffle.execution.driver.run import Run
from joinshuffle.execution.exchange.depot import open_depot
from joinshuffle.explain.explanation import Explanation
from joinshuffle.explain.profile import Profile
from joinshuffle.explain.underway import Underway
from joinshuffle.optimizer import optimize, without_hints
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.physical.distribute import distribute
from joinshuffle.optimizer.physical.sizing import Sizing
from joinshuffle.plan.nodes import Query, Scan
from joinshuffle.settings import Settings, from_dask_config
from joinshuffle.sql.catalog import Catalog
from joinshuffle.sql.hints.view_hints import JOIN_SETTINGS

_Result = TypeVar("_Result")
_NOTICE_SECONDS = 1.0  # A peer may see a worker die before the scheduler does.


class Engine:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.link = ClusterLink(client, open_depot)
        self.history = HistoryLink(client)
        self.catalog = Catalog()
        self.session_settings: dict[str, Any] = {}
        self.local_tables = LocalTables(client)
        self._held: weakref.WeakSet[HeldTable] = weakref.WeakSet()
        self._closed = False

    def settings(self, survey: Survey | None = None, of_statement: Mapping[str, Any] | None = None) -> Settings:
        of_system = (survey or self.link.survey()).settings
        return Settings(from_dask_config(), of_system, self.session_settings, of_statement or {})

    @deep_recursion()
    def explain(self, query: Query) -> Explanation:
        survey = self._survey()
        return Explanation(
            distribute(self._optimized(query, survey), self._sizing(survey, query.settings), Estimator())
        )

    def _optimized(self, query: Query, survey: Survey) -> Query:
        """Optimize the query. If it uses a hint, attach the plan without hints for comparison."""
        optimized = optimize(query)
        if not optimized.hint_log.used:
            return optimized
        limits = {name: value for name, value in query.settings.items() if name not in JOIN_SETTINGS}
        unhinted = distribute(optimize(without_hints(query)), self._sizing(survey, limits), Estimator())
        return replace(optimized, unhinted=unhinted)

    @deep_recursion()
    def run(
        self, query: Query, finish: Callable[[Run], _Result], checkpoint: Callable[[], None] | None = None
    ) -> tuple[_Result, Profile]:
        """Run the query, and return what `finish` gives and the profile.

        A caller that is itself a task passes a `checkpoint`, which raises `Cancelled` to stop the query.
        If what a worker took with it cannot be made again by itself, the query starts again, while that gets further.
        """
        return self._run(query, finish, checkpoint, self.history.entry(title_of(query)))

    def _run(
        self, query: Query, finish: Callable[[Run], _Result], checkpoint: Callable[[], None] | None, entry: PageEntry
    ) -> tuple[_Result, Profile]:
        def rows_of(check: Query) -> pa.Table:
            own = self.history.entry(f"A check of the keys of: {title_of(query)}")
            return self._run(check, lambda run: collect(run, check), checkpoint, own)[0]

        with entry:
            run_checks(query, rows_of)
            attempts = Attempts(entry, self.link, checkpoint)
            while True:
                self.hold_tables(query)
                try:
                    return self._attempt(query, finish, attempts)
                except Interrupted as interruption:
                    attempts.note(str(interruption))

    def _attempt(self, query: Query, finish: Callable[[Run], _Result], attempts: Attempts) -> tuple[_Result, Profile]:
        with attempts.next() as query_id:
            survey = self._survey(query_id, attempts.report_waiting)
            query, settings = self._optimized(query, survey), self.settings(survey, query.settings)
            roster = Roster(self.link, survey, settings["exec.fallback"])
            with Run(query_id, self.client, self.local_tables, roster, settings, query, attempts.report) as run:
                try:
                    result = finish(run)
                except (KeyboardInterrupt, Cancelled):
                    attempts.record(run.metrics(), run.underway())
                    raise
                except Exception as problem:
                    attempts.progress = run.runner.first_finishes
                    attempts.record(run.metrics(), run.underway())
                    explained = self._explained(problem, roster)
                    try:
                        raise explained from (None if isinstance(problem, Error | Interrupted) else problem)
                    finally:
                        # Otherwise this frame and the exception would keep each other alive, and the query's tables.
                        del explained
                return result, Profile(attempts.record(run.metrics(), Underway()))

    def _explained(self, problem: Exception, roster: Roster) -> Error | Interrupted:
        if isinstance(problem, Interrupted | TableLostError | CancelledError):
            return Interrupted(str(problem))
        if isinstance(problem, Error):
            return problem
        self.link.check_new_workers(self.link.survey())
        time.sleep(_NOTICE_SECONDS)
        if roster.losses or not roster.survey.answering <= self.link.survey().answering:
            return Interrupted(f"a worker left ({problem})")
        return Error(f"The query failed: {type(problem).__name__}: {problem}")

    def hold_tables(self, query: Query) -> None:
        """Compute those of the query's held tables that the cluster does not have."""
        for scan in query.plan.walk():
            if isinstance(scan, Scan) and isinstance(scan.source, HeldTable):
                futures = self.own(scan.source).ensure().futures
                if futures and is_foreign(futures[0], self.client):
                    raise Error(
                        "The query reads a table that is persisted or bucketed on another Dask cluster, at "
                        f"{address_of(futures[0].client)}. Register that Frame's to_dask() in this session instead."
                    )

    def own(self, table: HeldTable) -> HeldTable:
        """Return the table, after noting that closing the session must release it."""
        self._held.add(table)
        return table

    def placement_partitions(self, of_statement: Mapping[str, Any] | None = None) -> int:
        """Return the number of partitions that HASHAMP and `Frame.distribution` assume."""
        sizing = self.sizing(of_statement)
        return sizing.fixed_partitions or sizing.cluster.threads

    def sizing(self, of_statement: Mapping[str, Any] | None = None) -> Sizing:
        return self._sizing(self._survey(), of_statement)

    def _survey(self, query_id: str | None = None, waiting: Callable[[str], None] = lambda trouble: None) -> Survey:
        if self._closed:
            raise Error("The session is closed.")
        return self.link.survey_with_workers(query_id, waiting)

    def _sizing(self, survey: Survey, of_statement: Mapping[str, Any] | None = None) -> Sizing:
        return Sizing(survey.cluster, self.settings(survey, of_statement))

    @property
    def is_open(self) -> bool:
        return not self._closed and is_running(self.client)

    def close(self) -> None:
        self._closed = True
        self.history.flush()
        self.catalog.clear()
        self.local_tables.clear()
        for table in self._held:
            table.release()


def shared_engine(client: Client | None = None) -> Engine:
    """Return the engine for calls that have no session.

    Without a `client`, in a task it runs on that task's cluster. Otherwise it runs on the current Dask client, or else
    on the embedded cluster, which then runs until the process ends, since a lazy DataFrame may need it at any time.
    """
    with _starting:
        if client is None and (worker := running_worker()):
            return _engine_on(client_of(worker))
        return _engine_on(client or current_client() or _embedded_client())


def _embedded_client() -> Client:
    """Return a client that is never closed. It is replaced if the user shuts the cluster down through a session's."""
    global _lasting_client
    if _lasting_client is None or not is_running(_lasting_client):
        _lasting_client = open_client(None, _started_for_good)
    return _lasting_client


_starting = threading.Lock()  # Without it, each of several threads would start a cluster.
_lasting_client: Client | None = None
_started_for_good = contextlib.ExitStack()
_engine_on = functools.lru_cache(maxsize=16)(Engine)
