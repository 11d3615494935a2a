"""Turn the fragments of a plan into Dask tasks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dask.task_spec import DataNode, List, Task, TaskRef
from dask.typing import Key

from joinshuffle.execution import shuffle, tasks
from joinshuffle.execution.fragments import cut
from joinshuffle.execution.sinks import Keep, Send, Sink
from joinshuffle.execution.transport import Transport
from joinshuffle.optimizer.distributions import Distributions
from joinshuffle.plan.nodes import Exchange, Node, Scan, Staged

_MOST_EDGES = 2_000  # between two stages; above it, one task in between keeps the graph linear
_stage_numbers = itertools.count()


@dataclass(frozen=True)
class Output:
    """Where a stage's rows are: in its tasks' own results, or behind a shuffle's barrier."""

    tasks: Sequence[TaskRef]
    barrier: TaskRef | None = None


@dataclass(frozen=True)
class Place:
    worker: str
    is_required: bool  # the task's input is on that worker's disk


class Graph:
    """Tasks to be submitted together."""

    def __init__(
        self,
        query_id: str,
        transport: Transport,
        staged: Mapping[int, Output],
        splits_of: Callable[[Scan, Sequence[str]], Sequence[Any]],
    ) -> None:
        self._query_id = query_id
        self._transport = transport
        self._staged = staged
        self._splits_of = splits_of
        self._distributions = Distributions()
        self.tasks: dict[Key, Task] = {}
        self.places: dict[Key, Place] = {}
        self.fragment_tasks: list[TaskRef] = []

    def add(self, task: Task) -> TaskRef:
        self.tasks[task.key] = task
        return TaskRef(task.key)

    def add_exchange(self, exchange: Exchange) -> Output:
        """The stage below an exchange, and every stage that it needs."""
        child = exchange.child
        if not self._transport.uses_shuffle(exchange):
            if isinstance(child, Staged) and self._staged[child.id].barrier is None:
                return self._staged[child.id]
            limit = self._transport.block_limit(exchange, self._distributions.of(child).partitions)
            return Output(self.add_stage(child, Keep(child.id, limit)))
        shuffle_id = f"{shuffle.ID_PREFIX}{self._query_id}-{next(_stage_numbers)}"
        sent = self.add_stage(child, Send(shuffle_id, exchange.target))
        workers, partitions = self._transport.sizing.cluster.workers, exchange.target.partitions
        barrier = shuffle.barrier_task(shuffle_id, partitions, workers, tasks.finish_shuffle, shuffle_id, *sent)
        return Output(sent, self.add(barrier))

    def add_stage(self, root: Node, sink: Sink) -> list[TaskRef]:
        fragment, leaves = cut(root)
        count = self._distributions.of(root).partitions
        sizing = self._transport.sizing
        inputs: list[Sequence[Any]] = []
        reads_shuffle = False
        for leaf in leaves.values():
            if isinstance(leaf, Scan):
                splits = self._splits_of(leaf, sizing.cluster.workers)
                inputs.append([split if isinstance(split, TaskRef) else DataNode(None, split) for split in splits])
            else:
                output = self._staged[leaf.id] if isinstance(leaf, Staged) else self.add_exchange(leaf)
                inputs.append(self._readers(leaf, output, count))
                reads_shuffle |= output.barrier is not None
        stage = tasks.Stage(self._query_id, fragment, tuple(leaves), sink, sizing.settings).pickled()
        name = self._name(_label(fragment))
        added = []
        for partition in range(count):
            given = [values[partition] for values in inputs]
            added.append(self.add(Task((name, partition), tasks.run_fragment, stage, partition, *given)))
            # Left alone, Dask puts every task that shares a broadcast on the worker which happens to hold it.
            if reads_shuffle or count > 1:
                worker = sizing.cluster.workers[partition % len(sizing.cluster.workers)]
                self.places[name, partition] = Place(worker, reads_shuffle)
        self.fragment_tasks += added
        return added

    def _readers(self, leaf: Exchange | Staged, output: Output, count: int) -> Sequence[Any]:
        """What each of `count` tasks is given of `output`."""
        if output.barrier is not None:
            return [output.barrier] * count
        if isinstance(leaf, Staged):
            return [List(block) for block in output.tasks]
        if min(count, len(output.tasks)) > 1 and count * len(output.tasks) > _MOST_EDGES:
            return [self.add(Task(self._name("blocks"), tasks.as_list, *output.tasks))] * count
        return [List(*output.tasks)] * count

    def _name(self, label: str) -> str:
        return f"{label}-{self._query_id}{next(_stage_numbers):04x}"


def _label(fragment: Node) -> str:
    kinds = {type(node).__name__.lower() for node in fragment.walk()}
    return "_".join(kind for kind in ("join", "aggregate", "sort") if kind in kinds) or "scan"
