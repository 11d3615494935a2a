"""Let a graph that has one cluster's futures be computed anywhere. Dask would cancel it for lost dependencies."""

from __future__ import annotations

import contextlib
import inspect
import uuid
import weakref
from collections.abc import Collection
from concurrent.futures import CancelledError
from typing import Any

from dask.typing import Key
from distributed import Client, Future

from joinshuffle.cluster.dask_internals.cluster_identity import identity_of
from joinshuffle.cluster.dask_internals.scheduler_calls import is_running
from joinshuffle.cluster.dask_internals.task_clients import UnfusedTask

_UPLOAD_SECONDS = 30
_CHECK_SECONDS = 1


class LentFuture(UnfusedTask):
    """On its own cluster this is the future, which the graph keeps alive. Elsewhere it is a task that gives None.

    So its key must be one that nothing else has.
    """

    def __init__(self, future: Future[Any]) -> None:
        super().__init__(future.key, _absent)
        self.future = future

    def __reduce__(self) -> Any:
        if submission := _submission():
            receiver, keys = submission
            if identity_of(receiver) == identity_of(self.future.client):
                return self.future.__reduce__()
            _lend(self.future, receiver, keys)
        return UnfusedTask, (self.key, _absent)


class LentUnderAlias(UnfusedTask):
    """This task has a key of its own, for a future whose key the user's tasks on another cluster may have too.

    It refers to the future weakly, since a scheduler in this process would keep it in its log.
    """

    def __init__(self, future: Future[Any]) -> None:
        super().__init__(f"joinshuffle_lent-{uuid.uuid4().hex}", _absent)
        self._future = weakref.ref(future)

    def __reduce__(self) -> Any:
        if (future := self._future()) is not None and (submission := _submission()):
            _lend(future, *submission)
        return UnfusedTask, (self.key, _absent)


def _lend(future: Future[Any], receiver: Client, keys: Collection[Key]) -> None:
    if not future.done() and identity_of(receiver) != identity_of(future.client) and is_running(future.client):
        # Its own scheduler must have the key before a task of the other cluster asks for it.
        with contextlib.suppress(TimeoutError, CancelledError):
            future.exception(timeout=_UPLOAD_SECONDS)
    receiver.loop.add_callback(_hold, future, receiver, list(keys), is_new=True)  # type: ignore[union-attr]


def _absent() -> None:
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
