"""Find or start a Dask cluster, and see what it has."""

import atexit
import contextlib
import json
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, get_client
from distributed.client import _set_global_client

from joinshuffle.cluster.installation import check_scheduler, check_workers
from joinshuffle.cluster.scheduler_plugin import JoinshufflePlugin
from joinshuffle.errors import Error
from joinshuffle.plan.resources import Cluster, worker_limit

_FIRST_WORKER_SECONDS = 10
_RESTART_SECONDS = 30  # a cluster that had workers is probably restarting them


def open_client(cluster: Any, started: contextlib.ExitStack) -> Client:
    """Whatever this starts, it puts on `started`."""
    if isinstance(cluster, Client):
        return cluster
    if cluster is None:
        with contextlib.suppress(ValueError):
            return get_client()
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


def make_default(client: Client) -> None:
    """Without a default client, `compute()` would run a query's tasks in threads, away from the cluster."""
    try:
        get_client()
    except ValueError:
        _set_global_client(client)


def _log_only_errors(until_closed: contextlib.ExitStack) -> None:
    """Dask's `silence_logs` puts back the level that it found, which is wrong if two clusters close out of order."""

    def is_error(record: logging.LogRecord) -> bool:
        is_closing = "scheduler during heartbeat" in str(record.msg)  # one that was under way, in this same process
        return record.levelno >= logging.ERROR and not is_closing

    for handler in logging.getLogger("distributed").handlers:
        handler.addFilter(is_error)
        until_closed.callback(handler.removeFilter, is_error)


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
        self._check_client()
        check_scheduler(client)
        client.register_plugin(JoinshufflePlugin())

    def survey(self) -> Survey:
        return Survey(**self._ask("joinshuffle_survey"))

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
        """Tells whether any of those workers has left since."""
        return lambda: not before.identities <= self.survey().identities

    def report(self, snapshot: dict[str, Any]) -> None:
        """To the dashboard, as JSON: Dask's own encoding gives lists back as tuples."""
        self._ask("joinshuffle_report", snapshot=json.dumps(snapshot))

    def alter_system(self, changes: dict[str, Any]) -> None:
        self._ask("joinshuffle_alter", changes=changes)

    def _ask(self, handler: str, **arguments: Any) -> Any:
        self._check_client()
        try:
            return self._client.sync(getattr(self._client.scheduler, handler), **arguments)
        except OSError as problem:
            raise Error(f"The Dask scheduler does not answer: {problem}") from None

    def _check_client(self) -> None:
        if self._client.status != "running":
            raise Error(f"The Dask client is {self._client.status}. Connect again.")
