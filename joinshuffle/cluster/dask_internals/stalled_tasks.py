"""Take tasks and results from a worker, by telling the scheduler what that worker could have told it itself."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Collection, Iterable

from dask.typing import Key
from distributed import Scheduler, Status
from distributed.scheduler import TaskState

OURS = "joinshuffle"  # Our tasks have this in their names, or as an annotation.
SENT_TABLE = "table-"  # The keys of the tables that we scatter start so. We send a lost one again.


def is_ours(scheduler: Scheduler, key: Key) -> bool:
    task = scheduler.tasks[key]
    return OURS in task.prefix.name or OURS in (task.annotations or ())


def our_keys(scheduler: Scheduler) -> set[Key]:
    return {key for key in scheduler.tasks if is_ours(scheduler, key)}


def graphs_of(scheduler: Scheduler, keys: Iterable[Key]) -> set[TaskState]:
    """Return these tasks, those that wait for them, and all that any of them is computed from."""
    readers = _reached([scheduler.tasks[key] for key in keys], lambda task: task.dependents)
    return _reached(list(readers), lambda task: task.dependencies)


def _reached(pending: list[TaskState], step: Callable[[TaskState], Iterable[TaskState]]) -> set[TaskState]:
    found = set[TaskState]()
    while pending:
        if (task := pending.pop()) not in found:
            found.add(task)
            pending += step(task)
    return found


def is_idle(scheduler: Scheduler) -> bool:
    return not any(worker.processing for worker in scheduler.workers.values())


def has_waiting_tasks(scheduler: Scheduler, address: str) -> bool:
    return len((worker := scheduler.workers[address]).processing) > len(worker.executing)


def move_waiting_tasks(scheduler: Scheduler, address: str, among: Collection[TaskState]) -> None:
    worker = scheduler.workers[address]
    for task in [task for task in worker.processing if task in among and task not in worker.executing]:
        scheduler._reschedule(task.key, address, stimulus_id=_stimulus())


def place_stranded_tasks(scheduler: Scheduler, among: Collection[Key]) -> None:
    """A task that found no worker stays without one in Dask until the very worker that it prefers takes tasks."""
    stranded = [task.key for task in scheduler.unrunnable if task.key in among and task.loose_restrictions]
    if stranded and scheduler.running:
        scheduler.transitions(dict.fromkeys(stranded, "processing"), _stimulus())


def do_without(scheduler: Scheduler, address: str, among: Collection[TaskState], pause: Callable[[], None]) -> None:
    """Have others run the worker's tasks, and compute again its results that are awaited.

    If there are any, `pause` is called first, to keep them from coming back to it.
    """
    worker, stimulus = scheduler.workers[address], _stimulus()
    tasks = [task.key for task in worker.processing if task in among]
    awaited = [task.key for task in worker.has_what if task in among and _is_awaited(task) and _can_be_replaced(task)]
    if not tasks and not awaited:
        return
    pause()
    for key in awaited:
        if (task := scheduler.tasks.get(key)) and task.run_spec is None and task.who_has == {worker}:
            scheduler.transitions({key: "forgotten"}, stimulus)  # This cancels its readers, as a death would.
        else:
            scheduler.release_worker_data(key, address, stimulus)
    scheduler.worker_send(address, {"op": "free-keys", "keys": awaited, "stimulus_id": stimulus})
    for key in filter(scheduler.tasks.__contains__, tasks):
        scheduler._reschedule(key, address, stimulus_id=stimulus)


def close_connections(scheduler: Scheduler, address: str) -> None:
    """End the transfers from a worker. Those from a stopped process would never fail."""
    scheduler.rpc.remove(address)
    for other in scheduler.workers.keys() - {address}:
        scheduler.worker_send(other, {"op": "remove-worker", "worker": address, "stimulus_id": _stimulus()})


def _is_awaited(task: TaskState) -> bool:
    """A driver gathers the results that it wants at once. Users, and our persisted tables, hold theirs for long."""
    return bool(task.waiters or (task.who_wants and OURS in (task.annotations or ())))


def _can_be_replaced(task: TaskState) -> bool:
    return task.run_spec is not None or len(task.who_has or ()) > 1 or str(task.key).startswith(SENT_TABLE)


def set_paused(scheduler: Scheduler, address: str, is_paused: bool) -> bool:
    """Change what the scheduler holds the worker to be, and tell whether that was the other state."""
    old, new = (Status.running, Status.paused) if is_paused else (Status.paused, Status.running)
    if is_change := scheduler.workers[address].status == old:
        scheduler.handle_worker_status_change(new, address, _stimulus())
    return is_change


def _stimulus() -> str:
    return f"joinshuffle-{uuid.uuid4().hex}"
