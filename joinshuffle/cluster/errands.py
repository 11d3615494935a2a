"""Run independent calls on the workers, outside any query, as opening a table may need to."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

from dask.base import annotate
from dask.task_spec import Task
from distributed import Client, Future, KilledWorker

from joinshuffle.cluster.dask_internals.graph_submission import submit_graph
from joinshuffle.cluster.dask_internals.scheduler_calls import answer_of, is_running, waited_for
from joinshuffle.cluster.dask_internals.task_clients import give_up, running_worker
from joinshuffle.cluster.dask_internals.worker_state import current_key, is_cancelled
from joinshuffle.cluster.installation import check_workers
from joinshuffle.errors import Error

_Result = TypeVar("_Result")
_POLL_SECONDS = 0.5


def results_of(
    client: Client | None, calls: Sequence[Callable[[], _Result]], name: str, priority: int = 0
) -> Generator[_Result | Error, None, None]:
    """Yield each call's result, or the `Error` that it raised, in order. Closing the generator cancels the rest.

    This thread makes the calls itself while the cluster has no workers, and if it is the client's event loop, which
    cannot wait for them. Dask repeats the calls of a worker that is lost.
    """
    if not calls or client is None or not is_running(client) or client.asynchronous or not _workers(client):
        yield from map(_attempt, calls)
        return
    prefix = f"{name}-{uuid.uuid4().hex}"
    tasks = [Task((prefix, index), _attempt, call) for index, call in enumerate(calls)]
    with annotate(priority=priority):
        futures = submit_graph(client, {task.key: task for task in tasks}, [task.key for task in tasks])
    try:
        for call, future in zip(calls, futures, strict=True):
            yield _result(client, future, name) if _finishes(client, future) else _attempt(call)
            future.release()
    finally:
        for future in futures:
            future.release()


def stop_if_cancelled() -> None:
    """End the task that this thread is running, if nobody waits for it. Dask itself cannot stop a running task."""
    if (worker := running_worker()) and is_cancelled(worker, current_key()):
        give_up()


def _attempt(call: Callable[[], _Result]) -> _Result | Error:
    try:
        return call()
    except Error as problem:  # Dask would log it on the worker, as if something were broken.
        return problem


def _workers(client: Client) -> list[str]:
    return list(answer_of(client, client.nthreads))


def _finishes(client: Client, future: Future[Any]) -> bool:
    """Wait for the future, and return False if the last worker leaves first."""
    while not future.done():
        with contextlib.suppress(TimeoutError):
            future.exception(timeout=_POLL_SECONDS)
        if not future.done() and not _workers(client):
            return False
    return True


def _result(client: Client, future: Future[Any], name: str) -> Any:
    try:
        return waited_for(client, lambda: client.gather(future))
    except KilledWorker:
        raise Error(f"Each worker that ran a task of the {name} died. They may have too little memory.") from None
    except Exception as problem:
        check_workers(client, _workers(client))
        raise Error(f"The {name} failed: {type(problem).__name__}: {problem}") from problem
