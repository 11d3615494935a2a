"""Read and change the scheduler's records of its tasks. These functions run on the scheduler."""

import uuid
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from dask.task_spec import Task
from dask.typing import Key
from distributed import Scheduler

_Value = TypeVar("_Value")
ENDED = ("released", "forgotten", "erred")  # In these states a task has no result, and none is on its way.
_KEEPER = "joinshuffle-results"


def attach_once(scheduler: Scheduler, name: str, make: Callable[[], _Value]) -> _Value:
    """Keep a value for as long as the scheduler lives, and return the first that was made under this name."""
    if name not in scheduler.extensions:
        scheduler.extensions[name] = make()
    first: _Value = scheduler.extensions[name]
    return first


def want(scheduler: Scheduler, keys: Collection[Key]) -> None:
    """Keep the results of these tasks, as a client does by holding futures."""
    scheduler.client_desires_keys(keys, _KEEPER)


def stop_wanting(scheduler: Scheduler, keys: Collection[Key]) -> None:
    """Undo `want`. It takes effect a moment later, since the scheduler may be in the middle of a transition."""
    scheduler.loop.add_callback(scheduler.client_releases_keys, keys, _KEEPER)


def is_needed(scheduler: Scheduler, key: Key) -> bool:
    """Tell whether this task is under way, or has a result that something needs."""
    return key in scheduler.tasks and scheduler.tasks[key].state not in ENDED


def dependents_of(scheduler: Scheduler, key: Key) -> set[Key]:
    return {task.key for task in scheduler.tasks[key].dependents}


def dependencies_of(scheduler: Scheduler, key: Key) -> set[Key]:
    return {task.key for task in scheduler.tasks[key].dependencies}


def has_results(scheduler: Scheduler, keys: Iterable[Key]) -> bool:
    return all(key in scheduler.tasks and scheduler.tasks[key].state == "memory" for key in keys)


def replace_lineage(scheduler: Scheduler, keys: Iterable[Key], function: Callable[[], Any]) -> None:
    """Forget how these finished tasks were computed. If a result is lost, Dask calls `function` on any worker."""
    tasks = [scheduler.tasks[key] for key in keys]
    inputs = {before for task in tasks for before in task.dependencies}
    for task in tasks:
        for before in task.dependencies:
            before.dependents.remove(task)
        task.run_spec, task.dependencies, task.worker_restrictions = Task(task.key, function), set(), None
        task.annotations = None  # Ours would let it be given up when its worker is only silent.
    unused = [before.key for before in inputs if not before.dependents and not before.who_wants]
    scheduler.transitions(dict.fromkeys(unused, "forgotten"), f"joinshuffle-{uuid.uuid4().hex}")


def is_lease_current(scheduler: Scheduler, ending: str, lease: str) -> bool:
    """Tell whether a lease's client is connected, and has not sent the lease's name to the topic `ending`."""
    is_connected = lease.rpartition(" ")[0] in scheduler.client_comms
    return is_connected and all(name != lease for _, name in scheduler.get_events(ending))
