"""Drive one attempt at a query from the client, stage by stage."""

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

from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.execution.driver.graph import Graph, Output
from joinshuffle.execution.driver.local_tables import LocalTables
from joinshuffle.execution.driver.submission import Submissions
from joinshuffle.execution.driver.transport import Transport
from joinshuffle.execution.worker.sinks import Overflow, Sink
from joinshuffle.execution.worker.tasks import Outcome
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.physical.distribute import distribute
from joinshuffle.optimizer.physical.sizing import Sizing
from joinshuffle.plan.metrics import RunMetrics, StageProgress, TaskMetrics
from joinshuffle.plan.nodes import Exchange, Node, Project, Query, Shared, Staged
from joinshuffle.plan.skew import merged_hot_keys
from joinshuffle.plan.variation import varies

_Result = TypeVar("_Result")
_CHECK_SECONDS = 0.5


class Run:
    """A context manager: leaving it releases all that the query holds on the cluster."""

    def __init__(
        self,
        client: Client,
        local_tables: LocalTables,
        sizing: Sizing,
        query: Query,
        lost_a_worker: Callable[[], bool],
        report: Callable[[RunMetrics], None],
    ) -> None:
        self.sizing = sizing
        self._submissions = Submissions(client)
        self._local_tables = local_tables
        self._lost_a_worker, self._report = lost_a_worker, report
        self._stages: list[StageProgress] = []
        self._id = uuid.uuid4().hex[:12]
        self._start = self._checked = time.perf_counter()
        self._least_bytes: dict[int, float] = {}
        self._estimator = Estimator()
        self._planned = self._query = distribute(query, sizing, self._estimator)
        self._staged: dict[int, Output] = {}
        self._tasks: list[TaskMetrics] = []
        self._running: list[TaskMetrics] = []  # the finished tasks of the graph that is running
        self._stage_numbers = itertools.count(1)
        self._has_shuffled = False
        # If a task may give other rows when it runs again, some of its readers would have had the old ones.
        self._is_reproducible = not any(map(varies, query.plan.walk()))

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *_: object) -> None:
        self._submissions.release()

    def metrics(self) -> RunMetrics:
        seconds, tasks = time.perf_counter() - self._start, self._tasks + self._running
        return RunMetrics(self._id, self.sizing.settings, self._planned, self._query, tasks, self._stages, seconds)

    def finish(self, sink: Sink) -> list[Any]:
        """Run the whole query into `sink`. Returns the sink's value for each partition."""
        return self.drive(lambda graph, plan: self.fetch(graph, graph.add_stage(plan, sink)))

    def drive(self, last_stage: Callable[[Graph, Node], _Result]) -> _Result:
        """Run each stage that runs alone, planning again after it, and then hand over what is left of the plan."""
        while True:
            self._estimator = Estimator(dict(self._least_bytes))
            self._query = distribute(self._query, self.sizing, self._estimator, memory_wins=True)
            graph, measured = self.new_graph(), len(self._tasks)
            try:
                if node := graph.transport.next_stage(self._query.plan):
                    self._stage(graph, node)
                else:
                    result = last_stage(graph, self._query.plan)
                    if not self._is_reproducible and self._lost_a_worker():
                        raise Interrupted("a worker left")
                    return result
            except Overflow as overflow:
                known = self._least_bytes.get(overflow.node_id, self.sizing.block_bytes)
                self._least_bytes[overflow.node_id] = 2 * max(known, overflow.nbytes)
                del self._tasks[measured:]
            finally:
                self._submissions.release(but=self._held())

    def new_graph(self) -> Graph:
        waiting = [node for node in self._query.plan.walk() if isinstance(node, Staged)]
        held = sum(node.nbytes for node in waiting if self._staged[node.id].barrier is None)
        transport = Transport(self.sizing, self._estimator, held)
        return Graph(
            self._id, self._stage_numbers, self._query.plan, transport, self._staged, self._local_tables.scatter
        )

    def fetch(
        self, graph: Graph, refs: Sequence[TaskRef], root: Node | None = None, most: float = math.inf
    ) -> list[Any]:
        """The values of these tasks. If `root` gives over `most` bytes in all, raises `Overflow` when that shows."""
        values = [outcome.value for outcome in self._compute(graph, refs, (), root, most)[: len(refs)]]
        self._submissions.release(but=self._held())
        return values

    def keep(self, graph: Graph, output: Output, root: Node, most: float = math.inf) -> list[TaskMetrics]:
        """Leave the rows of `root` on the cluster. Returns the metrics of the tasks that sent them, by partition."""
        outcomes = self._compute(graph, (), [output.barrier] if output.barrier else output.tasks, root, most)
        self._staged[root.id] = Output((), output.barrier) if output.barrier else output
        return _senders(outcomes, root)

    def detach(self, graph: Graph, refs: Sequence[TaskRef]) -> list[Future[Any]]:
        """Run these tasks, and leave their results on the cluster for as long as the futures live.

        Dask cannot make one again by itself: their stages were planned for workers and hot keys that may not recur.
        """
        graph.fragment_tasks += refs
        self._compute(graph, (), refs, None, math.inf)
        return self._submissions.detach([ref.key for ref in refs])

    def _stage(self, graph: Graph, node: Node) -> None:
        """Run a node, or what is below an exchange, and put a `Staged` in its place."""
        root = node.child if isinstance(node, Exchange) else node
        output = graph.add_exchange(node) if isinstance(node, Exchange) else graph.add_in_place(node)
        sent = self.keep(graph, output, root)
        output, origin = self._staged[root.id], node if output.barrier else root
        rows, nbytes = sum(task.sent_rows for task in sent), sum(task.sent_bytes for task in sent)
        staged = Staged(
            origin, rows, nbytes, merged_hot_keys(key for task in sent for key in task.hot_keys), id=origin.id
        )
        self._is_reproducible &= not any(key.is_spread for key in staged.hot_keys)
        self._staged[staged.id] = output

        def substituted(other: Node) -> Node:
            if (
                isinstance(origin, Shared)
                and isinstance(other, Shared)
                and other is not origin
                and other.key == origin.key
            ):
                again = Staged(origin, staged.rows, staged.nbytes, is_reuse=True)
                self._staged[again.id] = output
                return Project(again, tuple(zip(other.outputs, origin.outputs, strict=True)))
            return staged if other is origin else other.map_children(substituted)

        self._query = replace(self._query, plan=substituted(self._query.plan))
        self._staged = {node.id: self._staged[node.id] for node in self._query.plan.walk() if isinstance(node, Staged)}

    def _compute(
        self, graph: Graph, fetched: Sequence[TaskRef], kept: Sequence[TaskRef], root: Node | None, most: float
    ) -> list[Outcome]:
        is_pinned = graph.has_shuffle or any(output.barrier for output in self._staged.values())
        self._has_shuffled |= is_pinned

        stages = {name: StageProgress(name.partition("-")[0], len(refs)) for name, refs in graph.stages.items()}
        self._stages += stages.values()

        def watch(outcomes: Collection[Outcome]) -> None:
            self._running = [outcome.metrics for outcome in outcomes if outcome.metrics]
            for name, done in Counter(task.stage for task in self._running).items():
                stages[name].done = done
            if root and (sent := sum(task.sent_bytes for task in _senders(outcomes, root))) > most:
                raise Overflow(root.id, sent)
            if time.perf_counter() - self._checked > _CHECK_SECONDS:
                self._checked = time.perf_counter()
                self._report(self.metrics())
                # Dask recomputes lost blocks by itself, but not by tasks that are pinned to a shuffle's workers.
                is_stuck = is_pinned or (self._has_shuffled and self._submissions.has_lost(self._held()))
                if (is_stuck or not self._is_reproducible) and self._lost_a_worker():
                    raise Interrupted("a worker left")

        try:
            outcomes = self._submissions.compute(graph, fetched, kept, watch)
        except Overflow:
            del self._stages[len(self._stages) - len(stages) :]
            raise
        finally:
            self._running = []
        self._tasks += [outcome.metrics for outcome in outcomes if outcome.metrics]
        return outcomes

    def _held(self) -> set[Key]:
        return {ref.key for output in self._staged.values() for ref in (*output.tasks, output.barrier) if ref}


def _senders(outcomes: Collection[Outcome], root: Node) -> list[TaskMetrics]:
    """Materialized rows pass through several stages, and count once."""
    tasks = {task.partition: task for outcome in outcomes if (task := outcome.metrics) and task.root_id == root.id}
    return [tasks[partition] for partition in sorted(tasks)]
