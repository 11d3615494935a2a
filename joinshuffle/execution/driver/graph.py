"""Turn the fragments of a plan into Dask tasks."""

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
from distributed import Future

from joinshuffle.execution.driver.transport import FixedTransport, Transport
from joinshuffle.execution.exchange import p2p
from joinshuffle.execution.worker import tasks
from joinshuffle.execution.worker.fragments import Receive, cut
from joinshuffle.execution.worker.sinks import SINK_INPUT, Keep, Send, Sink, TakeSample
from joinshuffle.execution.worker.split_joins import expand
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.plan.distribution import Hashed, Ranged, Scattered
from joinshuffle.plan.nodes import Exchange, Join, Node, Project, RuntimeFilter, Scan, Shared, Staged, tables_under
from joinshuffle.sources.table import Table

_MOST_EDGES = 2_000  # between two stages; above it, one task in between keeps the graph linear
_serial_numbers = itertools.count()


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
        stage_numbers: Iterator[int],
        plan: Node,
        transport: Transport,
        staged: Mapping[int, Output],
        scatter: Callable[[Table, Sequence[Any], Sequence[str]], Sequence[TaskRef]],
    ) -> None:
        self._query_id = query_id
        self._stage_numbers = stage_numbers
        self.transport = transport
        self._builds = {node.id: node.right for node in plan.walk() if isinstance(node, Join)}
        self._outputs: dict[Any, Output] = {}
        self._shared: dict[int, tuple[Shared, Output]] = {}
        self._sizing = transport.sizing
        self._staged = dict(staged)
        self._scatter = scatter
        self._distributions = Distributions()
        self.tasks: dict[Key, Any] = {}
        self.futures: list[Future[Any]] = []  # results on the cluster that the tasks read
        self.places: dict[Key, Place] = {}
        self.fragment_tasks: list[TaskRef] = []
        self.has_shuffle = False
        self.stages: dict[str, list[TaskRef]] = {}  # by name

    def add(self, task: Task, partition: int | None = None, is_pinned: bool = False) -> TaskRef:
        """A task for a partition goes to that partition's worker: by preference, or without fail if `is_pinned`."""
        self.tasks[task.key] = task
        if partition is not None:
            workers = self._sizing.cluster.workers
            self.places[task.key] = Place(workers[partition % len(workers)], is_pinned)
        return TaskRef(task.key)

    def add_exchange(self, exchange: Exchange) -> Output:
        """The stage below an exchange, and every stage that it needs."""
        if exchange.id not in self._outputs:
            self._outputs[exchange.id] = self._add_exchange(exchange)
        return self._outputs[exchange.id]

    def add_in_place(self, root: Node) -> Output:
        """A stage whose rows stay in their partitions."""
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
            # Rows may be spread only if their join can still be planned for that.
            watch = None if isinstance(self.transport, FixedTransport) else exchange.watch
            expected = self.transport.estimator.of(child).rows / self._distributions.of(child).partitions
            return self._add_shuffle(child, Send("", target, watch=watch, expected_rows=expected))
        if not isinstance(child, Staged):  # its rows are read twice: for a sample, and to be sent
            self._staged[child.id] = self.add_materialized(child)
            child = Staged(child, 0, 0, id=child.id)
        samples = self.add_stage(child, TakeSample(target))
        name, is_fixed = self.name("bounds"), isinstance(self.transport, FixedTransport)
        choose = partial(tasks.choose_bounds_once, name) if is_fixed else tasks.choose_bounds
        bounds = self.add(Task(name, choose, target, *samples))
        return self._add_shuffle(child, Send("", target), bounds)

    def add_materialized(self, root: Node, max_bytes: float = math.inf) -> Output:
        return self._add_shuffle(root, Send("", Scattered(self._distributions.of(root).partitions), max_bytes))

    def add_materialized_in_parts(self, root: Node, parts: Hashed) -> Output:
        """Each partition becomes several, by the hash of some columns."""
        target = Scattered(self._distributions.of(root).partitions * parts.partitions)
        return self._add_shuffle(root, Send("", target, parts=parts))

    def _add_shuffle(self, root: Node, send: Send, sink_input: TaskRef | None = None) -> Output:
        self.has_shuffle = True
        name = f"{p2p.ID_PREFIX}{self._query_id}-{next(_serial_numbers)}"
        sent = self.add_stage(root, replace(send, shuffle_id=name), sink_input)
        barrier = p2p.barrier_task(name, send.target.partitions, self._sizing, tasks.finish_shuffle, name, *sent)
        return Output(sent, self.add(barrier))

    def add_stage(self, root: Node, sink: Sink, sink_input: TaskRef | None = None) -> list[TaskRef]:
        fragment, leaves = cut(self._expanded(root), self._distributions)
        count, workers = self._distributions.of(root).partitions, self._sizing.cluster.workers
        inputs: dict[Any, Sequence[Any]] = {} if sink_input is None else {SINK_INPUT: [sink_input] * count}
        is_pinned, inside = False, {node.id for node in fragment.walk()}
        for leaf_id, leaf in leaves.items():
            if isinstance(leaf, Scan):
                inputs[leaf_id] = self._splits(leaf)
                for wanted in leaf.filters:
                    if wanted.join_id not in inside and (keys := self._build_keys(wanted)):
                        inputs[wanted.name] = [self._all_blocks(keys, count)] * count
            else:
                output = self.add_exchange(leaf) if isinstance(leaf, Exchange) else self._staged[leaf.id]
                readers = 1 if isinstance(leaf, Receive) else self._distributions.of(leaf).partitions
                inputs[leaf_id] = self._readers(leaf, output, readers)
                is_pinned |= output.barrier is not None
        per_worker = math.ceil(count / len(workers))
        stage = tasks.Stage(self._query_id, fragment, tuple(inputs), sink, self._sizing.settings, per_worker).pickled()
        name, added = self.name(self._label(fragment, leaves.values())), []
        for partition in range(count):
            given = [values[partition] if partition < len(values) else None for values in inputs.values()]
            task = Task((name, partition), tasks.run_fragment, stage, partition, *given)
            # Left alone, Dask puts every task that shares a broadcast on the worker which happens to hold it.
            added.append(self.add(task, partition if is_pinned or count > 1 else None, is_pinned))
        self.fragment_tasks += added
        self.stages[name] = added
        return added

    def _splits(self, scan: Scan) -> Sequence[Any]:
        """Return the argument that gives each task of a scan its split."""
        table = cast(Table, scan.source)
        inputs = table.scan_inputs([field for _, field in scan.fields], scan.partitions)
        self.tasks.update(inputs.tasks)
        self.futures += inputs.futures
        if inputs.must_be_sent:
            return self._scatter(table, inputs.splits, self._sizing.cluster.workers)
        return [split if isinstance(split, Task) else DataNode(None, split) for split in inputs.splits]

    def _expanded(self, node: Node) -> Node:
        if isinstance(node, Shared) and isinstance(self.transport, FixedTransport):
            return self._computed_once(node)
        if isinstance(node, Join) and node.method and node.method.split:
            return expand(node, self._distributions.of(node).partitions, self._for_the_first_task)
        return node if isinstance(node, Exchange) else node.map_children(self._expanded)

    def _computed_once(self, use: Shared) -> Node:
        if use.key not in self._shared:
            self._shared[use.key] = use, self.add_materialized(use.child)
        first, output = self._shared[use.key]
        rows = Staged(first, 0, 0)
        self._staged[rows.id] = output
        return Project(rows, tuple(zip(use.outputs, first.outputs, strict=True)))

    def _for_the_first_task(self, root: Node) -> Node:
        leaf = Receive(root.columns, None)
        self._staged[leaf.id] = Output(self.add_stage(root, Keep(math.inf)))
        return leaf

    def _readers(self, leaf: Node, output: Output, count: int) -> Sequence[Any]:
        """What each of `count` tasks is given of `output`."""
        if output.barrier is not None:
            return [output.barrier] * count
        if isinstance(leaf, Staged):
            return [List(block) for block in output.tasks]
        return [self._all_blocks(output, count)] * count

    def _all_blocks(self, output: Output, readers: int) -> Any:
        if min(readers, len(output.tasks)) > 1 and readers * len(output.tasks) > _MOST_EDGES:
            return self.add(Task(self.name("blocks"), tasks.as_list, *output.tasks))
        return List(*output.tasks)

    def _build_keys(self, wanted: RuntimeFilter) -> Output | None:
        """Blocks with the keys of a build side that is in another fragment, if they are few enough to send around."""
        build = self._builds[wanted.join_id]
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
        return f"{label}-{self._query_id}{next(_serial_numbers):04x}"

    def _label(self, fragment: Node, leaves: Iterable[Node]) -> str:
        """What Dask's task stream shows, such as stage2_join_lineitem_orders."""
        kinds = " ".join(type(node).__name__.lower() for node in fragment.walk())
        work = [kind for kind in ("join", "aggregate", "sort") if kind in kinds] or [
            "scan" if "read" in kinds else "move"
        ]
        tables = list(dict.fromkeys(table for leaf in leaves for table in tables_under(leaf)))
        words = [f"stage{next(self._stage_numbers)}", *work, *tables[:3], *["etc"] * (len(tables) > 3)]
        return "_".join(re.sub(r"\W", "", word)[:24] for word in words)
