"""Find or start a Dask cluster, and see what it has."""

import atexit
import contextlib
import logging
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, get_client
from distributed.system import MEMORY_LIMIT

from joinshuffle.errors import Error
from joinshuffle.plan.cluster import Cluster

_WORKER_WAIT_SECONDS = 30


def open_client(cluster: Any, started: contextlib.ExitStack) -> Client:
    """Whatever this starts, it puts on `started`."""
    if isinstance(cluster, Client):
        return cluster
    if cluster is None:
        with contextlib.suppress(ValueError):
            return get_client()
        cluster = started.enter_context(_embedded_cluster())
    try:
        client: Client = started.enter_context(Client(cluster, set_as_default=False))
    except (OSError, TypeError, ValueError) as problem:
        raise Error(f"Cannot connect to the Dask cluster {cluster!r}: {problem}") from None
    # At exit Dask would stop the workers first, and log the loss of every table that the client still holds.
    atexit.register(client.close)
    started.callback(atexit.unregister, client.close)
    return client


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
        silence_logs=logging.ERROR,
    )


def survey(client: Client) -> Cluster:
    if client.status != "running":
        raise Error(f"The Dask client is {client.status}. Connect again.")
    workers = _workers(client)
    if not workers:
        with contextlib.suppress(TimeoutError):
            client.wait_for_workers(1, timeout=_WORKER_WAIT_SECONDS)
        workers = _workers(client)
    if not workers:
        raise Error(f"The Dask cluster has no workers, and none joined in {_WORKER_WAIT_SECONDS} seconds.")
    limit = min(worker["memory_limit"] or MEMORY_LIMIT // 2 for worker in workers.values())
    return Cluster(tuple(sorted(workers)), sum(worker["nthreads"] for worker in workers.values()), limit)


def _workers(client: Client) -> dict[str, Any]:
    workers: dict[str, Any] = client.scheduler_info(n_workers=-1)["workers"]
    return workers
