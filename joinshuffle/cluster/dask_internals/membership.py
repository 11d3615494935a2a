"""See on the scheduler how its workers are doing, and step in before one retires."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from dask.typing import Key
from distributed import Scheduler, Status
from distributed.metrics import time
from distributed.scheduler import WorkerState, heartbeat_interval

from joinshuffle.cluster.dask_internals.scheduler_state import attach_once

RUNNING, PAUSED, LEAVING, SILENT = "running", "paused", "leaving", "silent"
# A task that holds Python's lock delays heartbeats too. If a worker is wrongly taken for silent, only time is lost.
SILENT_SECONDS = 10.0

_STATES = {Status.running: RUNNING, Status.paused: PAUSED, Status.closing_gracefully: LEAVING}


@dataclass
class Tolerance:
    """A worker may be silent for this many times `SILENT_SECONDS`."""

    factor: int = 1
    last_words: dict[str, float] = field(default_factory=dict)  # when each silent worker was last heard

    @staticmethod
    def of(scheduler: Scheduler) -> Tolerance:
        return attach_once(scheduler, "joinshuffle_tolerance", Tolerance)


def state_of(scheduler: Scheduler, address: str) -> str | None:
    """Return one of the states above, or None if there is no such worker."""
    if (worker := scheduler.workers.get(address)) is None or worker.status not in _STATES:
        return None
    tolerance = Tolerance.of(scheduler)
    allowed = SILENT_SECONDS * tolerance.factor + 2 * heartbeat_interval(len(scheduler.workers))
    # A worker stays silent until it is heard, even if the tolerance grows meanwhile.
    if tolerance.last_words.pop(address, None) == worker.last_seen or time() - worker.last_seen > allowed:
        tolerance.last_words[address] = worker.last_seen
        return SILENT
    return _STATES[worker.status]


def workers_of(scheduler: Scheduler) -> dict[str, dict[str, Any]]:
    """Describe each worker, by its address. A restarted worker may have its old address, but not its old identity."""
    return {
        address: {
            "identity": worker.server_id,
            "threads": worker.nthreads,
            "memory": worker.memory_limit,
            "host": worker.host,
            "state": state,
        }
        for address, worker in scheduler.workers.items()
        if (state := state_of(scheduler, address))
    }


def executing(scheduler: Scheduler, keys: Collection[Key]) -> list[Key]:
    """Return those of the tasks that were running at the last heartbeat of a worker that is not silent."""
    workers = (worker for address, worker in scheduler.workers.items() if state_of(scheduler, address) != SILENT)
    running = {task.key for worker in workers for task in worker.executing}
    return [key for key in keys if key in running]


def before_retirement(scheduler: Scheduler, prepare: Callable[[str], Awaitable[None]]) -> None:
    """Have each retirement wait for `prepare`, which is given the worker's address. Dask has no hook for that."""
    retire = scheduler._track_retire_worker

    async def prepared(worker: WorkerState, *arguments: Any, **options: Any) -> Any:
        await prepare(worker.address)
        return await retire(worker, *arguments, **options)

    scheduler._track_retire_worker = prepared  # type: ignore[method-assign,assignment]


def on_adapting(scheduler: Scheduler, notice: Callable[[], None]) -> None:
    """Call `notice` whenever a cluster manager asks how many workers there should be."""
    target = scheduler.adaptive_target

    def noticed(target_duration: Any = None) -> Any:
        notice()
        return target(target_duration)

    # Dask's HTTP API, which the Kubernetes operator uses, calls the method and not the handler.
    scheduler.handlers["adaptive_target"] = scheduler.adaptive_target = noticed  # type: ignore[method-assign]
