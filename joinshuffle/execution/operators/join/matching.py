"""Join the rows of one partition, once a build side is in memory.

An algorithm only proposes candidates: for each probe row, a range of build rows. `Prober` does the rest for all of
them: it checks the residual condition, counts each row's matches, and makes the output of each kind of join.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import BATCH_BYTES, BATCH_ROWS, Batch, null_batch
from joinshuffle.columns.encodings import flags, row_numbers, true_rows
from joinshuffle.columns.sizes import RowSizes
from joinshuffle.columns.taking import gather
from joinshuffle.execution.operators.join.duplicates import DuplicateWatch
from joinshuffle.execution.operators.join.match_counter import MatchCounter
from joinshuffle.execution.operators.join.payload import Payload
from joinshuffle.expressions import mask
from joinshuffle.kernels import match_counts, pairs
from joinshuffle.kernels.compiler import Array, empty, frozen, full
from joinshuffle.plan.expressions import Column, Expr, columns_of
from joinshuffle.plan.join_terms import Bound, JoinKey, JoinKind
from joinshuffle.plan.nodes import Join


@dataclass(frozen=True)
class JoinSpec:
    kind: JoinKind
    keys: tuple[JoinKey, ...]
    residual: tuple[Expr, ...]
    probe_output: tuple[Column, ...]
    build_output: tuple[Column, ...]
    probe_input: tuple[Column, ...]
    build_input: tuple[Column, ...]
    bounds: tuple[Bound, ...] = ()
    mark: Column | None = None
    is_copy: Column | None = None
    # These measure one run of the join, for its profile.
    probe_counter: MatchCounter | None = None
    build_counter: MatchCounter | None = None
    duplicates: DuplicateWatch | None = None

    @staticmethod
    def of(join: Join, needed: Set[Column]) -> JoinSpec:
        assert join.method is not None
        method, used = join.method, needed | columns_of(join.conditions) | {join.method.is_copy}
        probe_output, build_output = (tuple(c for c in side.columns if c in needed) for side in join.children)
        probe_input, build_input = (tuple(c for c in side.columns if c in used) for side in join.children)
        return JoinSpec(
            join.kind,
            method.keys,
            method.residual,
            probe_output,
            build_output,
            probe_input,
            build_input,
            method.bounds,
            join.mark,
            method.is_copy,
        )

    def mirrored(self) -> JoinSpec:
        keys, bounds = tuple(k.mirrored() for k in self.keys), tuple(b.mirrored() for b in self.bounds)
        sides = self.build_output, self.probe_output, self.build_input, self.probe_input
        counters = self.build_counter, self.probe_counter
        return JoinSpec(
            self.kind.mirrored, keys, self.residual, *sides, bounds, self.mark, self.is_copy, *counters, self.duplicates
        )

    def counting(self, counter: MatchCounter) -> JoinSpec:
        """Returns the spec with a counter on its probe side or, if the counter goes by numbers, on its build side."""
        if counter.number is None:
            return replace(self, probe_counter=counter)
        return replace(self, build_counter=counter, build_input=(*self.build_input, counter.number))

    @property
    def build_kept(self) -> list[Column]:
        """Returns the build side's columns that are still read once its keys are in a table."""
        wanted = columns_of(self.residual).union(self.build_output)
        labels = (self.is_copy, self.build_counter.number if self.build_counter else None)
        return [column for column in self.build_input if column in wanted or column in labels]

    @property
    def emits_pairs(self) -> bool:
        return self.kind.emits_left and self.kind.emits_right

    @property
    def tracks_probe(self) -> bool:
        """Tells whether the output depends on which probe rows found a match."""
        return self.kind.keeps_unmatched_left or not self.kind.emits_right

    @property
    def counts_probe(self) -> bool:
        """Tells whether the output or the profile depends on the probe rows' matches."""
        return self.tracks_probe or self.probe_counter is not None

    @property
    def tracks_build(self) -> bool:
        return self.kind.keeps_unmatched_right or not self.kind.emits_left

    def settle_probe(self, batch: Batch, counts: Array) -> Iterator[Batch]:
        """Yields the output that depends on whether each probe row matched, such as padded, semi or marked rows.

        Call it once every build row has had its chance to match them.
        """
        return self._settled(batch, counts, self.probe_output, self.build_output)

    def finish_probe(self, batch: Batch, counts: Array) -> Iterator[Batch]:
        """Gives the counter the probe rows' final counts, and yields what output depends on them."""
        if self.probe_counter:
            self.probe_counter.add(batch, counts)
        if self.tracks_probe:
            yield from self.settle_probe(batch, counts)

    def settle_build(self, batch: Batch, counts: Array) -> Iterator[Batch]:
        return self._settled(batch, counts, self.build_output, self.probe_output)

    def _settled(
        self, batch: Batch, counts: Array, shown: tuple[Column, ...], missing: tuple[Column, ...]
    ) -> Iterator[Batch]:
        matched = counts.astype(np.bool_, copy=False)
        if self.is_copy and self.is_copy.id in batch.arrays:
            matched = matched | flags(batch[self.is_copy])
        is_semi, start = self.kind in (JoinKind.LEFT_SEMI, JoinKind.RIGHT_SEMI), 0
        for piece in batch.select(shown).pieces():
            marks = matched[start : start + piece.rows]
            start += piece.rows
            if self.mark:
                yield piece.beside(Batch({self.mark.id: pa.array(marks)}, piece.rows))
            elif (kept := piece.filter(pa.array(marks if is_semi else ~marks))).rows:
                yield kept.beside(null_batch(missing, kept.rows))


