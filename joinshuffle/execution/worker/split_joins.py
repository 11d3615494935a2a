"""Rewrite a shuffle join whose hot keys were spread over all partitions as several ordinary joins.

A hot key has too many rows for one task, so its sender dealt them out to all partitions. Their partners on the other
side must then be in every partition too. These words are used here:

    hot rows     the rows of a spread key, on the side that spread it
    copies       the other side's rows of that key, which are broadcast
    cold rows    the rows of all other keys, which the exchange placed by hash as usual

The result is the union of these parts:

    1. the cold rows of both sides, joined as usual
    2. for each side that has hot rows: those rows, joined with the copies
    3. if the join's output depends on whether a copy has a match: the output for the copies, made by one task

No task knows by itself whether a copy has a match, so for part 3 an earlier stage asks every partition.
Most often only the probe side has hot rows. One join then does parts 1 and 2, and reads the probe side just once.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.views import values
from joinshuffle.common.caching import cached_property
from joinshuffle.execution.operators.join.match_counter import COPY_NUMBER, MatchCounter, numbered
from joinshuffle.execution.operators.join.matching import JoinSpec
from joinshuffle.execution.operators.join.spilling_join import join as join_streams
from joinshuffle.execution.worker.context import TaskContext
from joinshuffle.execution.worker.join_task import JoinTask, Stream
from joinshuffle.execution.worker.self_running import SelfRunning
from joinshuffle.expressions import call, literal
from joinshuffle.plan.distribution import Replicated
from joinshuffle.plan.expressions import FALSE, TRUE, Column, Expr
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.metrics import Matches
from joinshuffle.plan.node_base import Node, new_node_id
from joinshuffle.plan.nodes import Exchange, Filter, Join, Project
from joinshuffle.plan.types import BIGINT, BOOLEAN

# These columns have fixed ids, which are negative so that no column of a plan has them.
_BITS = Column("matched", pa.uint8(), id=-1000)
_IS_COPY = Column("is a copy", BOOLEAN, id=-1002)
_WITHOUT_UNMATCHED_BUILD = {JoinKind.FULL: JoinKind.LEFT, JoinKind.RIGHT: JoinKind.INNER}


@dataclass(frozen=True, eq=False)
class SplitJoin(SelfRunning):
    """This node is the union of the parts.

    It has the id of the join that it replaces, and reports their metrics as that join's.
    """

    outputs: tuple[Column, ...]
    mirrored: frozenset[int]  # the ids of the parts whose probe side is that join's build side
    partitions: int

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.outputs

    def run(self, needed: Set[Column], task: TaskContext, stream: Stream) -> Iterator[Batch]:
        matches = Matches()
        for position, part in enumerate(self.inputs):
            if isinstance(part, Join) and part.id in self.mirrored:
                yield from task.measured(part.id, JoinTask(part, needed, task, stream, is_mirrored=True).run())
            else:
                yield from stream(part, needed, task)
            self._add_metrics(part, builds_on_copies=position > 0, task=task)
            matches += task.metrics_of(part.id).matches or Matches()
        task.metrics_of(self.id).matches = replace(matches, sharing_tasks=self.partitions if matches.of_copies else 0)

    def _add_metrics(self, part: Node, builds_on_copies: bool, task: TaskContext) -> None:
        """Adds a part's metrics to the join's.

        Every task reads the copies. The first counts them as rows of their side, and the others as copied rows.
        """
        total, metrics = task.metrics_of(self.id), task.metrics_of(part.id)
        probed, built = metrics.probe_rows, metrics.build_rows
        if task.partition and builds_on_copies:
            total.copied_rows, built = total.copied_rows + built, 0
        if task.partition and isinstance(part, Join) and isinstance(part.right, WithCopies):
            total.copied_rows = task.metrics_of(part.right.inputs[1].id).rows
            built -= total.copied_rows
        total.probe_rows += built if part.id in self.mirrored else probed
        total.build_rows += probed if part.id in self.mirrored else built
        total.absorb(metrics)


@dataclass(frozen=True, eq=False)
class WithCopies(SelfRunning):
    """This node is the build side of the join that does parts 1 and 2 at once: its cold rows, and then the copies."""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.inputs[0].columns

    def run(self, needed: Set[Column], task: TaskContext, stream: Stream) -> Iterator[Batch]:
        for part in self.inputs:
            yield from stream(part, needed, task)


@dataclass(frozen=True, eq=False)
class MatchedCopies(SelfRunning):
    """This node is the stage before part 3. It gives a bit for each copy: whether it matches this task's hot rows."""

    spec: JoinSpec

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (_BITS,)

    def run(self, needed: Set[Column], task: TaskContext, stream: Stream) -> Iterator[Batch]:
        hot, copies = self.inputs
        spec = replace(self.spec, kind=JoinKind.RIGHT_SEMI, probe_output=(), build_output=(COPY_NUMBER,), mark=None)
        spec = replace(spec, build_input=(*spec.build_input, COPY_NUMBER))

        def built() -> Iterator[Batch]:
            return numbered(stream(copies, frozenset(spec.build_input), task))

        matched = np.zeros(sum(batch.rows for batch in built()), np.bool_)
        probe = stream(hot, frozenset(spec.probe_input), task)
        for rows in (itertools.islice(probe, 1), probe):  # the first batch nearly always matches every copy
            if not matched.all():
                for batch in join_streams(spec, rows, built(), task.workspace(self.id)):
                    matched[values(batch[COPY_NUMBER], np.int64)] = True
        bits = np.packbits(matched)
        yield Batch({_BITS.id: pa.array(bits)}, len(bits))


