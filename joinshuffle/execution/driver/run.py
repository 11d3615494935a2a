"""Adaptive execution: the client runs a query stage by stage, and plans the rest again after each one.

A stage that has run is replaced in the plan by a `Staged` node, which holds its measured size and hot keys. Its rows
wait on the cluster until the stages that read them have run. `Run.drive` is the loop.
"""

from __future__ import annotations

import itertools
import math
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from dask.task_spec import TaskRef
from dask.typing import Key
from distributed import Client, Future

from joinshuffle.cluster.dask_internals.task_clients import running_worker
from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.execution.driver.graph import Graph, Output
from joinshuffle.execution.driver.local_tables import LocalTables
from joinshuffle.execution.driver.rounds import Computed, Rounds, next_step
from joinshuffle.execution.driver.submission import Submissions
from joinshuffle.execution.driver.transport import Transport
from joinshuffle.execution.worker.sinks import Overflow, Sink
from joinshuffle.execution.worker.tasks import Outcome
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.physical.distribute import distribute
from joinshuffle.optimizer.physical.sizing import Sizing
from joinshuffle.plan.distribution import Hashed
from joinshuffle.plan.metrics import RunMetrics, StageProgress, TaskMetrics
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Project, Query, Scan, Shared, Staged
from joinshuffle.plan.recursion import Recursion, work_table_of
from joinshuffle.plan.skew import merged_hot_keys
from joinshuffle.plan.variation import varies
from joinshuffle.sources.memory_table import MemoryTable
from joinshuffle.sources.partitioning import SMALL_TABLE_ROWS

_Result = TypeVar("_Result")
_CHECK_SECONDS = 0.5  # between two reports of progress, each with a check for lost workers


