"""Run an ASOF join within a memory budget.

If the build side fits, probe rows stream past it. If not, both sides are sorted by key and time, the build side is cut
into windows that fit, and each probe row meets the window with the last build row before it.
"""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch, concat, null_batch
from joinshuffle.columns.sizes import RowSizes
from joinshuffle.execution.memory.spill import Spool
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.execution.operators.join.asof_matcher import AsofMatcher, tie_order, time_order
from joinshuffle.execution.operators.join.build_side import BuildSide
from joinshuffle.execution.operators.join.matchers import found_rows
from joinshuffle.execution.operators.join.matching import Candidates, JoinSpec, Matcher, Prober
from joinshuffle.execution.operators.join.merge_join import sorted_side
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan.asof_terms import AsofTerms
from joinshuffle.plan.join_terms import JoinKind


class AsofJoin:
    def __init__(self, spec: JoinSpec, terms: AsofTerms) -> None:
        # The matcher tests every condition, so what remains is a plain join of the pairs that it gives.
        self._spec = replace(spec, kind=spec.kind.plain, residual=())
        self._terms = terms

    def matcher(self, side: BuildSide) -> AsofMatcher:
        return self._matcher(concat(list(side.drain()) or [null_batch(self._spec.build_input, 0)]))

    def _matcher(self, rows: Batch) -> AsofMatcher:
        return AsofMatcher(rows, self._spec, self._terms)

    def probed(self, matcher: AsofMatcher, probe: Iterable[Batch], work: Workspace) -> Iterator[Batch]:
        """Yields the whole output, given a matcher of all the build rows."""
        is_used = np.zeros(matcher.rows.rows * self._spec.tracks_build, np.bool_)
        for batch in probe:
            matched = np.zeros(batch.rows, np.bool_)
            yield from self._matched(batch, None, matcher, matched, is_used, work)
            yield from self._spec.finish_probe(batch, matched)
        yield from self._spec.settle_build(matcher.rows, is_used) if self._spec.tracks_build else ()

    def joined(self, probe: Iterable[Batch], build: Iterable[Batch], work: Workspace) -> Iterator[Batch]:
        pieces = work.pieces(build)
        with work.memory() as memory:
            side = BuildSide(self._spec, memory, work.max_entries)
            if (excess := side.fill(pieces)) is None:
                yield from self.probed(self.matcher(side), probe, work)
                return
        yield from self._in_order(probe, itertools.chain(side.drain(), [excess], pieces), work)

    def _in_order(self, probe: Iterable[Batch], build: Iterable[Batch], work: Workspace) -> Iterator[Batch]:
        spec, terms, keys = self._spec, self._terms, time_order(self._terms)
        right = sorted_side(build, terms.build_values, keys, work.halved(), tie_order(spec))
        left = sorted_side(probe, terms.probe_values, keys, work.halved())
        with work.disk() as spool:
            # Earlier windows are kept only if a further condition can send a probe row back to them.
            earlier = spool()
            used: list[Array] = []  # a bit for each row of those
            for window in right.take_all():
                matcher, is_used = self._matcher(window), np.zeros(window.rows, np.bool_)
                if right.head is None:
                    probes = left.take_all()
                else:
                    probes = left.take(right.head.slice(0, 1), inclusive=terms.bound.is_strict)
                for batch in probes:
                    matched = np.zeros(batch.rows, np.bool_)
                    unfinished = yield from self._matched(batch, None, matcher, matched, is_used, work)
                    yield from self._looked_back(batch, unfinished, earlier, used, matched, work)
                    yield from spec.finish_probe(batch, matched)
                if terms.others:
                    earlier.append(window)
                    used.append(np.packbits(is_used))
                elif spec.tracks_build:
                    yield from spec.settle_build(matcher.rows, is_used)
            for window, bits in zip(earlier, used, strict=True) if spec.tracks_build else ():
                yield from spec.settle_build(self._matcher(window).rows, _unpacked(bits, window))

    def _looked_back(
        self, batch: Batch, rows: Array, earlier: Spool, used: list[Array], matched: Array, work: Workspace
    ) -> Iterator[Batch]:
        """Searches the earlier windows, last first, for these rows of the batch."""
        for number in reversed(range(len(used))):
            if not len(rows):
                return
            window = earlier.read(number)
            is_used = _unpacked(used[number], window)
            rows = yield from self._matched(batch, rows, self._matcher(window), matched, is_used, work)
            used[number] = np.packbits(is_used)

    def _matched(
        self, batch: Batch, rows: Array | None, matcher: AsofMatcher, matched: Array, is_used: Array, work: Workspace
    ) -> Generator[Batch, None, Array]:
        """Yields the pairs of these rows of the batch, or of all. Flags what matched, and returns the unfinished."""
        some = batch if rows is None else batch.take(pa.array(rows))
        matches, unfinished = matcher.search(some, work.checkpoint)
        ours, theirs = found_rows(matches)
        matched[slice(None) if rows is None else rows] = matches >= 0
        if self._spec.tracks_build:
            is_used[theirs] = True
        if self._spec.emits_pairs:
            found = _Found(matcher.rows, matcher.sizes, matcher.nbytes, Candidates(ours, theirs, None))
            inner = replace(self._spec, kind=JoinKind.INNER, probe_counter=None)
            yield from Prober(inner, found, work.checkpoint).match(some, None)
        return unfinished if rows is None else np.asarray(rows[unfinished])


@dataclass
class _Found(Matcher):
    """This matcher gives the pairs of a search that has been made already."""

    rows: Batch
    sizes: RowSizes
    nbytes: int
    pairs: Candidates

    def candidates(self, probe: Batch) -> Iterator[Candidates]:
        yield self.pairs


def _unpacked(bits: Array, window: Batch) -> Array:
    return np.unpackbits(bits, count=window.rows).view(np.bool_)
