"""A shuffle join whose hot keys are spread over all partitions, as several ordinary joins.

    the cold rows of both sides, joined as usual
    for each side that has hot keys:
        its hot rows, wherever they are, joined with a broadcast copy of the other side's rows of those keys
        if the join keeps or marks that other side's rows: the copies, settled once

In the common case, where only the probe side has hot keys and its rows are emitted, one join does: its build side is
the cold rows and the copies, and the probe side is read just once.

No task knows by itself whether a copy has a match, so a stage before the join asks every partition.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import values
from joinshuffle.common.caching import cached_property
from joinshuffle.execution.operators.join.matching import JoinSpec
from joinshuffle.execution.operators.join.spilling_join import join as join_streams
from joinshuffle.execution.worker.context import TaskContext
from joinshuffle.execution.worker.join_task import Stream
from joinshuffle.expressions import call, literal
from joinshuffle.plan.distribution import Replicated
from joinshuffle.plan.expressions import FALSE, TRUE, Column, Expr
from joinshuffle.plan.nodes import Exchange, Filter, Join, JoinKind, Nary, Node, Project, new_node_id
from joinshuffle.plan.types import BIGINT, BOOLEAN

_BITS = Column("matched", pa.uint8(), id=-1000)
_NUMBER = Column("copy", BIGINT, id=-1001)
_IS_COPY = Column("is a copy", BOOLEAN, id=-1002)
_WITHOUT_BUILD_ROWS = {JoinKind.FULL: JoinKind.LEFT, JoinKind.RIGHT: JoinKind.INNER}


@dataclass(frozen=True, eq=False)
class SplitJoin(Nary):
    """The rows of all its inputs, under the id of the join that it stands for."""

    outputs: tuple[Column, ...]
    mirrored: frozenset[int]  # the inputs whose probe side is that join's build side

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.outputs

    def run(self, needed: Set[Column], task: TaskContext, stream: Stream) -> Iterator[Batch]:
        total = task.metrics_of(self.id)
        for position, part in enumerate(self.inputs):
            yield from stream(part, needed, task)
            metrics = task.metrics_of(part.id)
            probed, built = metrics.probe_rows, metrics.build_rows
            if position and task.partition:  # each copy counts as a row of its side once
                total.copied_rows, built = total.copied_rows + built, 0
            if isinstance(part, Join) and isinstance(part.right, WithCopies) and task.partition:
                total.copied_rows = task.metrics_of(part.right.inputs[1].id).rows
                built -= total.copied_rows
            total.probe_rows += built if part.id in self.mirrored else probed
            total.build_rows += probed if part.id in self.mirrored else built
            total.absorb(metrics)


@dataclass(frozen=True, eq=False)
class WithCopies(Nary):
    """A side's cold rows, and then the copies."""

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.inputs[0].columns

    def run(self, needed: Set[Column], task: TaskContext, stream: Stream) -> Iterator[Batch]:
        for part in self.inputs:
            yield from stream(part, needed, task)


@dataclass(frozen=True, eq=False)
class MatchedCopies(Nary):
    """A bit for each copy: whether it matches a hot row of this partition. Its inputs are those rows and the copies."""

    spec: JoinSpec

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (_BITS,)

    def run(self, needed: Set[Column], task: TaskContext, stream: Stream) -> Iterator[Batch]:
        spec = replace(self.spec, kind=JoinKind.RIGHT_SEMI, probe_output=(), build_output=(_NUMBER,), mark=None)
        spec = replace(spec, build_input=(*spec.build_input, _NUMBER))

        def numbered() -> Iterator[Batch]:
            start = 0
            for batch in stream(self.inputs[1], frozenset(spec.build_input), task):
                yield batch.beside(Batch({_NUMBER.id: pa.array(np.arange(start, start + batch.rows))}, batch.rows))
                start += batch.rows

        matched = np.zeros(sum(batch.rows for batch in numbered()), np.bool_)
        probe = stream(self.inputs[0], frozenset(spec.probe_input), task)
        for rows in (itertools.islice(probe, 1), probe):  # the first batch nearly always matches every copy
            if not matched.all():
                for batch in join_streams(spec, rows, numbered(), task.workspace(self.id)):
                    matched[values(batch[_NUMBER], np.int64)] = True
        bits = np.packbits(matched)
        yield Batch({_BITS.id: pa.array(bits)}, len(bits))


