"""Some nodes exist only in fragments, where they stand for one stage of a join or a window, and run themselves."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Set
from dataclasses import dataclass

from joinshuffle.columns.batch import Batch
from joinshuffle.execution.worker.context import TaskContext
from joinshuffle.execution.worker.join_task import Stream
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.node_base import Nary, Node


@dataclass(frozen=True, eq=False)
class SelfRunning(Nary, ABC):
    @property
    def placed_like(self) -> Node:
        return self.inputs[0]

    @abstractmethod
    def run(self, needed: Set[Column], task: TaskContext, stream: Stream) -> Iterator[Batch]: ...
