"""These functions tell a running task about itself and its worker."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from dask.context import thread_state
from dask.typing import Key
from distributed import Worker

_Value = TypeVar("_Value")
_extending = threading.Lock()


def extension_of(worker: Worker, name: str, make: Callable[[Worker], _Value]) -> _Value:
    """Return what was first made for the worker under this name. The worker calls its `close` when it closes."""
    with _extending:
        if name not in worker.extensions:
            worker.extensions = {**worker.extensions, name: make(worker)}  # Its event loop may be going through them.
        made: _Value = worker.extensions[name]
        return made


def current_key() -> Any:
    """Return the key of the task that this thread is running."""
    return thread_state.key


def is_cancelled(worker: Worker, key: Key) -> bool:
    """Tell whether nobody waits for this running task any more."""
    task = worker.state.tasks.get(key)
    return task is None or task.state == "cancelled"


def thread_count(worker: Worker) -> int:
    return worker.state.nthreads


def memory_limit(worker: Worker) -> int | None:
    """Return the worker's limit in bytes, or None if it has none."""
    return worker.memory_manager.memory_limit