class Run:
    """A run is one attempt at a query. As a context manager, it releases what the query holds on the cluster."""

    def __init__(
        self,
        client: Client,
        local_tables: LocalTables,
        sizing: Sizing,
        query: Query,
        lost_a_worker: Callable[[], bool],
        report: Callable[[RunMetrics], None],
    ) -> None:
        """`lost_a_worker` tells whether a worker has left since the run began. `report` is given its progress."""
        self.sizing = sizing
        self._submissions = Submissions(client)
        self._local_tables = local_tables
        self._lost_a_worker, self._report = lost_a_worker, report
        self._progress: list[StageProgress] = []
        self._id = uuid.uuid4().hex[:12]
        self._start = self._last_check = time.perf_counter()
        self._observed_bytes: dict[int, float] = {}  # lower bounds for the nodes that overflowed, by id
        self._estimator = Estimator()
        self._first_plan = self._query = distribute(query, sizing, self._estimator)
        self._outputs: dict[int, Output] = {}  # where the rows of each `Staged` node are, by its id
        self._waiting: Query | None = None  # the query itself, while `compute_apart` runs another plan
        self._spared: list[Output] = []  # rows that the running plan does not read, but a later one will
        self._finished_tasks: list[TaskMetrics] = []  # of the graphs that have ended
        self._current_tasks: list[TaskMetrics] = []  # the finished tasks of the graph that is running
        self._stage_numbers = itertools.count(1)
        self._has_shuffled = False
        # A driver that is itself a task runs a small query on its own thread, which spares the round trips.
        self._is_small = running_worker() is not None and _reads_little(query.plan)
        # Dask may recompute a lost result only if it comes out the same, since other tasks have read the first one.
        self._is_reproducible = not any(map(varies, query.plan.walk()))

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *_: object) -> None:
        self._submissions.release()

    def metrics(self) -> RunMetrics:
        seconds, tasks = time.perf_counter() - self._start, self._finished_tasks + self._current_tasks
        query = self._waiting or self._query
        return RunMetrics(self._id, self.sizing.settings, self._first_plan, query, tasks, self._progress, seconds)

    def finish(self, sink: Sink) -> list[Any]:
        """Run the whole query into `sink`, and return the sink's value for each partition."""
        return self.drive(lambda graph, plan: self.fetch(graph, graph.add_stage(plan, sink)))

    def drive(self, last_stage: Callable[[Graph, Node], _Result]) -> _Result:
        """Run stages one at a time until a single graph can finish the query, and return what `last_stage` gives.

        `last_stage` is called with an empty graph and the rest of the plan. If a stage overflows its size limit, its
        estimate is raised and the query is planned again, so `last_stage` may be called more than once.
        """
        while True:
            self._estimator = Estimator(dict(self._observed_bytes))
            self._query = distribute(self._query, self.sizing, self._estimator, memory_wins=True)
            graph, tasks_before = self.new_graph(), len(self._finished_tasks)
            try:
                node = next_step(self._query.plan, graph.transport)
                if isinstance(node, Recursion):
                    self._go_on_with(Rounds(self, node).finished(self._query.plan))
                elif node:
                    self._run_stage(graph, node)
                else:
                    result = last_stage(graph, self._query.plan)
                    needs_check = not self._is_reproducible and self._submissions.has_submitted and not self._waiting
                    if needs_check and self._lost_a_worker():
                        raise Interrupted("a worker left")
                    return result
            except Overflow as overflow:
                known = self._observed_bytes.get(overflow.node_id, self.sizing.block_bytes)
                self._observed_bytes[overflow.node_id] = 2 * max(known, overflow.nbytes)
                del self._finished_tasks[tasks_before:]
            finally:
                self._submissions.release(but=self._needed_keys())

    def new_graph(self) -> Graph:
        """Return an empty graph, whose tasks may read the stages that have run."""
        waiting = [node for node in self._query.plan.walk() if isinstance(node, Staged)]
        block_bytes = sum(node.nbytes for node in waiting if self._outputs[node.id].barrier is None)
        transport = Transport(self.sizing, self._estimator, block_bytes)
        scatter = None if self._is_small else self._local_tables.scatter
        return Graph(self._id, self._stage_numbers, self._query.plan, transport, self._outputs, scatter)

    def fetch(
        self, graph: Graph, refs: Sequence[TaskRef], root: Node | None = None, most: float = math.inf
    ) -> list[Any]:
        """Run the graph, and bring the values of `refs` to the client.

        It raises `Overflow` as soon as the tasks of `root` have given more than `most` bytes in all.
        """
        values = [outcome.value for outcome in self._compute(graph, refs, (), root, most)[: len(refs)]]
        self._submissions.release(but=self._needed_keys())
        return values

    def keep(self, graph: Graph, output: Output, root: Node, most: float = math.inf) -> list[TaskMetrics]:
        """Run the graph, leave the rows of `root` on the cluster, and return the metrics of each of its partitions.

        `output` says where the graph puts those rows, and `most` limits their bytes as it does for `fetch`.
        """
        outcomes = self._compute(graph, (), [output.barrier] if output.barrier else output.tasks, root, most)
        self._outputs[root.id] = Output((), output.barrier) if output.barrier else output
        return _metrics_by_partition(outcomes, root)

    def detach(self, graph: Graph, refs: Sequence[TaskRef]) -> list[Future[Any]]:
        """Run these tasks, and leave their results on the cluster for as long as the futures live.

        Dask will not recompute a lost one, since its stages were planned for workers and hot keys that may change.
        """
        graph.fragment_tasks += refs
        self._compute(graph, (), refs, None, math.inf)
        return self._submissions.detach([ref.key for ref in refs])

    def value_of(self, kept: TaskRef) -> Any:
        """Return the value of a task whose result `keep` has left on the cluster."""
        return self._submissions.outcome_of(kept.key, self._check_workers).value

    def _check_workers(self, _: object) -> None:
        if self._lost_a_worker():
            raise Interrupted("a worker left")

    def go_on_from(self, root: Node, senders: Sequence[TaskMetrics], rest: Callable[[Node], Node]) -> None:
        """Make the rows that `keep` has left for the whole plan the input of `rest`, which `drive` then runs."""
        self._substitute(root, _measured(root, senders), self._outputs[root.id])
        self._query = replace(self._query, plan=rest(self._query.plan))

    def compute_apart(
        self, plan: Node, placement: Hashed | None, store: Callable[[Graph, Node], Output], spared: Sequence[Output]
    ) -> Computed:
        """Run another plan stage by stage while the query waits. It may read the query's stages that have run.

        `store` adds the last stage. Its rows stay until the next plan has run, and the rows in `spared` outlast this
        one. The measurements are returned, and count as the query's only if they are given to `record`.
        """
        saved = self._query, self._waiting, self._outputs, self._spared, self._observed_bytes, self._stage_numbers
        first_task, first_stage = len(self._finished_tasks), len(self._progress)
        self._waiting = self._waiting or self._query
        self._spared = [*self._spared, *spared, *self._outputs.values()]
        self._query = replace(self._query, outputs=(), placement=placement)
        # The stages of each such plan take the same numbers, since Dask's scheduler remembers every name.
        self._observed_bytes, self._stage_numbers = {}, itertools.count(first_stage + 1)
        self._go_on_with(plan)

        def last_stage(graph: Graph, root: Node) -> Staged:
            return _measured(root, self.keep(graph, store(graph, root), root))

        try:
            rows = self.drive(last_stage)
            computed = Computed(
                rows, self.output_of(rows), self._finished_tasks[first_task:], self._progress[first_stage:]
            )
        finally:
            self._query, self._waiting, self._outputs, self._spared, self._observed_bytes, self._stage_numbers = saved
        del self._finished_tasks[first_task:], self._progress[first_stage:]
        self._go_on_with(self._query.plan)
        return computed

    def record(self, computed: Computed) -> None:
        self._finished_tasks += computed.tasks
        self._progress += computed.stages

    def output_of(self, staged: Staged) -> Output:
        return self._outputs[staged.id]

    def offer(self, staged: Staged, output: Output) -> None:
        """Say where the rows of a new leaf are, for the plan that runs next."""
        self._outputs[staged.id] = output

    def _run_stage(self, graph: Graph, node: Node) -> None:
        """Run a node, or the input of an exchange, and replace it in the plan with what was measured."""
        root = node.child if isinstance(node, Exchange) else node
        output = graph.add_exchange(node) if isinstance(node, Exchange) else graph.add_in_place(node)
        sent = self.keep(graph, output, root)
        # A shuffle has already moved the rows, so its exchange is done too. Blocks can still go anywhere.
        done = node if output.barrier else root
        hot_keys = merged_hot_keys(key for task in sent for key in task.hot_keys)
        self._is_reproducible &= not any(key.is_spread for key in hot_keys)
        self._substitute(done, replace(_measured(done, sent), hot_keys=hot_keys), self._outputs[root.id])

    def _substitute(self, done: Node, staged: Staged, output: Output) -> None:
        """Put `staged` in the place of `done`. If that is a shared subquery, its other uses read the same rows."""
        self._outputs[staged.id] = output

        def substituted(node: Node) -> Node:
            if node is done:
                return staged
            if isinstance(done, Shared) and isinstance(node, Shared) and node.key == done.key:
                reuse = Staged(done, staged.rows, staged.nbytes, is_reuse=True)
                self._outputs[reuse.id] = output
                return Project(reuse, tuple(zip(node.outputs, done.outputs, strict=True)))
            return node.map_children(substituted)

        self._go_on_with(substituted(self._query.plan))

    def _go_on_with(self, plan: Node) -> None:
        """Make this the plan to run, and forget the rows that it does not read."""
        self._query = replace(self._query, plan=plan)
        self._outputs = {node.id: self._outputs[node.id] for node in plan.walk() if isinstance(node, Staged)}

    def _compute(
        self, graph: Graph, fetched: Sequence[TaskRef], kept: Sequence[TaskRef], root: Node | None, most: float
    ) -> list[Outcome]:
        """Submit the graph and wait for it, while reporting progress and watching for overflows and lost workers."""
        uses_shuffle = graph.has_shuffle or any(output.barrier for output in self._outputs.values())
        self._has_shuffled |= uses_shuffle

        stages = {name: StageProgress(name.partition("-")[0], len(refs)) for name, refs in graph.stages.items()}
        self._progress += stages.values()

        def watch(outcomes: Collection[Outcome]) -> None:
            self._current_tasks = [outcome.metrics for outcome in outcomes if outcome.metrics]
            for name, done in Counter(task.stage for task in self._current_tasks).items():
                stages[name].done = done
            if root and (sent := sum(task.sent_bytes for task in _metrics_by_partition(outcomes, root))) > most:
                raise Overflow(root.id, sent)
            if time.perf_counter() - self._last_check > _CHECK_SECONDS:
                self._last_check = time.perf_counter()
                self._report(self.metrics())
                if not self._can_dask_recover(uses_shuffle) and self._lost_a_worker():
                    raise Interrupted("a worker left")

        try:
            if self._is_small and not uses_shuffle and not self._submissions.has_submitted:
                watch(outcomes := self._submissions.compute_here(graph, fetched, kept))
            else:
                outcomes = self._submissions.compute(graph, fetched, kept, watch)
        except Overflow:
            del self._progress[len(self._progress) - len(stages) :]
            raise
        finally:
            self._current_tasks = []
        self._finished_tasks += [outcome.metrics for outcome in outcomes if outcome.metrics]
        return outcomes

    def _can_dask_recover(self, uses_shuffle: bool) -> bool:
        """Tell whether Dask could recompute what a lost worker held. Otherwise the query must start again.

        It cannot if that needs a shuffle, because the readers of a shuffle are pinned to the shuffle's workers.
        """
        needs_shuffle = uses_shuffle or (self._has_shuffled and self._submissions.has_lost(self._needed_keys()))
        return self._is_reproducible and not needs_shuffle

    def _needed_keys(self) -> set[Key]:
        """Return the keys of the results that later stages will read."""
        outputs = (*self._outputs.values(), *self._spared)
        return {ref.key for output in outputs for ref in (*output.tasks, output.barrier) if ref}


def _measured(node: Node, senders: Sequence[TaskMetrics]) -> Staged:
    return Staged(node, sum(task.sent_rows for task in senders), sum(task.sent_bytes for task in senders), id=node.id)


def _reads_little(plan: Node) -> bool:
    """Tell whether all the plan's tables are in this process's memory, and too small to be worth a second thread."""
    tables = [node.source for node in plan.walk() if isinstance(node, Scan) and not work_table_of(node)]
    return all(isinstance(table, MemoryTable) and table.rows <= SMALL_TABLE_ROWS for table in tables)


def _metrics_by_partition(outcomes: Collection[Outcome], root: Node) -> list[TaskMetrics]:
    """Return one task's metrics for each partition of `root`, even if its rows passed through several stages."""
    tasks = {task.partition: task for outcome in outcomes if (task := outcome.metrics) and task.root_id == root.id}
    return [tasks[partition] for partition in sorted(tasks)]
