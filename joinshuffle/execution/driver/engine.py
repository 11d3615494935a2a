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

from distributed import Client, KilledWorker

from joinshuffle.cluster.connection import ClusterLink, Survey, current_client, open_client
from joinshuffle.cluster.dask_internals.task_clients import client_of, running_worker
from joinshuffle.cluster.interruption import Cancelled, Interrupted
from joinshuffle.errors import Error, TableLostError, deep_recursion
from joinshuffle.execution.driver.checks import run_checks
from joinshuffle.execution.driver.collect import collect
from joinshuffle.execution.driver.held_tables import HeldTable
from joinshuffle.execution.driver.local_tables import LocalTables
from joinshuffle.execution.driver.run import Run
from joinshuffle.explain.explanation import Explanation
from joinshuffle.explain.profile import Profile
from joinshuffle.explain.progress import ProgressBar
from joinshuffle.explain.snapshot import snapshot
from joinshuffle.optimizer import optimize, without_hints
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.physical.distribute import distribute
from joinshuffle.optimizer.physical.sizing import Sizing
from joinshuffle.plan.metrics import RunMetrics
from joinshuffle.plan.nodes import Query, Scan
from joinshuffle.settings import Settings, from_dask_config
from joinshuffle.sql.catalog import Catalog

_Result = TypeVar("_Result")
_ATTEMPTS = 5
_NOTICE_SECONDS = 1.0  # A peer may see a worker die before the scheduler does.


class Engine:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.link = ClusterLink(client)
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
        unhinted = distribute(optimize(without_hints(query)), self._sizing(survey), Estimator())
        return replace(optimized, unhinted=unhinted)

    @deep_recursion()
    def run(
        self, query: Query, finish: Callable[[Run], _Result], checkpoint: Callable[[], None] | None = None
    ) -> tuple[_Result, Profile]:
        """Run the query, and return what `finish` gives and the profile.

        A caller that is itself a task passes a `checkpoint`, which raises `Cancelled` to stop the query.
        If a worker is lost and Dask cannot recompute what it held, the query starts again on those that are left.
        """
        run_checks(query, lambda check: self.run(check, lambda run: collect(run, check), checkpoint)[0])
        for _ in range(_ATTEMPTS):
            self.hold_tables(query)
            try:
                return self._attempt(query, finish, checkpoint)
            except Interrupted as interruption:
                cause = str(interruption)
        raise Error(f"The query was interrupted {_ATTEMPTS} times, the last time because {cause}")

    def _attempt(
        self, query: Query, finish: Callable[[Run], _Result], checkpoint: Callable[[], None] | None
    ) -> tuple[_Result, Profile]:
        progress = ProgressBar()
        survey = self._survey()
        lost_a_worker = self.link.watcher(survey)
        query, sizing = self._optimized(query, survey), self._sizing(survey, query.settings)

        def report(metrics: RunMetrics, state: str = "running", error: str = "") -> None:
            if checkpoint is None:
                progress.show(metrics, is_running=state == "running")
            elif state == "running":
                checkpoint()
            self.link.report(snapshot(metrics, state, error))

        with Run(self.client, self.local_tables, sizing, query, lost_a_worker, report) as run:
            try:
                result = finish(run)
            except (KeyboardInterrupt, Cancelled):
                report(run.metrics(), "cancelled")
                raise
            except Exception as problem:
                explained = _explained(problem, lost_a_worker)
                report(run.metrics(), "failed", str(explained))
                try:
                    raise explained from (None if isinstance(problem, Error | Interrupted) else problem)
                finally:
                    # Otherwise this frame and the exception would keep each other alive, and the query's tables too.
                    del explained
            report(metrics := run.metrics(), "finished")
            return result, Profile(metrics)

    def hold_tables(self, query: Query) -> None:
        """Compute those of the query's held tables that the cluster does not have."""
        for scan in query.plan.walk():
            if isinstance(scan, Scan) and isinstance(scan.source, HeldTable):
                self.own(scan.source).ensure()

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

    def _survey(self) -> Survey:
        if self._closed:
            raise Error("The session is closed.")
        return self.link.survey_with_workers()

    def _sizing(self, survey: Survey, of_statement: Mapping[str, Any] | None = None) -> Sizing:
        return Sizing(survey.cluster, self.settings(survey, of_statement))

    def close(self) -> None:
        self._closed = True
        self.catalog.clear()
        self.local_tables.clear()
        for table in self._held:
            table.release()


def shared_engine() -> Engine:
    """Return the engine for calls that have no session.

    In a task it runs on that task's cluster. Otherwise it runs on the current Dask client, or else on an embedded
    cluster that is never stopped.
    """
    with _starting:
        if worker := running_worker():
            return _engine_on(client_of(worker))
        return _engine_on(current_client() or _embedded_client())


@functools.cache
def _embedded_client() -> Client:
    return open_client(None, _started_for_good)


_starting = threading.Lock()  # Without it, each of several threads would start a cluster.
_started_for_good = contextlib.ExitStack()
_engine_on = functools.lru_cache(maxsize=16)(Engine)


def _explained(problem: Exception, lost_a_worker: Callable[[], bool]) -> Error | Interrupted:
    if isinstance(problem, Interrupted | TableLostError | CancelledError | KilledWorker):
        return Interrupted(str(problem))
    if not isinstance(problem, Error):
        time.sleep(_NOTICE_SECONDS)
    if lost_a_worker():
        return Interrupted(f"a worker left ({problem})")
    return problem if isinstance(problem, Error) else Error(f"The query failed: {type(problem).__name__}: {problem}")
