"""Cut both sides of an ASOF join into the same ranges of key and time, so that many tasks can share one key.

A left row near the start of a range may match a right row of an earlier range. These words are used here:

    cut      the key and time at which a range begins, chosen from samples of both sides
    reach    the nearest right row before a cut that has the cut's key, or else the cut itself

A range is also sent the right rows from its reach to its cut, which are just one row and its ties. A right or full join
must see all the matches of a right row in one task, so its ranges begin at their reaches, and nothing is copied.
If a further condition can reject the nearest row, a range is sent all the earlier right rows of its first key.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch, coalesced, concat
from joinshuffle.columns.parcels import Parcel
from joinshuffle.columns.wire import Block
from joinshuffle.execution.exchange import range_bounds
from joinshuffle.execution.exchange.outboxes import routed
from joinshuffle.execution.operators.join.asof_matcher import time_order
from joinshuffle.execution.worker.context import TaskContext
from joinshuffle.execution.worker.sinks import SINK_INPUT, Send
from joinshuffle.expressions import evaluate_all
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.ordering import comparable_words
from joinshuffle.plan.asof_terms import AsofTerms
from joinshuffle.plan.distribution import Ranged
from joinshuffle.plan.expressions import SortKey


@dataclass(frozen=True)
class TimeRanges:
    terms: AsofTerms
    begin_at_reaches: bool
    partitions: int

    @property
    def order(self) -> Ranged:
        return Ranged(self.partitions, time_order(self.terms))

    def keys_of(self, batch: Batch, is_build: bool) -> Batch:
        arrays = evaluate_all(self.terms.build_values if is_build else self.terms.probe_values, batch)
        return Batch({key.column.id: array for key, array in zip(self.order.keys, arrays, strict=True)}, batch.rows)


@dataclass(frozen=True)
class SampleTimes:
    ranges: TimeRanges
    is_build: bool

    def consume(self, batches: Iterator[Batch], task: TaskContext) -> range_bounds.Sample:
        return range_bounds.sample((self.ranges.keys_of(batch, self.is_build) for batch in batches), self.ranges.order)


@dataclass(frozen=True)
class FindNearest:
    """This sink is given the cuts, and returns the keys of its last right row before each."""

    ranges: TimeRanges

    def consume(self, batches: Iterator[Batch], task: TaskContext) -> Block:
        kept: list[Batch] = []
        for batch in batches:
            rows = concat([*kept, self.ranges.keys_of(batch, True)])
            nearest = _last_before(rows, task.inputs[SINK_INPUT].batches[0], self.ranges.order.keys)
            kept = [rows.take(pa.array(np.unique(nearest[nearest >= 0])))]
        return Block([rows for rows in kept if rows.rows])


def settled_bounds(ranges: TimeRanges, chosen: Block, *nearest: Block) -> Block:
    """Returns two batches, the cuts and their reaches, from what `FindNearest` found in each task."""
    if not chosen.batches:
        return chosen
    cuts, keys = chosen.batches[0], ranges.order.keys
    rows = concat([cuts, *(batch for block in nearest for batch in block.batches)])
    last, own = _last_before(rows.slice(cuts.rows), cuts, keys), np.arange(cuts.rows)
    groups = _words(rows, keys[:-1])
    has_reach = (last >= 0) & (groups[last + cuts.rows] == groups[own])
    reaches = rows.take(pa.array(np.where(has_reach, last + cuts.rows, own)))
    return Block([reaches if ranges.begin_at_reaches else cuts, reaches])


@dataclass(frozen=True, kw_only=True)
class SendByTime(Send):
    ranges: TimeRanges
    is_build: bool

    def _parcels(self, batches: Iterator[Batch], task: TaskContext) -> Iterator[Parcel]:
        terms, order, count = self.ranges.terms, self.ranges.order.keys, self.ranges.partitions
        for batch in coalesced(batches):
            cuts, reaches = task.inputs[SINK_INPUT].batches
            keys = self.ranges.keys_of(batch, self.is_build)
            # Under a strict bound, a left row at a reach matches a row of the range before.
            stays_behind = not self.is_build and self.ranges.begin_at_reaches and terms.bound.is_strict
            ids = _count_up_to(cuts, keys, order, or_equal=not stays_behind)
            yield routed(batch, ids, count)
            if self.is_build:
                last = _count_up_to(cuts, keys, order[:-1]) if terms.others else _count_up_to(reaches, keys, order)
                while len(copied := np.flatnonzero(ids < last)):
                    batch, ids, last = batch.take(pa.array(copied)), ids[copied] + 1, last[copied]
                    yield routed(batch, ids, count)


def _words(rows: Batch, keys: Sequence[SortKey]) -> Array:
    return comparable_words(rows, keys) if keys else np.zeros(rows.rows, np.int64)


def _count_up_to(bounds: Batch, rows: Batch, keys: Sequence[SortKey], or_equal: bool = True) -> Array:
    """Returns for each row how many of the sorted bounds come before it."""
    words = _words(concat([bounds, rows]), keys)
    return np.searchsorted(words[: bounds.rows], words[bounds.rows :], "right" if or_equal else "left").astype(np.int32)


def _last_before(rows: Batch, cuts: Batch, keys: Sequence[SortKey]) -> Array:
    """Returns for each cut the number of the last row that sorts before it, or -1."""
    words = _words(concat([cuts, rows]), keys)
    order = np.argsort(words[cuts.rows :])
    return np.asarray(np.append(-1, order)[np.searchsorted(words[cuts.rows :][order], words[: cuts.rows])])