@dataclass(frozen=True, eq=False)
class SettledCopies(SelfRunning):
    """This node is part 3.

    The first task combines the bits of all tasks, and emits the copies that the kind of join asks for.
    """

    spec: JoinSpec
    is_mirrored: bool

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.spec.probe_output + self.spec.build_output + ((self.spec.mark,) if self.spec.mark else ())

    def run(self, needed: Set[Column], task: TaskContext, stream: Stream) -> Iterator[Batch]:
        copies, bits, hot = self.inputs
        metrics = task.metrics_of(self.id)
        is_alone = not self.spec.kind.emits_left  # then there is no part 2 to count the hot rows and the copies
        if is_alone:
            self._count(hot, copies, task, stream)
        if task.partition:
            return
        answers = [values(batch[_BITS], np.uint8) for batch in task.inputs[bits.id].batches(None, 0)]
        matched = np.unpackbits(np.bitwise_or.reduce(answers)).view(np.bool_) if answers else np.zeros(0, np.bool_)
        start = 0
        for batch in stream(copies, frozenset(self.spec.build_output), task):
            yield from self.spec.settle_build(batch, matched[start : start + batch.rows])
            start += batch.rows
        metrics.build_rows = start if is_alone else 0
        if is_alone and self.is_mirrored and self.spec.residual:
            metrics.matches = Matches(int(np.count_nonzero(matched)), None)

    def _count(self, hot: Node, copies: Node, task: TaskContext, stream: Stream) -> None:
        """Counts the hot rows, and the matches too if that takes just a look-up of each row's key."""
        metrics = task.metrics_of(self.id)
        if self.spec.residual:
            metrics.probe_rows = sum(batch.rows for batch in stream(hot, frozenset(), task))
            metrics.matches = Matches(0 if self.is_mirrored else None, None)
            return

        def probed() -> Iterator[Batch]:
            for batch in stream(hot, frozenset(spec.probe_input), task):
                metrics.probe_rows += batch.rows
                yield batch

        counter = MatchCounter(COPY_NUMBER if self.is_mirrored else None)
        spec = replace(self.spec, kind=JoinKind.RIGHT_SEMI, build_output=(), mark=None).counting(counter)
        built = numbered(stream(copies, frozenset(spec.build_input), task))
        for _ in join_streams(spec, probed(), (b.select(spec.build_input) for b in built), task.workspace(self.id)):
            pass
        metrics.matches = counter.result()


def expand(join: Join, partitions: int, run_first: Callable[[Node], Node]) -> SplitJoin:
    """Returns the union of the parts of a join that has a `split`.

    `run_first` makes a node an earlier stage, and returns a leaf with all its rows.
    """
    assert join.method is not None and join.method.split is not None
    split, plain = join.method.split, replace(join, method=replace(join.method, split=None))
    probe_keys, build_keys = [key.left for key in split.keys], [key.right for key in split.keys]
    all_hashes = split.probe_hashes | split.build_hashes
    cold_probe = Filter(join.left, (call("not", _hash_is_among(probe_keys, all_hashes)),))
    cold_build = Filter(join.right, (call("not", _hash_is_among(build_keys, all_hashes)),))
    parts: list[Node] = [replace(plain, left=cold_probe, right=cold_build, id=new_node_id())]
    mirrored: set[int] = set()
    # Hot rows always probe, so the join is mirrored for those of its build side.
    for is_mirrored, oriented, hot_keys, copied_keys, hashes in (
        (False, plain, probe_keys, build_keys, split.probe_hashes),
        (True, plain.mirrored(), build_keys, probe_keys, split.build_hashes),
    ):
        if not hashes:
            continue
        hot = Filter(oriented.left, (_hash_is_among(hot_keys, hashes),))
        # The id follows from the join's, so that a later plan finds what was noted under it if the copies overflow.
        copied = Filter(oriented.right, (_hash_is_among(copied_keys, hashes),), id=-1 - 2 * join.id - is_mirrored)
        copies = Exchange(copied, Replicated(partitions))
        spec, earlier = JoinSpec.of(oriented, frozenset(oriented.columns)), len(parts)
        if not split.build_hashes and plain.kind.emits_left:  # parts 1 and 2 in one
            parts = [_with_copies(plain, cold_build, copies)]
        elif oriented.kind.emits_left:  # part 2, which leaves the unmatched copies to part 3
            kind = _WITHOUT_UNMATCHED_BUILD.get(oriented.kind, oriented.kind)
            parts.append(replace(oriented, left=hot, right=copies, kind=kind, id=new_node_id()))
        if spec.tracks_build:  # part 3
            parts.append(SettledCopies((copies, run_first(MatchedCopies((hot, copies), spec)), hot), spec, is_mirrored))
        if is_mirrored:
            mirrored.update(part.id for part in parts[earlier:])
    return SplitJoin(tuple(parts), join.columns, frozenset(mirrored), partitions, id=join.id)


def _with_copies(join: Join, cold: Node, copies: Node) -> Join:
    """Build on the cold rows and the copies. An outer join has the copies marked, and leaves them to part 3."""
    assert join.method is not None
    if not join.kind.keeps_unmatched_right:
        return replace(join, right=WithCopies((cold, copies)), id=new_node_id())
    marked = Project.adding(cold, (_IS_COPY, FALSE)), Project.adding(copies, (_IS_COPY, TRUE))
    return replace(join, right=WithCopies(marked), method=replace(join.method, is_copy=_IS_COPY), id=new_node_id())


def _hash_is_among(keys: Sequence[Expr], hashes: Set[int]) -> Expr:
    return call("in", call("hash", *keys), *(literal(word, BIGINT) for word in sorted(hashes)))
