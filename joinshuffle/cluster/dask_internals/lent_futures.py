"""Let a graph that has one cluster's futures be computed anywhere. Dask would cancel it for lost dependencies."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Collection
from concurrent.futures import CancelledError
from typing import Any

from dask.task_spec import TaskRef
from dask.typing import Key
from distributed import Client, Future

from joinshuffle.cluster.dask_internals.cluster_identity import identity_of
from joinshuffle.cluster.dask_internals.scheduler_calls import is_running
from joinshuffle.cluster.dask_internals.task_clients import UnfusedTask

_UPLOAD_SECONDS = 30
_CHECK_SECONDS = 1


class LentFuture(UnfusedTask):
    """This task keeps a future alive until another task has ended, and depends on it only on its own cluster.

    Elsewhere nothing may stand in for the future, since the user's own tasks there may have the same key.
    """

    def __init__(self, key: Key, future: Future[Any], until: Key) -> None:
        super().__init__(key, _absent, TaskRef(until))
        self.future = future

    def without_future(self) -> Any:
        """Return what `__reduce__` does for another cluster."""
        return UnfusedTask, (self.key, _absent, *self.args)

    def __reduce__(self) -> Any:
        if submission := _submission():
            receiver, keys = submission
            if identity_of(receiver) == identity_of(self.future.client):
                return UnfusedTask, (self.key, _absent, *self.args, TaskRef(self.future.key))
            if not self.future.done() and is_running(self.future.client):
                # Its own scheduler must have the key before a task of the other cluster asks for it.
                with contextlib.suppress(TimeoutError, CancelledError):
                    self.future.exception(timeout=_UPLOAD_SECONDS)
            receiver.loop.add_callback(_hold, self.future, receiver, list(keys), is_new=True)  # type: ignore[union-attr]
        return self.without_future()


def _absent(*_: object) -> None:
    return None


def _submission() -> tuple[Client, Collection[Key]] | None:
    """Return the client that is pickling a graph on this thread, if one is, and the keys that it asks for.

    Dask tells a collection nothing about the client that computes it, so this looks at the callers.
    """
    frame, submitting = inspect.currentframe(), inspect.unwrap(Client._graph_to_futures).__code__
    while frame and frame.f_code is not submitting:
        frame = frame.f_back
    return (frame.f_locals["self"], frame.f_locals["keys"]) if frame else None


def _hold(future: Future[Any], receiver: Client, keys: Collection[Key], is_new: bool = False) -> None:
    """Keep the future alive for as long as the other cluster's client wants one of these keys."""
    if is_new or (is_running(receiver) and any(key in receiver.futures for key in keys)):
        receiver.loop.call_later(_CHECK_SECONDS, _hold, future, receiver, keys)  # type: ignore[union-attr]
