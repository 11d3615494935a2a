"""Turn a plan into Dask tasks.

A plan is cut at its exchanges into fragments, and a stage is one task for each partition of a fragment. A stage hands
on its rows in one of two ways. Few rows are blocks, which are the tasks' own results. Many go through a P2P shuffle,
whose barrier task finishes when they have all arrived. `transport` chooses between the two.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from dask.task_spec import DataNode, List, Task, TaskRef
from dask.typing import Key

from joinshuffle.execution.driver.transport import Transport
from joinshuffle.execution.exchange import p2p
from joinshuffle.execution.operators.window.neighbours import Summarizing
from joinshuffle.execution.worker import tasks
from joinshuffle.execution.worker.fragments import Receive, cut
from joinshuffle.execution.worker.sinks import SINK_INPUT, Keep, Send, Sink, TakeSample
from joinshuffle.execution.worker.split_joins import expand
from joinshuffle.execution.worker.spread_windows import SortedRange, SpreadWindow, Summaries
from joinshuffle.execution.worker.tallying import Tallying
from joinshuffle.execution.worker.time_ranges import FindNearest, SampleTimes, SendByTime, TimeRanges, settled_bounds
from joinshuffle.optimizer.asof_conditions import asof_terms
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.plan.asof_terms import TimeRanged
from joinshuffle.plan.distribution import Gathered, Ranged, Replicated, Scattered
from joinshuffle.plan.metrics import first_stage_id
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Join, Project, RuntimeFilter, Scan, Staged, tables_under
from joinshuffle.plan.windows import Window
from joinshuffle.sources.table import Table

_MOST_EDGES = 2_000  # Two stages with more dependencies than this get one task in between, to keep the graph small.
_serial_numbers = itertools.count()


@dataclass(frozen=True)
class Output:
    """This says where a stage's rows are: in a shuffle if it has a `barrier`, and otherwise in its tasks' results."""

    tasks: Sequence[TaskRef]
    barrier: TaskRef | None = None


@dataclass(frozen=True)
class Place:
    """This names the worker that a task should run on."""

    worker: str
    is_required: bool  # It is required if the task reads a shuffle's partition there, and otherwise preferred.


class Graph:
    """A graph gathers the tasks that are submitted together. Adding a stage also adds the stages that it reads."""

    def __init__(
        self,
        query_id: str,
        stage_numbers: Iterator[int],
        plan: Node,
        transport: Transport,
        staged: Mapping[int, Output],
        scatter: Callable[[Table, Sequence[Any], Sequence[str]], Sequence[TaskRef]] | None,
    ) -> None:
        """`staged` has the rows of the stages that have run, by node id.

        `scatter` sends a table from this process. Without it, the tasks carry such tables.
        """
        self._query_id = query_id
        self._stage_numbers = stage_numbers
        self.transport = transport
        self._build_sides = {node.id: node.right for node in plan.walk() if isinstance(node, Join)}
        self._outputs: dict[Any, Output] = {}  # of the stages added so far, by exchange id or runtime filter
        self._sizing = transport.sizing
        self._staged = dict(staged)
        self._scatter = scatter
        self._distributions = Distributions()
        self.tasks: dict[Key, Any] = {}
        self.places: dict[Key, Place] = {}
        self.fragment_tasks: list[TaskRef] = []
        self.has_shuffle = False
        self.stages: dict[str, list[TaskRef]] = {}  # by name

    def add(self, task: Task, partition: int | None = None, is_pinned: bool = False) -> TaskRef:
        """Add a task. One that has a `partition` prefers that partition's worker, and requires it if `is_pinned`."""
        self.tasks[task.key] = task
        if partition is not None:
            workers = self._sizing.cluster.workers
            self.places[task.key] = Place(workers[partition % len(workers)], is_pinned)
        return TaskRef(task.key)

    def add_exchange(self, exchange: Exchange) -> Output:
        """Add the stage that feeds an exchange, unless the graph has it already."""
        if exchange.id not in self._outputs:
            self._outputs[exchange.id] = self._add_exchange(exchange)
        return self._outputs[exchange.id]

    def add_in_place(self, root: Node) -> Output:
        """Add a stage whose rows stay in their partitions: as blocks if they are few, and otherwise materialized."""
        limit = self.transport.in_place_limit
        is_small = self.transport.estimator.of(root).nbytes <= limit
        return Output(self.add_stage(root, Keep(limit))) if is_small else self.add_materialized(root)

    def _add_exchange(self, exchange: Exchange) -> Output:
        child, target = exchange.child, exchange.target
        if not self.transport.uses_shuffle(exchange):
            if isinstance(child, Staged) and self._staged[child.id].barrier is None:
                return self._staged[child.id]
            limit = self.transport.block_limit(exchange, self._distributions.of(child).partitions)
            return Output(self.add_stage(child, Keep(limit)))
        if not isinstance(target, Ranged):
            expected = self.transport.estimator.of(child).rows / self._distributions.of(child).partitions
            return self._add_shuffle(child, Send("", target, watch=exchange.watch, expected_rows=expected))
        return self._add_range_shuffle(child, target)

    def _add_range_shuffle(self, child: Node, target: Ranged) -> Output:
        """Add stages that sample the rows, choose the bounds of the ranges, and send each row to its range."""
        child = self._materialized(child)  # The rows are read twice.
        samples = self.add_stage(child, TakeSample(target))
        bounds = self.add(Task(self.name("bounds"), tasks.choose_bounds, target, *samples))
        return self._add_shuffle(child, Send("", target), bounds)

    def _add_time_shuffles(self, join: Join) -> None:
        """Add stages that choose one set of ranges for both sides of an ASOF join, and send each row to its range."""
        left, right = (self._materialized(side.children[0]) for side in join.children)
        split = TimeRanges(asof_terms(join), join.kind.keeps_unmatched_right, self._distributions.of(join).partitions)
        samples = self.add_stage(left, SampleTimes(split, False)) + self.add_stage(right, SampleTimes(split, True))
        cuts = self.add(Task(self.name("bounds"), tasks.choose_bounds, split.order, *samples))
        nearest = self.add_stage(right, FindNearest(split), cuts)
        bounds = self.add(Task(self.name("bounds"), tasks.combine, partial(settled_bounds, split), cuts, *nearest))
        for exchange, rows in zip(join.children, (left, right), strict=True):
            send = SendByTime("", split.order, ranges=split, is_build=rows is right)
            self._outputs[exchange.id] = self._add_shuffle(rows, send, bounds)

    def add_materialized(self, root: Node, max_bytes: float = math.inf, tallying: Tallying | None = None) -> Output:
        """Add a stage that stores each partition on its own worker, through a shuffle, so that it can spill."""
        target = Scattered(self._distributions.of(root).partitions)
        return self._add_shuffle(root, Send("", target, max_bytes, tallying=tallying))

    def _add_shuffle(self, root: Node, send: Send, sink_input: TaskRef | None = None) -> Output:
        """Add a stage that sends its rows to a new shuffle, and that shuffle's barrier."""
        self.has_shuffle = True
        name = f"{p2p.ID_PREFIX}{self._query_id}-{next(_serial_numbers)}"
        sent = self.add_stage(root, replace(send, shuffle_id=name), sink_input)
        barrier = p2p.barrier_task(name, send.target.partitions, self._sizing, tasks.finish_shuffle, name, *sent)
        return Output(sent, self.add(barrier))

    def add_stage(self, root: Node, sink: Sink, sink_input: TaskRef | None = None) -> list[TaskRef]:
        """Add a task for each partition of `root`, which runs its fragment into `sink`. All are given `sink_input`."""
        fragment, leaves = cut(self._rewritten(root), self._distributions)
        count, workers = self._distributions.of(root).partitions, self._sizing.cluster.workers
        inputs, reads_shuffle = self._add_inputs(fragment, leaves, count)
        if sink_input is not None:
            inputs = {SINK_INPUT: [sink_input] * count, **inputs}
        per_worker = math.ceil(count / len(workers))
        name, added = self.name(self._label(fragment, leaves.values())), []
        stage = tasks.Stage(
            self._query_id, name, fragment, tuple(inputs), sink, self._sizing.settings, per_worker
        ).pickled()
        for partition in range(count):
            given = [values[partition] if partition < len(values) else None for values in inputs.values()]
            task = Task((name, partition), tasks.run_fragment, stage, partition, *given)
            # Left alone, Dask puts every task that shares a broadcast on the worker which happens to hold it.
            added.append(self.add(task, partition if reads_shuffle or count > 1 else None, is_pinned=reads_shuffle))
        self.fragment_tasks += added
        self.stages[name] = added
        return added

    def _add_inputs(
        self, fragment: Node, leaves: Mapping[int, Node], count: int
    ) -> tuple[dict[Any, Sequence[Any]], bool]:
        """Add what a fragment reads. Return each input's arguments by partition, and whether any is a shuffle."""
        inputs: dict[Any, Sequence[Any]] = {}
        reads_shuffle, inside = False, {node.id for node in fragment.walk()}
        for leaf_id, leaf in leaves.items():
            if isinstance(leaf, Scan):
                inputs[leaf_id] = self._splits(leaf)
                for wanted in leaf.filters:
                    if wanted.join_id not in inside and (keys := self._build_keys(wanted)):
                        inputs[wanted.name] = [self._all_blocks(keys, count)] * count
            else:
                output = self.add_exchange(leaf) if isinstance(leaf, Exchange) else self._staged[leaf.id]
                placed = (leaf.target or Gathered()) if isinstance(leaf, Receive) else self._distributions.of(leaf)
                inputs[leaf_id] = self._arguments(leaf, output, placed.partitions)
                reads_shuffle |= output.barrier is not None
        return inputs, reads_shuffle

    def _splits(self, scan: Scan) -> Sequence[Any]:
        """Return the argument that gives each task of a scan its split."""
        table = cast(Table, scan.source)
        inputs = table.scan_inputs([field for _, field in scan.fields], scan.partitions)
        self.tasks.update(inputs.tasks)
        if inputs.must_be_sent and self._scatter:
            return self._scatter(table, inputs.splits, self._sizing.cluster.workers)
        return [split if isinstance(split, Task) else DataNode(None, split) for split in inputs.splits]

    def _rewritten(self, node: Node) -> Node:
        """Rewrite a fragment's skewed joins and spread windows, which need stages of their own."""
        if isinstance(node, Window) and node.is_spread:
            return self._spread(node)
        if isinstance(node, Join) and isinstance(self._distributions.of(node.left), TimeRanged):
            self._add_time_shuffles(node)
        if isinstance(node, Join) and node.method and node.method.split:
            return expand(node, self._distributions.of(node).partitions, self._gathered)
        return node if isinstance(node, Exchange) else node.map_children(self._rewritten)

    def _spread(self, window: Window) -> Node:
        """Add the stages that sort and summarize a window's ranges, and return the node that reads both."""
        rows = self._materialized(SortedRange((window.child,), window.sort_keys, id=first_stage_id(window.id)))
        summarizing = Summarizing.of(window)
        summaries = Receive(summarizing.columns, Replicated(self._distributions.of(rows).partitions))
        self._staged[summaries.id] = Output(self.add_stage(Summaries((rows,), summarizing), Keep(math.inf)))
        return SpreadWindow.of(window, rows, summaries, summarizing)

    def _materialized(self, root: Node) -> Staged:
        """Add a stage for `root` unless it has run, and return a leaf that any number of stages may read."""
        if isinstance(root, Staged):
            return root
        self._staged[root.id] = self.add_materialized(root)
        return Staged(root, 0, 0, id=root.id)

    def _gathered(self, root: Node) -> Node:
        """Add a stage for `root`, and return a leaf that gives all its rows to the reading stage's first task."""
        leaf = Receive(root.columns, None)
        self._staged[leaf.id] = Output(self.add_stage(root, Keep(math.inf)))
        return leaf

    def _arguments(self, leaf: Node, output: Output, count: int) -> Sequence[Any]:
        """Return the argument through which each of `count` tasks reads `output`."""
        if output.barrier is not None:
            return [output.barrier] * count
        if isinstance(leaf, Staged):
            return [List(block) for block in output.tasks]
        return [self._all_blocks(output, count)] * count

    def _all_blocks(self, output: Output, readers: int) -> Any:
        """Return an argument that gives a task every block of `output`."""
        if min(readers, len(output.tasks)) > 1 and readers * len(output.tasks) > _MOST_EDGES:
            return self.add(Task(self.name("blocks"), tasks.as_list, *output.tasks))
        return List(*output.tasks)

    def _build_keys(self, wanted: RuntimeFilter) -> Output | None:
        """Return blocks with the keys for a runtime filter whose join is in another fragment.

        It returns None if the build side's keys are not available yet, or are too many to send to every task.
        """
        build = self._build_sides[wanted.join_id]
        if isinstance(build, Exchange) and not self.transport.uses_shuffle(build):
            return self.add_exchange(build)
        rows = build.child if isinstance(build, Exchange) else build
        if not isinstance(rows, Staged):
            return None
        keys = Project(rows, tuple((column, column) for column in wanted.build_key.columns))
        if (
            wanted.name not in self._outputs
            and self.transport.estimator.of(keys).nbytes <= self._sizing.block_bytes / 2
        ):
            self._outputs[wanted.name] = Output(self.add_stage(keys, Keep(math.inf)))
        return self._outputs.get(wanted.name)

    def name(self, label: str) -> str:
        """Return a name for tasks that no other tasks have."""
        return f"{label}-{self._query_id}{next(_serial_numbers):04x}"

    def _label(self, fragment: Node, leaves: Iterable[Node]) -> str:
        """Return the stage's name in Dask's task stream, such as stage2_join_lineitem_orders."""
        kinds = " ".join(type(node).__name__.lower() for node in fragment.walk())
        work = [kind for kind in ("join", "aggregate", "sort", "window") if kind in kinds] or [
            "scan" if "read" in kinds else "move"
        ]
        tables = list(dict.fromkeys(table for leaf in leaves for table in tables_under(leaf)))
        words = [f"stage{next(self._stage_numbers)}", *work, *tables[:3], *["etc"] * (len(tables) > 3)]
        return "_".join(re.sub(r"\W", "", word)[:24] for word in words)
