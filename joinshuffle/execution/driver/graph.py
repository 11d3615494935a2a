"""Turn a plan into stages.

A plan is cut at its exchanges into fragments, and a stage runs one fragment on each of its partitions. A stage leaves
its rows on its workers in one of two ways. A shuffle routes them to their readers' partitions as it goes. Blocks are
not routed, so what reads them, and how, can be decided later. `transport` chooses between the two.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

from joinshuffle.cluster.depots import Label
from joinshuffle.execution.driver.stage_kinds import CombiningStage, FragmentStage, ReadingStage, Scatter
from joinshuffle.execution.driver.stages import Stage
from joinshuffle.execution.driver.transport import Transport
from joinshuffle.execution.exchange import range_bounds
from joinshuffle.execution.exchange.inboxes import Reading
from joinshuffle.execution.operators.window.neighbours import Summarizing
from joinshuffle.execution.worker.fragments import Receive, cut
from joinshuffle.execution.worker.self_running import SelfRunning
from joinshuffle.execution.worker.sinks import SINK_INPUT, Send, Sink, TakeSample
from joinshuffle.execution.worker.split_joins import expand
from joinshuffle.execution.worker.spread_windows import SortedRange, SpreadWindow, Summaries
from joinshuffle.execution.worker.tallying import Tallying
from joinshuffle.execution.worker.tasks import Fragment, Part
from joinshuffle.execution.worker.time_ranges import FindNearest, SampleTimes, SendByTime, TimeRanges, settled_bounds
from joinshuffle.optimizer.asof_conditions import asof_terms
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.plan.asof_terms import TimeRanged
from joinshuffle.plan.distribution import Distribution, Gathered, Hashed, Ranged, Replicated, Scattered
from joinshuffle.plan.metrics import first_stage_id
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Join, Project, RuntimeFilter, Scan, Staged, tables_under
from joinshuffle.plan.variation import varies
from joinshuffle.plan.windows import Window
from joinshuffle.sources.partitioning import even_cuts

_TASKS_PER_THREAD = 4  # Beyond this many, small partitions share a task.
_TASK_BYTES = 8 << 20
_FEWEST_COUNTED_ROWS = 5_000  # Even small inputs can hold a join up, but fewer rows than this make no skew finding.
_serial_numbers = itertools.count()

_Input = tuple[Any, Reading | None, Stage]  # its key among a task's inputs, how it is read, and what gives it


@dataclass(frozen=True)
class Output:
    """This names the stage that has some rows and, unless they are blocks, the distribution that it sent them to."""

    stage: Stage
    target: Distribution | None = None


class Graph:
    """A graph gathers the stages that run before the query is planned again. Adding one adds those that it reads."""

    def __init__(
        self,
        query_id: str,
        stage_numbers: Iterator[int],
        plan: Node,
        transport: Transport,
        staged: Mapping[int, Output],
        scatter: Scatter | None,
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
        self.has_shuffle = False
        self.stages: list[Stage] = []

    def add_exchange(self, exchange: Exchange) -> Output:
        """Add the stage that feeds an exchange, unless the graph has it already."""
        if exchange.id not in self._outputs:
            self._outputs[exchange.id] = self._add_exchange(exchange)
        return self._outputs[exchange.id]

    def add_blocks(self, root: Node, max_bytes: float = math.inf, tallying: Tallying | None = None) -> Output:
        """Add a stage whose rows stay in their partitions."""
        return Output(self.add_stage(root, Send(None, max_bytes, tallying=tallying)))

    def _add_exchange(self, exchange: Exchange) -> Output:
        child, target = exchange.child, exchange.target
        senders = self._distributions.of(child).partitions
        expected = self.transport.estimator.of(child).rows / senders
        if not self.transport.uses_shuffle(exchange):
            if isinstance(child, Staged) and self._staged[child.id].target is None:
                return self._staged[child.id]
            send = Send(None, self.transport.block_limit(exchange, senders))
            if exchange.watch and isinstance(target, Hashed) and expected * senders >= _FEWEST_COUNTED_ROWS:
                watch = replace(exchange.watch, spreads=False)
                send = replace(send, watch=watch, expected_rows=expected, hashed_by_readers=target)
            return Output(self.add_stage(child, send))
        if not isinstance(target, Ranged):
            return self._add_shuffle(child, Send(target, watch=exchange.watch, expected_rows=expected))
        child = self._materialized(child)  # The rows are read twice.
        bounds = self._add_combining(partial(range_bounds.bounds, target), self.add_stage(child, TakeSample(target)))
        return self._add_shuffle(child, Send(target, senders=senders * target.parts_ties), bounds)

    def _add_time_shuffles(self, join: Join) -> None:
        """Add stages that choose one set of ranges for both sides of an ASOF join, and send each row to its range."""
        left, right = (self._materialized(side.children[0]) for side in join.children)
        split = TimeRanges(asof_terms(join), join.kind.keeps_unmatched_right, self._distributions.of(join).partitions)
        samples = self.add_stage(left, SampleTimes(split, False)), self.add_stage(right, SampleTimes(split, True))
        cuts = self._add_combining(partial(range_bounds.bounds, split.order), *samples)
        bounds = self._add_combining(
            partial(settled_bounds, split), cuts, self.add_stage(right, FindNearest(split), cuts)
        )
        for exchange, rows in zip(join.children, (left, right), strict=True):
            send = SendByTime(split.order, ranges=split, is_build=rows is right)
            self._outputs[exchange.id] = self._add_shuffle(rows, send, bounds)

    def _add_combining(self, function: Callable[..., Any], *inputs: Stage) -> Stage:
        self.stages.append(stage := CombiningStage(self.name("bounds"), function, inputs))
        return stage

    def add_reading(self, rows: Output, parts: Sequence[Part]) -> Stage:
        self.stages.append(stage := ReadingStage(self.name("collect"), rows.stage, parts))
        return stage

    def _add_shuffle(self, root: Node, send: Send, sink_input: Stage | None = None) -> Output:
        self.has_shuffle = True
        return Output(self.add_stage(root, send, sink_input), send.target)

    def add_stage(self, root: Node, sink: Sink, sink_input: Stage | None = None) -> Stage:
        """Add a stage that runs the fragment of `root` into `sink`, which is given the value of `sink_input`."""
        body, leaves = cut(self._rewritten(root), self._distributions)
        count, cluster, settings = self._distributions.of(root).partitions, self._sizing.cluster, self._sizing.settings
        scans = {key: leaf for key, leaf in leaves.items() if isinstance(leaf, Scan)}
        inputs = [*self._add_inputs(body, leaves), *([(SINK_INPUT, None, sink_input)] if sink_input else [])]
        spans = self._spans(count, leaves.values())
        label = None
        if isinstance(sink, Send):
            label = Label(self._query_id, next(_serial_numbers), settings.spill_directory, sink.is_routed)
            if sink.is_routed:  # Its hot keys are found by task, and not by partition.
                sink = replace(sink, expected_rows=sink.expected_rows * count / len(spans))
        name, readings = self.name(self._label(body, leaves.values())), tuple(one[:2] for one in inputs)
        load = len(spans) / cluster.threads
        fragment = Fragment(self._query_id, name, body, tuple(scans), readings, sink, label, settings, count, load)
        sources, is_repeatable = [stage for *_, stage in inputs], not _may_differ(root)
        self.stages.append(FragmentStage(fragment, spans, [*scans.values()], sources, self._scatter, is_repeatable))
        return self.stages[-1]

    def _spans(self, count: int, leaves: Iterable[Node]) -> list[range]:
        """Return the partitions of each task. Many small ones share tasks, so their number costs little."""
        tasks = _TASKS_PER_THREAD * self._sizing.cluster.threads
        if count > 2 * tasks:
            plain = (leaf.origin if isinstance(leaf, Staged) and not leaf.nbytes else leaf for leaf in leaves)
            estimate = self.transport.estimator.of
            size = sum(estimate(leaf).nbytes for leaf in plain if isinstance(leaf, Scan | Staged | Exchange))
            tasks = max(tasks, math.ceil(min(size / _TASK_BYTES, count)))
        return [range(*pair) for pair in pairwise(even_cuts(count, tasks if count > 2 * tasks else count))]

    def _add_inputs(self, body: Node, leaves: Mapping[int, Node]) -> Iterator[_Input]:
        """Add the stages that a fragment reads."""
        inside, filters = {node.id for node in body.walk()}, set()
        for leaf_id, leaf in leaves.items():
            if isinstance(leaf, Scan):
                for wanted in leaf.filters:
                    if (
                        wanted.join_id not in inside
                        and wanted.name not in filters
                        and (keys := self._build_keys(wanted))
                    ):
                        filters.add(wanted.name)
                        yield wanted.name, Reading.ALL, keys.stage
                continue
            output = self.add_exchange(leaf) if isinstance(leaf, Exchange) else self._staged[leaf.id]
            if isinstance(output.target, Hashed | Ranged):
                yield leaf_id, Reading.PIECE, output.stage
            elif isinstance(output.target, Scattered) or (output.target is None and isinstance(leaf, Staged)):
                yield leaf_id, Reading.IN_PLACE, output.stage
            else:
                placed = (leaf.target or Gathered()) if isinstance(leaf, Receive) else self._distributions.of(leaf)
                yield leaf_id, Reading.SHARED if placed.partitions > 1 else Reading.ALL, output.stage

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
        self._staged[summaries.id] = self.add_blocks(Summaries((rows,), summarizing))
        return SpreadWindow.of(window, rows, summaries, summarizing)

    def _materialized(self, root: Node) -> Staged:
        """Add a stage for `root` unless it has run, and return a leaf that any number of stages may read."""
        if isinstance(root, Staged):
            return root
        self._staged[root.id] = self.add_blocks(root)
        return Staged(root, 0, 0, id=root.id)

    def _gathered(self, root: Node) -> Node:
        """Add a stage for `root`, and return a leaf that gives all its rows to the reading stage's first task."""
        leaf = Receive(root.columns, None)
        self._staged[leaf.id] = output = self.add_blocks(root)
        for stage in output.stage.inputs:  # Its rows refer to theirs by position, which another run may not keep.
            stage.is_repeatable = False
        return leaf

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
            self._outputs[wanted.name] = self.add_blocks(keys)
        return self._outputs.get(wanted.name)

    def name(self, label: str) -> str:
        """Return a name for tasks that no other tasks have."""
        return f"{label}-{self._query_id}{next(_serial_numbers):04x}"

    def _label(self, fragment: Node, leaves: Iterable[Node]) -> str:
        """Return the stage's name in Dask's task stream, such as stage2_join_lineitem_orders."""
        kinds = " ".join(type(node).__name__.lower() for node in fragment.walk())
        work = [kind for kind in ("join", "match", "aggregate", "sort", "window") if kind in kinds] or [
            "scan" if "read" in kinds else "move"
        ]
        tables = list(dict.fromkeys(table for leaf in leaves for table in tables_under(leaf)))
        words = [f"stage{next(self._stage_numbers)}", *work, *tables[:3], *["etc"] * (len(tables) > 3)]
        return "_".join(re.sub(r"\W", "", word)[:24] for word in words)


def _may_differ(node: Node) -> bool:
    """Tell whether the fragment that ends at this node may give other rows from the same input."""
    if isinstance(node, Exchange | Receive):
        return False
    return isinstance(node, SelfRunning) or varies(node) or any(map(_may_differ, node.children))
