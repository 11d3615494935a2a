"""Describe the tasks that have not ended, from what the exchanges before them have counted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median_low

from joinshuffle.explain.measurements import Measurements, unstaged
from joinshuffle.plan.distribution import Replicated
from joinshuffle.plan.metrics import OperatorMetrics, TaskMetrics
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Join


@dataclass(frozen=True)
class OpenStage:
    """An open stage has been planned, and some of its tasks have not finished."""

    name: str
    node_ids: frozenset[int]
    partitions: int
    running: Mapping[int, float]  # for each partition that a worker is busy with, about its seconds so far


@dataclass(frozen=True)
class Underway:
    """This holds what the driver knows of a run beyond the measurements of its finished tasks."""

    stages: Sequence[OpenStage] = ()
    # The rows that each partition was sent, by the id of the node that gave them.
    routed_rows: Mapping[int, Sequence[int]] = field(default_factory=dict)
    is_waiting: bool = False  # No task runs, and no worker takes one.

    def stage_of(self, join: Join) -> OpenStage | None:
        return next((stage for stage in self.stages if join.id in stage.node_ids), None)

    def counted(self, side: Node) -> Sequence[int] | None:
        """Returns the rows of a join's side in each partition, if an exchange has counted them all."""
        if not isinstance(side := unstaged(side), Exchange):
            return None
        rows = self.routed_rows.get(side.child.id, ())
        # A small side may have been counted for an exchange that a later plan has replaced.
        return rows if len(rows) == side.target.partitions and not isinstance(side.target, Replicated) else None

    def foreseen(self, measured: Measurements, joins: Iterable[Join]) -> Measurements:
        """Returns the measurements, with the input of each partition that these joins have yet to finish."""
        tasks = [task for join in joins for task in self._unfinished(measured, join)]
        return Measurements(replace(measured.run, tasks=[*measured.run.tasks, *tasks])) if tasks else measured

    def _unfinished(self, measured: Measurements, join: Join) -> Iterator[TaskMetrics]:
        probe, build = map(self.counted, join.children)
        count, finished = len(probe or build or ()), measured.of(join)
        # A side that nothing has counted is taken to be even, or else the finished partitions would all look heavy.
        probe = probe or [median_low([task.probe_rows for task in finished] or [0])] * count
        build = build or [median_low([task.build_rows for task in finished] or [0])] * count
        done = set(measured.partitions(join))
        for partition, (probed, built) in enumerate(zip(probe, build, strict=False)):
            if partition not in done:
                inputs = OperatorMetrics(probe_rows=probed, build_rows=built)
                yield TaskMetrics("", partition, "", join.id, operators={join.id: inputs})
