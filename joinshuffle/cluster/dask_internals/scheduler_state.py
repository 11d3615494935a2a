"""Read and change the scheduler's records of its workers and tasks. These functions run on the scheduler."""

import uuid
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from dask.task_spec import Task
from dask.typing import Key
from distributed import Scheduler, Status
from distributed.scheduler import TaskState

_Value = TypeVar("_Value")
_PENDING = ("waiting", "queued", "no-worker", "processing")


def attach_once(scheduler: Scheduler, name: str, value: _Value) -> _Value:
    """Keep a value for as long as the scheduler lives, and return the first that was given under this name."""
    first: _Value = scheduler.extensions.setdefault(name, value)
    return first


def live_workers(scheduler: Scheduler) -> dict[str, dict[str, Any]]:
    """Return the identity, threads and memory limit of each worker that is not leaving, by its address."""
    return {
        address: {"identity": worker.server_id, "threads": worker.nthreads, "memory": worker.memory_limit}
        for address, worker in scheduler.workers.items()
        if worker.status in (Status.running, Status.paused)
    }


def results_after_pending(scheduler: Scheduler, marker: str) -> list[Key]:
    """Return the finished tasks that depend, at any distance, on an unfinished task with `marker` in its name."""
    unvisited = [task for task in scheduler.tasks.values() if task.state in _PENDING and marker in task.group_key]
    later: set[TaskState] = set()
    while unvisited:
        new = unvisited.pop().dependents - later
        later |= new
        unvisited += new
    return [task.key for task in later if task.state == "memory"]


def discard_results(scheduler: Scheduler, keys: Iterable[Key], stimulus_id: str) -> None:
    """Drop the results of these tasks. Dask computes again those that are still wanted."""
    scheduler.transitions(dict.fromkeys(keys, "released"), stimulus_id)
    scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=stimulus_id)


def has_results(scheduler: Scheduler, keys: Iterable[Key]) -> bool:
    return all(scheduler.tasks[key].state == "memory" for key in keys)


def replace_lineage(scheduler: Scheduler, keys: Iterable[Key], function: Callable[[], Any]) -> None:
    """Forget how these finished tasks were computed. If a result is lost, Dask calls `function` on any worker."""
    tasks = [scheduler.tasks[key] for key in keys]
    inputs = {before for task in tasks for before in task.dependencies}
    for task in tasks:
        for before in task.dependencies:
            before.dependents.remove(task)
        task.run_spec, task.dependencies, task.worker_restrictions = Task(task.key, function), set(), None
    unused = [before.key for before in inputs if not before.dependents and not before.who_wants]
    scheduler.transitions(dict.fromkeys(unused, "forgotten"), f"joinshuffle-{uuid.uuid4().hex}")
