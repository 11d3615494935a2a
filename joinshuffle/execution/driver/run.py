"""Adaptive execution: the client runs a query stage by stage, and plans the rest again after each one.

A stage that has run is replaced in the plan by a `Staged` node, which holds its measured size and hot keys. Its rows
wait on the cluster until the stages that read them have run. `Run.drive` is the loop.
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from distributed import Client

from joinshuffle.cluster.dask_internals.task_clients import running_worker_of
from joinshuffle.execution.driver.companions import companions
from joinshuffle.execution.driver.early_limits import trial_before
from joinshuffle.execution.driver.graph import Graph, Output
from joinshuffle.execution.driver.local_tables import LocalTables
from joinshuffle.execution.driver.roster import Roster
from joinshuffle.execution.driver.rounds import Computed, Rounds, next_step
from joinshuffle.execution.driver.runner import Runner
from joinshuffle.execution.driver.stage_kinds import FragmentStage
from joinshuffle.execution.driver.stages import Stage
from joinshuffle.execution.driver.transport import Transport
from joinshuffle.execution.worker.sinks import Overflow, Sink
from joinshuffle.explain.underway import Underway
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.physical.distribute import Distributor, distribute
from joinshuffle.optimizer.physical.sizing import Sizing
from joinshuffle.plan.distribution import Hashed
from joinshuffle.plan.metrics import Recovery, RunMetrics
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Project, Query, Scan, Shared, Staged
from joinshuffle.plan.recursion import Recursion, work_table_of
from joinshuffle.plan.skew import merged_hot_keys
from joinshuffle.settings import Settings
from joinshuffle.sources.memory_table import MemoryTable
from joinshuffle.sources.partitioning import SMALL_TABLE_ROWS

_Result = TypeVar("_Result")
_REPORT_SECONDS = 0.5


class Run:
    """A run is one attempt at a query. As a context manager, it releases what the query holds on the cluster."""

    def __init__(
        self,
        query_id: str,
        client: Client,
        local_tables: LocalTables,
        roster: Roster,
        settings: Settings,
        query: Query,
        report: Callable[[RunMetrics, Underway], object],
    ) -> None:
        """`report` is given the run's progress now and then."""
        self.sizing = Sizing(roster.cluster, settings)
        self._id, self._local_tables, self._roster, self._report = query_id, local_tables, roster, report
        self.runner = Runner(client, roster, query_id)
        self._start = self._last_report = time.perf_counter()
        self._observed_bytes: dict[int, float] = {}  # lower bounds for the nodes that overflowed, by id
        self._distributor = self._new_distributor()
        self._first_plan = self._query = self._distributor.distribute(query)
        if self._distributor.has_overruled:  # A profile compares the run with the plan that EXPLAIN shows.
            self._first_plan = self._query = distribute(query, self.sizing, self._distributor.estimator)
        self._outputs: dict[int, Output] = {}  # where the rows of each `Staged` node are, by its id
        self._waiting: Query | None = None  # the query itself, while `compute_apart` runs another plan
        self._spared: list[Output] = []  # rows that the running plan does not read, but a later one will
        self._stages: list[Stage] = []  # whose measurements count
        self._stage_numbers = itertools.count(1)
        self._has_shuffled = False
        self._tried_limits: set[int] = set()
        # A driver that is itself a task runs a small query on its own thread, which spares the round trips.
        self._is_small = running_worker_of(client) is not None and _reads_little(query.plan)

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *_: object) -> None:
        self.runner.close()

    def metrics(self) -> RunMetrics:
        roster, seconds = self._roster, time.perf_counter() - self._start
        tasks = [task for stage in self._stages for task in stage.metrics]
        progress = [found for stage in self._stages if (found := stage.progress)]
        recovery = Recovery(roster.losses, (), roster.wants_copies, roster.survey.trouble)
        query = self._waiting or self._query
        return RunMetrics(self._id, self.sizing.settings, self._first_plan, query, tasks, progress, seconds, recovery)

    def underway(self) -> Underway:
        """Describe the work that is not done. If any tasks are submitted, this asks the scheduler about them."""
        executing = self.runner.submissions.executing()
        stages = [stage for stage in self._stages if isinstance(stage, FragmentStage)]
        return Underway(
            [stage.opened(executing.get(stage, {})) for stage in stages if not stage.is_complete],
            {node: rows for stage in stages for node, rows in stage.routed_rows.items()},
            is_waiting=not (executing or self._roster.survey.usable),
        )

    def finish(self, sink: Sink) -> list[Any]:
        """Run the whole query into `sink`, and return the sink's value for each partition."""
        return self.drive(lambda graph, plan: list(self.complete(graph, graph.add_stage(plan, sink)).values))

    def drive(self, last_stage: Callable[[Graph, Node], _Result]) -> _Result:
        """Run stages one at a time until a single graph can finish the query, and return what `last_stage` gives.

        `last_stage` is called with an empty graph and the rest of the plan. If a stage overflows its size limit, its
        estimate is raised and the query is planned again, so `last_stage` may be called more than once.
        """
        while True:
            self._use_present_workers()
            self._query = self._distributor.distribute(self._query)
            graph, stages_before = self.new_graph(), len(self._stages)
            try:
                node = next_step(self._query.plan, graph.transport)
                if isinstance(node, Recursion):
                    self._go_on_with(Rounds(self, node).finished(self._query.plan))
                elif node is None:
                    return last_stage(graph, self._query.plan)
                elif not self._try_limit(graph, node):
                    self._run_stages(graph, [node, *companions(node, self._query.plan, graph.transport)])
            except Overflow as overflow:
                known = self._observed_bytes.get(overflow.node_id, self.sizing.block_bytes)
                self._observed_bytes[overflow.node_id] = 2 * max(known, overflow.nbytes)
                del self._stages[stages_before:]
                self._distributor = self._new_distributor()
            self.runner.keep_only([output.stage for output in (*self._outputs.values(), *self._spared)])

    def _use_present_workers(self) -> None:
        if self._roster.cluster != self.sizing.cluster:
            self._roster.link.check_new_workers(self._roster.survey)
            self.sizing = replace(self.sizing, cluster=self._roster.cluster)
            self._distributor = self._new_distributor()

    def _new_distributor(self) -> Distributor:
        return Distributor(self.sizing, Estimator(dict(self._observed_bytes)), memory_wins=True)

    def new_graph(self) -> Graph:
        """Return an empty graph, whose stages may read those that have run."""
        scatter = None if self._is_small else partial(self._local_tables.scatter, watch=self._watch_sending)
        transport = Transport(self.sizing, self._distributor.estimator)
        return Graph(self._id, self._stage_numbers, self._query.plan, transport, self._outputs, scatter)

    def complete(self, graph: Graph, stage: Stage, root: Node | None = None, most: float = math.inf) -> Stage:
        """Run one of the graph's stages and all that it needs, and return it.

        If it runs the fragment of `root`, this raises `Overflow` as soon as it has given more than `most` bytes.
        """

        def watch() -> None:
            if root and most < math.inf and (sent := sum(task.sent_bytes for task in stage.metrics)) > most:
                raise Overflow(root.id, sent)
            self._report_if_due()

        self._complete_all(graph, [stage], watch)
        return stage

    def _complete_all(self, graph: Graph, stages: Sequence[Stage], watch: Callable[[], None]) -> None:
        self._stages += graph.stages
        self._has_shuffled |= graph.has_shuffle
        self.runner.complete(stages, watch, here=self._is_small and not self._has_shuffled)

    def _watch_sending(self) -> None:
        self.runner.look_at_workers()
        self._report_if_due()

    def _report_if_due(self) -> None:
        if time.perf_counter() - self._last_report > _REPORT_SECONDS:
            self._last_report = time.perf_counter()
            self._report(self.metrics(), self.underway())

    def go_on_from(self, root: Node, output: Output, rest: Callable[[Node], Node]) -> None:
        """Make the rows of the whole plan, which have been left in place, the input of `rest`, for `drive` to run."""
        self._substitute(root, _measured(root, output), output)
        self._query = replace(self._query, plan=rest(self._query.plan))

    def compute_apart(self, plan: Node, placement: Hashed | None, spared: Sequence[Output] = ()) -> Computed:
        """Run another plan stage by stage while the query waits. It may read the query's stages that have run.

        Its rows stay until the next plan has run, and the rows in `spared` outlast this one. The measurements are
        returned, and count as the query's only if they are given to `record`.
        """
        saved = self._query, self._waiting, self._outputs, self._spared, self._observed_bytes, self._stage_numbers
        first_stage = len(self._stages)
        self._waiting = self._waiting or self._query
        self._spared = [*self._spared, *spared, *self._outputs.values()]
        self._query = replace(self._query, outputs=(), placement=placement)
        # The stages of each such plan take the same numbers, since Dask's scheduler remembers every name.
        self._observed_bytes, self._stage_numbers = {}, itertools.count(first_stage + 1)
        self._distributor = self._new_distributor()
        self._go_on_with(plan)

        def last_stage(graph: Graph, root: Node) -> Computed:
            self.complete(graph, (output := graph.add_blocks(root)).stage)
            return Computed(_measured(root, output), output, self._stages[first_stage:])

        try:
            computed = self.drive(last_stage)
        finally:
            self._query, self._waiting, self._outputs, self._spared, self._observed_bytes, self._stage_numbers = saved
            self._distributor = self._new_distributor()
        del self._stages[first_stage:]
        self._go_on_with(self._query.plan)
        return computed

    def record(self, computed: Computed) -> None:
        self._stages += computed.stages

    def output_of(self, staged: Staged) -> Output:
        return self._outputs[staged.id]

    def offer(self, staged: Staged, output: Output) -> None:
        """Say where the rows of a new leaf are, for the plan that runs next."""
        self._outputs[staged.id] = output

    def _try_limit(self, graph: Graph, node: Node) -> bool:
        """Tell whether a LIMIT has got its rows from a small part of this exchange's, and has so made it needless."""
        is_large = isinstance(node, Exchange) and graph.transport.uses_shuffle(node)
        found = (
            is_large
            and self.sizing.settings["exec.enable_adaptive"]
            and trial_before(node, self._query.plan, self._distributor.estimator)
        )
        if not found or found[0].id in self._tried_limits:
            return False
        limit, trial = found
        self._tried_limits.add(limit.id)
        if (computed := self.compute_apart(trial, None)).rows.rows != limit.count:
            return False
        computed.output.stage.forget_inputs()  # A second run of the trial might find too few rows.
        self.record(computed)
        self._substitute(limit, computed.rows, computed.output)
        return True

    def _run_stages(self, graph: Graph, nodes: Sequence[Node]) -> None:
        """Run nodes, or the inputs of exchanges, and replace each in the plan with what was measured."""
        outputs = [graph.add_exchange(node) if isinstance(node, Exchange) else graph.add_blocks(node) for node in nodes]
        self._complete_all(graph, [output.stage for output in outputs], self._report_if_due)
        for node, output in zip(nodes, outputs, strict=True):
            # A shuffle has already routed the rows, so its exchange is done too. Blocks can still go anywhere.
            done = node.child if isinstance(node, Exchange) and output.target is None else node
            hot_keys = merged_hot_keys(key for task in output.stage.metrics for key in task.hot_keys)
            self._substitute(done, replace(_measured(done, output), hot_keys=hot_keys), output)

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


def _measured(node: Node, output: Output) -> Staged:
    senders = output.stage.metrics
    return Staged(node, sum(task.sent_rows for task in senders), sum(task.sent_bytes for task in senders), id=node.id)


def _reads_little(plan: Node) -> bool:
    """Tell whether all the plan's tables are in this process's memory, and too small to be worth a second thread."""
    tables = [node.source for node in plan.walk() if isinstance(node, Scan) and not work_table_of(node)]
    return all(isinstance(table, MemoryTable) and table.rows <= SMALL_TABLE_ROWS for table in tables)
