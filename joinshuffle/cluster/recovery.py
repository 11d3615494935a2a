"""What the scheduler does for a query's tasks when a worker is lost, and no client is there to start it again.

Dask computes a lost result again and keeps the others. That mixes two runs, which is wrong if they can differ.
"""

import uuid
from collections.abc import Iterable

from dask.task_spec import Task
from dask.typing import Key
from distributed import Scheduler
from distributed.scheduler import TaskState

from joinshuffle.errors import TableLostError

ALL_OR_NOTHING = "once0"  # starts the id of a graph whose results must all come from one run

_PENDING = ("waiting", "queued", "no-worker", "processing")


def discard_stale_results(scheduler: Scheduler, stimulus_id: str) -> None:
    """In an all-or-nothing graph, whatever was made from a task that is to run again must be made again too."""
    while stale := _stale_results(scheduler):
        scheduler.transitions(dict.fromkeys(stale, "released"), stimulus_id)
        scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=stimulus_id)


def _stale_results(scheduler: Scheduler) -> list[Key]:
    tasks = scheduler.tasks.values()
    unvisited = [task for task in tasks if task.state in _PENDING and f"-{ALL_OR_NOTHING}" in task.group_key]
    later: set[TaskState] = set()
    while unvisited:
        new = unvisited.pop().dependents - later
        later |= new
        unvisited += new
    return [task.key for task in later if task.state == "memory"]


def cut_lineage(scheduler: Scheduler, keys: Iterable[Key]) -> bool:
    """If one of these results is lost from now on, it becomes an error. False if one is lost already."""
    tasks = [scheduler.tasks[key] for key in keys]
    if any(task.state != "memory" for task in tasks):
        return False
    inputs = {before for task in tasks for before in task.dependencies}
    for task in tasks:
        for before in task.dependencies:
            before.dependents.remove(task)
        task.run_spec, task.dependencies, task.worker_restrictions = Task(task.key, _lost), set(), None
    unused = [before.key for before in inputs if not before.dependents and not before.who_wants]
    scheduler.transitions(dict.fromkeys(unused, "forgotten"), f"joinshuffle-{uuid.uuid4().hex}")
    return True


def _lost() -> None:
    raise TableLostError(
        "Part of a persisted or bucketed table was lost with a worker. "
        "Call to_dask() on the Frame again, which computes the table anew."
    )
