"""Submit the tasks of stages to Dask, and gather their outcomes."""

from __future__ import annotations

import concurrent.futures
import contextlib
import itertools
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dask.base import annotate
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future, KilledWorker

from joinshuffle.cluster.dask_internals.graph_submission import submit_graph
from joinshuffle.cluster.dask_internals.worker_calls import Answer, Line
from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.errors import Error
from joinshuffle.execution.driver.roster import Roster
from joinshuffle.execution.driver.stages import Stage
from joinshuffle.execution.worker.tasks import Outcome, run_task, without_values

_POLL_SECONDS = 0.25
_MOST_EDGES = 2_000  # A stage that would have more dependencies waits for the driver to hand it its inputs.


@dataclass(eq=False)
class Running:
    stage: Stage
    task: int
    key: Key
    future: Future[Any] | None = None
    outcome: Outcome | None = None
    began: float | None = None  # when a worker was first seen to be busy with it


class Submissions:
    def __init__(self, client: Client, roster: Roster) -> None:
        self._client, self._roster = client, roster
        self.running: dict[tuple[Stage, int], Running] = {}
        self.kept: dict[tuple[Stage, int], Future[Any]] = {}  # the results of the stages that keep theirs
        self._spent: list[Future[Any]] = []
        self._gathering: tuple[list[Running], Answer] | None = None
        self._launches = itertools.count()

    def launch(self, wanted: Mapping[Stage, Sequence[int]], here: bool) -> None:
        """Start those of the tasks that are not running and can. With `here`, this thread runs them at once."""
        graph: dict[Key, Any] = {}
        workers: dict[Key, list[str]] = {}
        whole: dict[Stage, list[Running]] = {}  # the stages of which this graph has every task
        started: list[Running] = []
        for stage, tasks in wanted.items():
            idle = [task for task in tasks if (stage, task) not in self.running]
            idle = idle[: int(min(stage.most_running - (len(tasks) - len(idle)), len(idle)))]
            follows = [before for before in stage.inputs if before in wanted]
            if not idle or not all(len(whole.get(one, ())) * len(idle) in range(1, _MOST_EDGES) for one in follows):
                continue
            given = [
                List(*(TaskRef(r.key) for r in whole[one])) if one in follows else one.delivery for one in stage.inputs
            ]
            launches, others = stage.launches(idle, self._roster.cluster, self._roster.wants_copies)
            graph |= others
            number = next(self._launches)
            # Dask remembers a key for a while, so each launch has its own.
            own = [Running(stage, task, (stage.name, task, number)) for task in idle]
            for running, launch in zip(own, launches, strict=True):
                graph[running.key] = Task(running.key, run_task, launch.work, launch.arguments, *given)
                workers[running.key] = [launch.worker] if launch.worker else []
            if len(idle) == len(stage.outcomes) and not stage.keeps_results:
                whole[stage] = own
            started += own
        if here:
            values: dict[Key, Any] = {}
            for running in started:  # A task comes after those that it reads.
                running.outcome = values[running.key] = graph[running.key](values)
        elif started:
            self._submit(graph, workers, started)
        self.running |= {(running.stage, running.task): running for running in started}

    def _submit(self, graph: dict[Key, Any], workers: dict[Key, list[str]], started: Sequence[Running]) -> None:
        kept = [running for running in started if running.stage.keeps_results]
        reports = {running: ("report", *running.key) for running in kept}  # type: ignore[misc]
        graph |= {key: Task(key, without_values, TaskRef(running.key)) for running, key in reports.items()}
        keys = [*(reports.get(running, running.key) for running in started), *(running.key for running in kept)]
        with annotate(workers=_Lookup(workers, []), allow_other_workers=True):
            futures = submit_graph(self._client, graph, keys)
        for running, future in zip(started, futures, strict=False):
            running.future = future
        self.kept |= {(one.stage, one.task): future for one, future in zip(kept, futures[len(started) :], strict=True)}
        self._release_spent()

    def wait(self) -> None:
        """Wait a moment, or until the tasks have ended, and give those that have ended their outcomes."""
        if self._gathering is None:
            pending = [running for running in self.running.values() if running.outcome is None]
            if not _wait([running.future for running in pending if running.future], _POLL_SECONDS):
                self._release_spent()
            self._start_gathering([running for running in pending if running.future and running.future.done()])
        if self._gathering:
            gathered, answer = self._gathering
            if concurrent.futures.wait([answer], _POLL_SECONDS).done:
                self._gathering = None
                # A result that is lost meanwhile makes Dask fail the whole gather. The next wait sorts that out.
                for running, outcome in zip(gathered, () if answer.exception() else answer.result(), strict=False):
                    running.outcome = outcome
            elif any(running.future and running.future.status != "finished" for running in gathered):
                self.stop_gathering()

    def _start_gathering(self, done: Sequence[Running]) -> None:
        for running in done:
            if running.future and running.future.status == "cancelled":
                running.outcome = Outcome(failure=Interrupted("a worker left with a table that it had been sent"))
            elif running.future and running.future.status == "error":
                _raise_from(running)
        if finished := [running for running in done if running.future and running.future.status == "finished"]:

            async def gather() -> Any:
                return await self._client.gather([running.future for running in finished], asynchronous=True)

            self._gathering = finished, Line(self._client).start(gather())

    def executing(self) -> dict[Stage, dict[int, float]]:
        """Ask the scheduler which tasks the workers are busy with, and return about the seconds of each so far."""
        pending = {one.key: one for one in self.running.values() if one.future and not one.future.done()}
        keys = self._roster.link.ask("joinshuffle_executing", keys=list(pending)) if pending else ()
        now, seconds = time.monotonic(), dict[Stage, dict[int, float]]()
        for running in map(pending.__getitem__, keys):
            running.began = running.began or now
            seconds.setdefault(running.stage, {})[running.task] = now - running.began
        return seconds

    def stop_gathering(self) -> None:
        """Give up on outcomes that are on their way, since Dask would long wait for a worker that is gone."""
        if self._gathering:
            self._gathering[1].cancel()
        self._gathering = None

    def end(self, ended: Iterable[Running]) -> None:
        """Forget these tasks, and have Dask cancel them if they still run."""
        for running in list(ended):
            del self.running[running.stage, running.task]
            self._spent += filter(None, [running.future])

    def _release_spent(self) -> None:
        """Dask sends its messages in batches, so a release just before a submission would delay that."""
        while self._spent:
            self._spent.pop().release()

    def cancel(self, running: Collection[Running]) -> None:
        self.stop_gathering()
        self.end(running)
        self._release_spent()

    def close(self) -> None:
        self._spent += self.kept.values()
        self.kept = {}
        self.cancel(self.running.values())


def _raise_from(running: Running) -> None:
    assert running.future
    stage = running.stage.name.partition("-")[0]
    if isinstance(problem := running.future.exception(), KilledWorker):
        raise Error(
            f"{problem.allowed_failures + 1} workers died while they had one task of {stage}. "
            "It probably needs more memory than they have, so it is not tried again. Their logs say why they died."
        )
    running.future.result()


class _Lookup:
    """This is a Dask annotation whose value differs by task key."""

    def __init__(self, values: dict[Key, Any], default: Any) -> None:
        self._values, self._default = values, default

    def __call__(self, key: Key) -> Any:
        return self._values.get(key, self._default)


def _wait(futures: Sequence[Future[Any]], seconds: float) -> bool:
    """Tell whether the futures end within `seconds`. `distributed.wait` would work only with a default client."""
    deadline = time.monotonic() + seconds
    with contextlib.suppress(TimeoutError):
        for future in reversed(futures):
            if not future.done():
                with contextlib.suppress(concurrent.futures.CancelledError):
                    future.exception(timeout=max(deadline - time.monotonic(), 0.001))
        return True
    return False
