"""Let a task submit other tasks and wait for them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import NoReturn

from dask.task_spec import Task
from distributed import Client, Reschedule, Worker, get_worker, rejoin, secede
from distributed.threadpoolexecutor import thread_state

from joinshuffle.cluster.dask_internals.cluster_identity import identity_of

_EXTENSION = "joinshuffle_client"
_connecting = threading.Lock()


class UnfusedTask(Task):
    """Dask's optimizers leave this task under its own key, so that other tasks can find it by that key."""

    @property
    def block_fusion(self) -> bool:
        return True


def running_worker() -> Worker | None:
    """Return the worker whose task this thread is running, if it is running one."""
    try:
        return get_worker()
    except ValueError:
        return None


class _WorkerClient:
    """A worker closes its extensions when it closes."""

    def __init__(self, worker: Worker) -> None:
        self.client = Client(
            worker.scheduler.address,
            loop=worker.loop,
            security=worker.security,
            set_as_default=False,
            direct_to_workers=True,
            name="joinshuffle",
        )

    async def close(self) -> None:
        await self.client._close()


def client_of(worker: Worker) -> Client:
    """Return a client for this worker's tasks.

    Dask's own would become the default client of the process, which may be the user's.
    """
    with _connecting:
        if _EXTENSION not in worker.extensions or worker.extensions[_EXTENSION].client.status != "running":
            worker.extensions[_EXTENSION] = _WorkerClient(worker)
        client: Client = worker.extensions[_EXTENSION].client
        return client


def running_worker_of(client: Client) -> Worker | None:
    """Return the worker whose task this thread is running, unless the client is of another cluster."""
    worker = running_worker()
    own = worker.extensions.get(_EXTENSION) if worker else None
    return worker if own and identity_of(own.client) == identity_of(client) else None


def leave_thread_pool() -> None:
    """If this thread is running a task, let its worker run another in its place from now on."""
    if running_worker() and getattr(thread_state, "proceed", False):
        secede()


@contextlib.contextmanager
def outside_thread_pool() -> Iterator[None]:
    """Let the worker run another task in this one's place, and afterwards wait for a free thread."""
    secede()
    try:
        yield
    finally:
        rejoin()


def give_up() -> NoReturn:
    """End a cancelled task in silence. If somebody has come to want it meanwhile, Dask starts it again."""
    raise Reschedule
