"""Find or start a Dask cluster, and see what it has."""

import atexit
import contextlib
import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distributed import Client, LocalCluster, get_client

from joinshuffle.cluster.dask_internals.log_records import CLUSTER_LOG, is_failed_heartbeat, is_stray_timeout
from joinshuffle.cluster.dask_internals.scheduler_calls import call_from_client, check_running
from joinshuffle.cluster.dask_internals.system_limits import CPU_COUNT
from joinshuffle.cluster.installation import check_scheduler, check_workers
from joinshuffle.cluster.scheduler_plugin import JoinshufflePlugin
from joinshuffle.cluster.worker_memory import worker_limit
from joinshuffle.errors import Error
from joinshuffle.plan.resources import Cluster

_FIRST_WORKER_SECONDS = 10
_RESTART_SECONDS = 30  # a cluster that had workers is probably restarting them


def current_client() -> Client | None:
    try:
        return get_client()
    except ValueError:
        return None


def open_client(cluster: Any, started: contextlib.ExitStack) -> Client:
    """Return a client of the cluster. Whatever this starts is closed with `started`."""
    if isinstance(cluster, Client):
        return cluster
    if cluster is None:
        if current := current_client():
            return current
        _log_only_errors(started)
        cluster = started.enter_context(_embedded_cluster())
    try:
        client: Client = started.enter_context(Client(cluster, set_as_default=False))
    except (OSError, TypeError, ValueError) as problem:
        raise Error(f"Cannot connect to the Dask cluster {cluster!r}: {problem}") from None
    # At exit Dask would stop the workers first, and log the loss of every table that the client still holds.
    atexit.register(client.close)
    started.callback(atexit.unregister, client.close)
    return client


def _log_only_errors(until_closed: contextlib.ExitStack) -> None:
    """Hide Dask's warnings. Its own `silence_logs` restores the wrong level if two clusters close out of order."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR and not is_failed_heartbeat(record)

    for handler in CLUSTER_LOG.handlers:
        handler.addFilter(is_error)
        until_closed.callback(handler.removeFilter, is_error)
    logging.getLogger("asyncio").addFilter(_is_no_stray_timeout)  # It stays, since that is logged after the close.


def _is_no_stray_timeout(record: logging.LogRecord) -> bool:
    return not is_stray_timeout(record)


def _embedded_cluster() -> LocalCluster:
    """One worker in this process, since starting another would run a script without a `__main__` guard again.

    The kernels release the GIL, so its threads use every core. Dask is given no memory limit, because it would count
    the user's own data against it.
    """
    return LocalCluster(
        n_workers=1,
        threads_per_worker=CPU_COUNT,
        processes=False,
        memory_limit=0,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=False,
    )


@dataclass(frozen=True)
class Survey:
    workers: dict[str, dict[str, Any]]  # by address
    settings: dict[str, Any]  # from ALTER SYSTEM

    @property
    def cluster(self) -> Cluster:
        known = self.workers.values()
        limit = min(worker_limit(worker["memory"]) for worker in known)
        return Cluster(tuple(sorted(self.workers)), sum(worker["threads"] for worker in known), limit)

    @property
    def identities(self) -> set[str]:
        """A restarted worker may have its old address, but not its old identity."""
        return {worker["identity"] for worker in self.workers.values()}


class ClusterLink:
    """The client's end of `scheduler_plugin`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._fit_workers: set[str] = set()  # by identity
        check_running(client)
        check_scheduler(client)
        client.register_plugin(JoinshufflePlugin())

    def survey(self) -> Survey:
        return Survey(**self.ask("joinshuffle_survey"))

    def survey_with_workers(self) -> Survey:
        seconds = _RESTART_SECONDS if self._fit_workers else _FIRST_WORKER_SECONDS
        deadline = time.monotonic() + seconds
        while not (survey := self.survey()).workers:
            if time.monotonic() > deadline:
                raise Error(
                    f"The Dask cluster has no workers, and none joined in {seconds} seconds. "
                    "Start some, or if they are on their way, call session.client.wait_for_workers(1) first."
                )
            time.sleep(0.1)
        self._check_new_workers(survey)
        return survey

    def _check_new_workers(self, survey: Survey) -> None:
        if new := [address for address, known in survey.workers.items() if known["identity"] not in self._fit_workers]:
            self._fit_workers.update(survey.workers[fit]["identity"] for fit in check_workers(self._client, new))

    def watcher(self, before: Survey) -> Callable[[], bool]:
        """Return a function that tells whether any of those workers has left since."""
        return lambda: not before.identities <= self.survey().identities

    def report(self, snapshot: dict[str, Any]) -> None:
        """Send a query's state to the dashboard. It goes as JSON, since Dask's encoding turns lists into tuples."""
        self.ask("joinshuffle_report", snapshot=json.dumps(snapshot))

    def dashboard_prefix(self) -> str | None:
        """Return what comes before the path of each dashboard page, or None if there is no dashboard."""
        prefix: str | None = self.ask("joinshuffle_dashboard_prefix")
        return prefix

    def alter_system(self, changes: dict[str, Any]) -> None:
        self.ask("joinshuffle_alter", changes=changes)

    def ask(self, handler: str, **arguments: Any) -> Any:
        """Call one of the plugin's handlers."""
        try:
            return call_from_client(self._client, handler, **arguments)
        except OSError as problem:
            raise Error(f"The Dask scheduler does not answer: {problem}") from None