@dataclass(frozen=True, eq=False)
class SettledCopies(Nary):
    """What the copies give by being matched or not. Its inputs: the copies, all tasks' bits, the hot rows."""

    spec: JoinSpec

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.spec.probe_output + self.spec.build_output + ((self.spec.mark,) if self.spec.mark else ())

    def run(self, needed: Set[Column], task: TaskContext, stream: Stream) -> Iterator[Batch]:
        metrics = task.metrics_of(self.id)
        is_alone = not self.spec.kind.emits_left  # then no join counts these rows
        if is_alone:
            metrics.probe_rows = sum(batch.rows for batch in stream(self.inputs[2], frozenset(), task))
        if task.partition:
            return
        answers = [values(batch[_BITS], np.uint8) for batch in task.inputs[self.inputs[1].id].batches(None, 0)]
        matched = np.unpackbits(np.bitwise_or.reduce(answers)).view(np.bool_) if answers else np.zeros(0, np.bool_)
        start = 0
        for batch in stream(self.inputs[0], frozenset(self.spec.build_output), task):
            yield from self.spec.settle_build(batch, matched[start : start + batch.rows])
            start += batch.rows
        metrics.build_rows = start if is_alone else 0


def expand(join: Join, partitions: int, run_first: Callable[[Node], Node]) -> SplitJoin:
    """`run_first` makes a node a stage of its own, and gives the leaf that reads all its rows."""
    assert join.method is not None and join.method.split is not None
    split, plain = join.method.split, replace(join, method=replace(join.method, split=None))
    ours, theirs = [key.left for key in split.keys], [key.right for key in split.keys]
    everything = split.probe_hashes | split.build_hashes
    cold = [
        Filter(side, (call("not", _among(keys, everything)),))
        for side, keys in ((join.left, ours), (join.right, theirs))
    ]
    parts: list[Node] = [replace(plain.with_children(cold), id=new_node_id())]
    mirrored = set()
    sides = [(plain, ours, theirs, split.probe_hashes), (plain.mirrored(), theirs, ours, split.build_hashes)]
    for position, (oriented, spread_keys, copied_keys, hashes) in enumerate(sides):
        if not hashes:
            continue
        hot = Filter(oriented.left, (_among(spread_keys, hashes),))
        # Its id must outlast this graph: if the copies overflow, that is remembered under it.
        copied = Filter(oriented.right, (_among(copied_keys, hashes),), id=-1 - 2 * join.id - position)
        copies = Exchange(copied, Replicated(partitions))
        spec, first = JoinSpec.of(oriented, frozenset(oriented.columns)), len(parts)
        if not position and not split.build_hashes and plain.kind.emits_left:
            parts = [_with_copies(plain, cold[1], copies)]
        elif oriented.kind.emits_left:
            kind = _WITHOUT_BUILD_ROWS.get(oriented.kind, oriented.kind)
            parts.append(replace(oriented.with_children([hot, copies]), kind=kind, id=new_node_id()))
        if spec.tracks_build:
            parts.append(SettledCopies((copies, run_first(MatchedCopies((hot, copies), spec)), hot), spec))
        mirrored |= {part.id for part in parts[first:] if position}
    return SplitJoin(tuple(parts), join.columns, frozenset(mirrored), id=join.id)


def _with_copies(join: Join, cold: Node, copies: Node) -> Join:
    assert join.method is not None
    if not join.kind.keeps_unmatched_right:
        return replace(join, right=WithCopies((cold, copies)), id=new_node_id())
    marked = Project.adding(cold, (_IS_COPY, FALSE)), Project.adding(copies, (_IS_COPY, TRUE))
    return replace(join, right=WithCopies(marked), method=replace(join.method, is_copy=_IS_COPY), id=new_node_id())


def _among(keys: Sequence[Expr], hashes: Set[int]) -> Expr:
    return call("in", call("hash", *keys), *(literal(word, BIGINT) for word in sorted(hashes)))
