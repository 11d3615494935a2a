"""Run a join within a task: feed the algorithm, share a broadcast side's table, and make the runtime filters."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field, replace
from typing import Any

from joinshuffle.columns.batch import Batch, coalesced
from joinshuffle.execution.exchange.hot_key_finder import HotKeyFinder
from joinshuffle.execution.memory.account import Reservation
from joinshuffle.execution.operators.join.asof_join import AsofJoin
from joinshuffle.execution.operators.join.asof_matcher import AsofMatcher
from joinshuffle.execution.operators.join.build_side import BuildSide
from joinshuffle.execution.operators.join.duplicates import DuplicateWatch
from joinshuffle.execution.operators.join.match_counter import COPY_NUMBER, MatchCounter, numbered
from joinshuffle.execution.operators.join.matching import JoinSpec, Matcher, probe_all
from joinshuffle.execution.operators.join.merge_join import merge_join
from joinshuffle.execution.operators.join.payload import Payload
from joinshuffle.execution.operators.join.spilling_join import join
from joinshuffle.execution.worker.context import TaskContext
from joinshuffle.execution.worker.fragments import Read, Receive
from joinshuffle.expressions import evaluate
from joinshuffle.kernels import compile_clock
from joinshuffle.keys.membership import KeyCollector, KeyFilter
from joinshuffle.optimizer.asof_conditions import asof_terms
from joinshuffle.plan.distribution import Hashed, Replicated
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Join
from joinshuffle.plan.skew import SkewWatch
from joinshuffle.strategies import strategy_of

Stream = Callable[[Node, Set[Column], TaskContext], Iterator[Batch]]


@dataclass
class _Built:
    """This holds what was learnt from a build side. Every algorithm reads that side to its end before it probes."""

    rows: int = 0
    has_null_key: bool = False
    filters: dict[Any, KeyFilter] = field(default_factory=dict)
    table: tuple[Matcher | AsofMatcher, Reservation] | None = None  # if it is shared
    payload: Payload | None = None


class JoinTask:
    def __init__(
        self, node: Join, needed: Set[Column], task: TaskContext, stream: Stream, is_mirrored: bool = False
    ) -> None:
        """A mirrored join is a part of a split one. It builds on copies of that join's probe rows."""
        self._node, self._task, self._stream = node, task, stream
        self._counter = MatchCounter(COPY_NUMBER if is_mirrored else None)
        spec = JoinSpec.of(node, needed).counting(self._counter)
        may_explode = spec.keys and spec.emits_pairs and spec.kind.is_pairwise
        self._spec = replace(spec, duplicates=DuplicateWatch(spec.keys)) if may_explode else spec
        self._asof = AsofJoin(self._spec, asof_terms(node)) if node.kind.is_asof else None
        self._work = task.workspace(node.id)
        self._built = _Built()

    def run(self) -> Iterator[Batch]:
        return coalesced(self._counted())

    def _counted(self) -> Iterator[Batch]:
        yield from self._joined()
        metrics = self._work.metrics
        metrics.matches = self._counter.result()
        if self._spec.duplicates:
            metrics.key_output = self._spec.duplicates.result(metrics.probe_rows)

    def _joined(self) -> Iterator[Batch]:
        node, spec, work = self._node, self._spec, self._work
        assert node.method is not None
        if node.method.algorithm == "merge":
            yield from merge_join(spec, self._probe(), self._build(), work)
            return
        if isinstance(node.right, Receive) and isinstance(node.right.target, Replicated):
            once = self._task.inputs[node.right.id].once_per_worker
            shared: _Built = compile_clock.shared(once, node.id, self._build_for_all)
            if shared.table:
                self._built, (matcher, memory) = shared, shared.table
                work.metrics.build_rows, work.metrics.peak_bytes = shared.rows, memory.peak
                if isinstance(matcher, AsofMatcher):
                    assert self._asof
                    yield from self._asof.probed(matcher, self._probe(), work)
                else:
                    yield from probe_all(spec, matcher, self._probe(), work.checkpoint, shared.payload)
                return
        if self._asof:
            yield from self._asof.joined(self._probe(), self._build(), work)
        else:
            yield from join(spec, self._probe(), self._build(), work, node.method.expected_bytes)

    def _side(self, name: str) -> Iterator[Batch]:
        """Yields the rows of the "probe" or "build" side.

        A bucketed side passes no exchange, so its hot keys are looked for here.
        """
        spec, is_probe, method = self._spec, name == "probe", self._node.method
        node, columns = (self._node.left, spec.probe_input) if is_probe else (self._node.right, spec.build_input)
        batches = self._stream(node, frozenset(columns), self._task)
        if method is None or not strategy_of(self._node).uses_buckets or isinstance(node, Receive):
            yield from batches
            return
        keys = [key.left if is_probe else key.right for key in method.keys]
        finder = HotKeyFinder(SkewWatch(False, ()), Hashed.on(keys, 2), 0, self._task.partition)
        for batch in batches:
            finder.observe(batch, keys)
            yield batch
        self._work.metrics.hot_keys += [(name, key) for key in finder.found()]

    def _build_for_all(self) -> _Built:
        """Builds the table of a broadcast side, for all tasks on this worker to share.

        The result has no table if the side does not fit, and each task must then stream it in pieces.
        """
        work = self._task.workspace(self._node.id, shared=True)
        memory = work.reserve()
        side = BuildSide(self._spec, memory, work.max_entries)
        if side.fill(work.pieces(self._build())) is None:
            self._built.table = self._asof.matcher(side) if self._asof else side.matcher(), memory
            self._built.payload = Payload(self._built.table[0].rows, is_whole=True)
        return self._built

    def _build(self) -> Iterator[Batch]:
        built = self._built = _Built()
        reads = [node for node in self._node.left.walk() if isinstance(node, Read)]
        wanted = {one.name: one.build_key for read in reads for one in read.filters if one.join_id == self._node.id}
        collectors = {name: KeyCollector(key.type, self._task.filter_bytes) for name, key in wanted.items()}
        for batch in numbered(self._side("build")) if self._counter.number else self._side("build"):
            built.rows += batch.rows
            for name, collector in collectors.items():
                collector.add(evaluate(wanted[name], batch))
            if self._node.kind is JoinKind.LEFT_NULL_AWARE_ANTI:
                built.has_null_key |= evaluate(self._spec.keys[0].right, batch).null_count > 0
            yield batch
        built.filters = {name: collector.finish() for name, collector in collectors.items()}
        self._work.metrics.build_rows = built.rows

    def _probe(self) -> Iterator[Batch]:
        built, kind = self._built, self._node.kind
        # An empty build side skips the probe side only if that scans a table. Rows that were already exchanged are
        # read, so that the profile shows their spread.
        scans = any(isinstance(node, Read) for node in self._node.left.walk())
        is_futile = scans and not (built.rows or kind.keeps_unmatched_left)
        if built.has_null_key or is_futile:
            self._work.metrics.skipped_probe = True
            return
        self._task.filters.update(built.filters)
        for batch in self._side("probe"):
            self._work.metrics.probe_rows += batch.rows
            if kind is JoinKind.LEFT_NULL_AWARE_ANTI and built.rows:  # NULL NOT IN (something) is NULL
                batch = batch.filter(evaluate(self._spec.keys[0].left, batch).is_valid())
            if batch.rows:
                yield batch
