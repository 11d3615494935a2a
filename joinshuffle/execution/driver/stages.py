"""The driver remembers each stage of a query, so that it can run again just those tasks whose rows are lost.

A task's second run may stand in for its first only if both give each reader the same rows. Where they may not, the
stage gets a new *edition*, and all results that were computed from an earlier one are discarded, at any depth.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dask.typing import Key

from joinshuffle.cluster.dask_internals.task_pickling import pickled
from joinshuffle.cluster.depots import Label
from joinshuffle.execution.exchange.fetching import Receipt
from joinshuffle.execution.worker.tasks import Delivery, Outcome
from joinshuffle.plan.metrics import StageProgress, TaskMetrics
from joinshuffle.plan.resources import Cluster


class Launch(NamedTuple):
    """This describes a task that is about to be submitted."""

    work: Callable[..., Outcome]
    arguments: Any  # a Dask list
    worker: str | None  # It is preferred. With none, Dask gives the task to whichever worker is free first.


class Stage(ABC):
    most_running: float = math.inf
    keeps_results = False  # If true, its values stay on the cluster as Dask's results, and do not come to the driver.
    is_repeatable = True
    can_run_again = True

    def __init__(self, name: str, tasks: int, inputs: Sequence[Stage], label: Label | None = None) -> None:
        """A stage with a `label` sends its rows to that exchange. The values of any other come to the driver."""
        self.name, self.inputs, self.label = name, list(inputs), label
        self.outcomes: list[Outcome | None] = [None] * tasks
        self.lost: set[int] = set()  # These tasks have outcomes, but their rows are gone.
        self.redone = 0
        self.has_finished: set[int] = set()
        self._editions: set[int] = set()  # All of these give the same rows as the outcomes now do.
        self._delivery: bytes | None = None
        self._receipts: Sequence[Receipt] = ()

    @abstractmethod
    def launches(
        self, tasks: Sequence[int], cluster: Cluster, wants_copy: bool
    ) -> tuple[list[Launch], Mapping[Key, Any]]:
        """Describe these tasks, and return with them any other Dask tasks that they depend on."""

    @property
    def is_complete(self) -> bool:
        return all(self.outcomes)

    @property
    def is_readable(self) -> bool:
        return not self.lost and self.is_complete

    @property
    def finished(self) -> Iterator[Outcome]:
        return filter(None, self.outcomes)

    @property
    def values(self) -> Sequence[Any]:
        return Delivery.of(self.finished).values

    @property
    def metrics(self) -> list[TaskMetrics]:
        return [task for outcome in self.finished for task in outcome.metrics]

    @property
    def progress(self) -> StageProgress | None:
        return None

    @property
    def delivery(self) -> bytes:
        self._delivery = self._delivery or pickled(Delivery.of(self.finished))
        return self._delivery

    def holder_of(self, partition: int) -> str | None:
        """Return the worker that has a partition which was left in place, if that is known."""
        self._receipts = self._receipts or (self.values if self.is_complete else ())
        return self._receipts[partition].holder if partition < len(self._receipts) else None

    def is_current(self, outcome: Outcome) -> bool:
        """Tell whether an outcome of this stage was computed from rows that still count."""
        return all(edition in stage._editions for edition, stage in zip(outcome.editions, self.inputs, strict=False))

    def accept(self, task: int, outcome: Outcome) -> None:
        earlier = self.outcomes[task]
        if earlier and not (self.is_repeatable and not _spread_keys(earlier)):
            self._editions.clear()
        self.redone += task in self.has_finished
        self.has_finished.add(task)
        self.outcomes[task], self._delivery, self._receipts = outcome, None, ()
        self.lost.discard(task)
        if self.is_complete:
            self._editions.add(sum(one.id for one in self.finished))

    def discard_stale(self) -> None:
        for task, outcome in enumerate(self.outcomes):
            if outcome and not self.is_current(outcome):
                self.outcomes[task] = None
                self.lost.discard(task)
                self._editions.clear()

    def relocate(self, holders: Mapping[int, str]) -> None:
        """Take note of a census, which has a holder for each shipment that still exists."""
        self.lost, self._delivery, self._receipts = set(), None, ()
        for task, outcome in enumerate(self.outcomes):
            receipts: Sequence[Receipt] = outcome.values if outcome else ()
            if any(receipt.holder and receipt.id not in holders for receipt in receipts):
                self.lost.add(task)
            elif outcome:
                moved = [receipt._replace(holder=holders.get(receipt.id)) for receipt in receipts]
                self.outcomes[task] = replace(outcome, values=moved)

    def forget_inputs(self) -> None:
        """Let go of the stages before this one. None that may differ may then run again, as this would not notice."""
        for stage in with_inputs(self.inputs):
            stage.can_run_again &= stage.is_repeatable and not any(map(_spread_keys, stage.finished))
        self.inputs, self.can_run_again = [], False


def _spread_keys(outcome: Outcome) -> bool:
    """The rows of a hot key are dealt out in turn, so their partitions depend on the order in which they came."""
    return any(key.is_spread for task in outcome.metrics for key in task.hot_keys)


def with_inputs(stages: Iterable[Stage]) -> list[Stage]:
    """Return the stages and all that they are computed from, each after its inputs."""
    found: dict[Stage, None] = {}

    def visit(stage: Stage) -> None:
        if stage not in found:
            for before in stage.inputs:
                visit(before)
            found[stage] = None

    for stage in stages:
        visit(stage)
    return list(found)


def tasks_to_run(stages: Sequence[Stage], targets: Iterable[Stage]) -> dict[Stage, list[int]]:
    """Return the tasks with no outcome, and those whose rows are lost and are needed by any of the others.

    The `targets` are wanted, and the stages are what `with_inputs` gives for them.
    """
    for stage in stages:
        stage.discard_stale()
    wanted, read = {}, set(targets)
    for stage in reversed(stages):
        missing = [task for task, outcome in enumerate(stage.outcomes) if not outcome]
        if tasks := sorted([*missing, *(stage.lost if stage in read else ())]):
            wanted[stage] = tasks
            read.update(stage.inputs)
    return dict(reversed(wanted.items()))
