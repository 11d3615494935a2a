"""A window whose partitions span tasks runs in three stages: sort each range, summarize its ends, and compute.

These nodes stand for those stages in fragments.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial

from joinshuffle.columns.batch import Batch
from joinshuffle.common.caching import cached_property
from joinshuffle.execution.operators.sort import sort
from joinshuffle.execution.operators.window.neighbours import Summarizing
from joinshuffle.execution.operators.window.window import windowed
from joinshuffle.execution.worker.context import TaskContext
from joinshuffle.execution.worker.join_task import Stream
from joinshuffle.execution.worker.self_running import SelfRunning
from joinshuffle.plan.expressions import Column, SortKey
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Values
from joinshuffle.plan.windows import Window


@dataclass(frozen=True, eq=False)
class WindowStage(SelfRunning):
    def _rows(self, task: TaskContext, stream: Stream) -> Iterator[Batch]:
        return stream(self.inputs[0], self.inputs[0].column_set, task)


@dataclass(frozen=True, eq=False)
class SortedRange(WindowStage):
    keys: Sequence[SortKey]

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.inputs[0].columns

    def run(self, needed: Set[Column], task: TaskContext, stream: Stream) -> Iterator[Batch]:
        return sort(self._rows(task, stream), self.keys, task.workspace(self.id))


@dataclass(frozen=True, eq=False)
class Summaries(WindowStage):
    summarizing: Summarizing

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.summarizing.columns

    def run(self, needed: Set[Column], task: TaskContext, stream: Stream) -> Iterator[Batch]:
        return self.summarizing.summaries(self._rows(task, stream), task.partition)


@dataclass(frozen=True, eq=False)
class SpreadWindow(WindowStage):
    """Its inputs are the sorted rows and every task's summaries."""

    window: Window
    summarizing: Summarizing

    @staticmethod
    def of(window: Window, rows: Node, summaries: Node, summarizing: Summarizing) -> SpreadWindow:
        alone = replace(window, child=Values((), 0))  # A task is sent no part of the plan but its own.
        return SpreadWindow((rows, summaries), alone, summarizing, id=window.id)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.inputs[0].columns, *self.window.columns)

    def run(self, needed: Set[Column], task: TaskContext, stream: Stream) -> Iterator[Batch]:
        summaries = list(stream(self.inputs[1], self.inputs[1].column_set, task))
        around = partial(self.summarizing.around, summaries=summaries, task=task.partition)
        return windowed(self.window, self._rows(task, stream), task.workspace(self.id), around)