@dataclass(frozen=True)
class Candidates:
    """Probe row `rows[i]` may match the build rows from `begins[i]` up to `ends[i]`; with no `ends`, just that one.

    No row is listed twice. If the join has no residual condition, no range is empty, and two are the same or apart.
    """

    rows: Array
    begins: Array
    ends: Array | None


class Matcher(Protocol):
    """A matcher is a build side that has been made searchable. Several threads may search it at once."""

    rows: Batch
    sizes: RowSizes
    nbytes: int

    def candidates(self, probe: Batch) -> Iterator[Candidates]: ...

    def in_search_order(self, probe: Iterable[Batch]) -> Iterator[Batch]:
        """Yields the same rows, in the order that is quickest to match."""
        return iter(probe)


class Prober:
    """A prober runs one task's probe rows past one build side, and makes the join's output."""

    def __init__(
        self,
        spec: JoinSpec,
        matcher: Matcher,
        checkpoint: Callable[[], None],
        is_block: bool = False,
        payload: Payload | None = None,
    ) -> None:
        """`is_block` says that the probe rows also meet other blocks of the build side."""
        self._spec = spec
        self._matcher = matcher
        self._checkpoint = checkpoint
        self._is_block = is_block
        self._payload = payload or Payload(matcher.rows, is_whole=False)
        self._tested = columns_of(spec.residual)
        is_counted = spec.tracks_build or spec.build_counter
        self._build_counts = full(matcher.rows.rows, 0, np.uint8) if is_counted else None

    def probe(self, batch: Batch) -> Iterator[Batch]:
        spec, counter = self._spec, self._spec.probe_counter
        # Where every candidate of a key matches, the lengths of the ranges are all that a counter of totals needs.
        if spec.tracks_probe or (counter and (spec.residual or counter.number or not spec.keys)):
            counts = full(batch.rows, 0, np.uint8)
            yield from self.match(batch, counts)
            yield from spec.finish_probe(batch, counts)
        else:
            yield from self.match(batch, None)

    def match(self, batch: Batch, counts: Array | None) -> Iterator[Batch]:
        """Yields the matching pairs if the join emits pairs, and adds each probe row's matches to `counts`."""
        spec = self._spec
        for found in self._matcher.candidates(batch) if self._matcher.rows.rows else ():
            if spec.duplicates and not spec.bounds:  # Under bounds, the rows of one key begin in many places.
                spec.duplicates.note_keys(found.begins)
            if not spec.residual:
                self._count_ranges(found, counts)
                if not spec.emits_pairs:
                    continue
            if spec.emits_pairs or found.ends is None:
                runs = self._pairs(batch, found)
            elif spec.tracks_probe:
                runs = self._until_matched(batch, found, counts)
            else:
                runs = self._among_unmatched(batch, found)
            for probe_rows, build_rows in runs:
                if spec.residual:
                    probe_rows, build_rows = self._passing(batch, probe_rows, build_rows)
                    self._count_pairs(probe_rows, build_rows, counts)
                if spec.duplicates and (self._is_block or found.ends is not None):
                    spec.duplicates.sample(batch, probe_rows)
                if spec.emits_pairs and len(probe_rows):
                    left = batch.select(spec.probe_output)
                    if found.ends is not None or len(probe_rows) < batch.rows:
                        left = left.take(row_numbers(probe_rows))
                    yield left.beside(self._payload.take(spec.build_output, build_rows))

    def finish(self) -> Iterator[Batch]:
        """Yields the output that depends on whether each build row matched. Call it after the last probe row."""
        spec, rows = self._spec, self._matcher.rows
        if self._build_counts is not None:
            if spec.build_counter:
                spec.build_counter.add(rows, self._build_counts)
            if spec.tracks_build:
                yield from spec.settle_build(rows, self._build_counts)

    def _count_ranges(self, found: Candidates, counts: Array | None) -> None:
        if counts is None and self._spec.probe_counter:
            self._spec.probe_counter.add_ranges(found.begins, found.ends)
        if found.ends is None:
            self._count_pairs(found.rows, found.begins, counts)
            return
        if counts is not None:
            match_counts.add_lengths(counts, frozen(found.rows), frozen(found.begins), frozen(found.ends))
        if self._build_counts is not None:
            match_counts.add_one_to_ranges(self._build_counts, frozen(found.begins), frozen(found.ends))

    def _count_pairs(self, probe_rows: Array, build_rows: Array, counts: Array | None) -> None:
        if counts is not None:
            match_counts.add_one(counts, frozen(probe_rows))
        if self._build_counts is not None:
            match_counts.add_one(self._build_counts, frozen(build_rows))

    def _passing(self, batch: Batch, probe_rows: Array, build_rows: Array) -> tuple[Array, Array]:
        left, right = (
            side.select(column for column in self._tested if column.id in side.arrays).take(row_numbers(rows))
            for side, rows in ((batch, probe_rows), (self._matcher.rows, build_rows))
        )
        passing = true_rows(mask(self._spec.residual, left.beside(right)))
        return gather(probe_rows, passing), gather(build_rows, passing)

    def _until_matched(self, batch: Batch, found: Candidates, counts: Array | None) -> Iterator[tuple[Array, Array]]:
        """Yields candidates in growing steps for the rows that have no match yet, where one match is enough."""
        assert found.ends is not None and counts is not None
        rows, begins, ends, step = found.rows, found.begins, found.ends, 2
        while True:
            has_more, so_far = begins < ends, counts[rows]
            if len(skipping := so_far[has_more & (so_far > 0)]):
                _note_skipped_pairs(self._spec.probe_counter if skipping.min() < 2 else None, self._spec.build_counter)
            if not len(open_rows := np.flatnonzero(has_more & (so_far == 0))):
                return
            rows, begins, ends = rows[open_rows], begins[open_rows], ends[open_rows]
            stops = begins + np.minimum(ends - begins, step)
            yield from self._pairs(batch, Candidates(rows, begins, stops))
            begins, step = stops, min(4 * step, 1 << 20)

    def _among_unmatched(self, batch: Batch, found: Candidates) -> Iterator[tuple[Array, Array]]:
        """Yields candidates in rounds, without the build rows that have a match, where one match is enough.

        A round has enough pairs to pay for finding those rows. It takes probe rows from all over the batch, since
        neighbours tend to match the same build rows.
        """
        assert found.ends is not None and self._build_counts is not None
        step = max(len(self._build_counts), len(found.rows), BATCH_ROWS)
        if (found.ends - found.begins).sum(dtype=np.int64) <= 2 * step:
            yield from self._pairs(batch, found)
            return
        _note_skipped_pairs(self._spec.build_counter, self._spec.probe_counter)
        waiting = np.random.default_rng(0).permutation(len(found.rows))
        while len(waiting):
            is_unmatched = self._build_counts == 0
            unmatched = np.flatnonzero(is_unmatched).astype(np.int32)
            before = np.concatenate([[0], np.cumsum(is_unmatched)]).astype(np.int32)
            begins, ends = before[found.begins[waiting]], before[found.ends[waiting]]
            is_open = begins < ends
            waiting, begins, ends = waiting[is_open], begins[is_open], ends[is_open]
            count = int(np.searchsorted(np.cumsum(ends - begins, dtype=np.int64), step)) + 1
            taken = Candidates(found.rows[waiting[:count]], begins[:count], ends[:count])
            yield from self._pairs(batch, taken, unmatched)
            waiting = waiting[count:]

    def _pairs(self, batch: Batch, found: Candidates, among: Array | None = None) -> Iterator[tuple[Array, Array]]:
        """Yields the candidates as probe and build row numbers, in runs whose rows fit a batch.

        With `among`, the candidates' ranges are positions in that list of build rows.
        """
        if found.ends is None:
            yield from self._bounded(None, found.rows, found.begins)
            return
        sizes = RowSizes(batch)
        at = done = 0
        while at < len(found.rows):
            self._checkpoint()
            probe_rows, build_rows = empty(BATCH_ROWS, np.int32), empty(BATCH_ROWS, np.int32)
            count, at, done = pairs.expand(
                frozen(found.rows), frozen(found.begins), frozen(found.ends), at, done, probe_rows, build_rows
            )
            built = build_rows[:count] if among is None else among[build_rows[:count]]
            yield from self._bounded(sizes, probe_rows[:count], built)

    def _bounded(self, probe: RowSizes | None, probe_rows: Array, build_rows: Array) -> Iterator[tuple[Array, Array]]:
        """Cuts the pairs into runs of about one batch's bytes.

        `probe` is None if no probe row repeats, since their bytes are then bounded already.
        """
        if len(build_rows) * (self._matcher.sizes.widest + (probe.widest if probe else 0)) <= 2 * BATCH_BYTES:
            yield probe_rows, build_rows
            return
        totals = np.cumsum(self._matcher.sizes.each[build_rows] + (probe.each[probe_rows] if probe else 0))
        cuts = np.flatnonzero(np.diff(totals // BATCH_BYTES)) + 1
        yield from zip(np.split(probe_rows, cuts), np.split(build_rows, cuts), strict=True)


def _note_skipped_pairs(satisfied: MatchCounter | None, other: MatchCounter | None) -> None:
    """Tells the counters that rows of one side were tested no further once they had a match."""
    if satisfied:
        satisfied.knows_multiple = False
    if other:
        other.knows_matched = False


def probe_all(
    spec: JoinSpec,
    matcher: Matcher,
    probe: Iterable[Batch],
    checkpoint: Callable[[], None],
    payload: Payload | None = None,
) -> Iterator[Batch]:
    prober = Prober(spec, matcher, checkpoint, payload=payload)
    for batch in matcher.in_search_order(probe):
        yield from prober.probe(batch)
    yield from prober.finish()
