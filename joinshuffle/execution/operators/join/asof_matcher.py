"""Find each probe row's match among the build rows of an ASOF join that are in memory.

The build rows are sorted by key and time. A hash table finds a key's rows, and a binary search the nearest of them.
If that row fails a further condition, the search walks on to those further away.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import BATCH_BYTES, BATCH_ROWS, Batch
from joinshuffle.columns.encodings import decoded, flags
from joinshuffle.columns.sizes import RowSizes
from joinshuffle.execution.operators.join.matching import JoinSpec
from joinshuffle.execution.operators.join.merge_join import key_columns
from joinshuffle.expressions import evaluate, evaluate_all, mask
from joinshuffle.kernels import time_search
from joinshuffle.kernels.compiler import Array, empty, frozen, full
from joinshuffle.keys.key_encoding import KeyType
from joinshuffle.keys.numbering import KeyIndex
from joinshuffle.keys.ordering import search_bytes, sort_order
from joinshuffle.keys.words import flat_key, is_wide, is_word, ordered_blobs_of, ordered_words_of
from joinshuffle.plan.asof_terms import AsofTerms
from joinshuffle.plan.expressions import Column, Expr, SortKey, columns_of
from joinshuffle.plan.types import BIGINT, is_comparable, stored

# These ids are negative so that no column of a plan has them.
_GROUP, _TIME = Column("group", pa.int32(), id=-2000), Column("time", BIGINT, id=-2001)


def time_order(terms: AsofTerms) -> tuple[SortKey, ...]:
    """Returns the order in which a match comes before its probe row, over columns for the keys and the time."""
    *groups, time = key_columns(terms.probe_values)
    return (*map(SortKey, groups), SortKey(time, descending=not terms.bound.is_upper))


def tie_order(spec: JoinSpec) -> list[SortKey]:
    """Among build rows that tie, the one with the greatest output values matches, whatever their input order."""
    told = sorted((c for c in spec.build_output if is_comparable(stored(c.type))), key=lambda column: column.id)
    return [SortKey(column, nulls_first=True) for column in told]


class Search(NamedTuple):
    matches: Array  # for each probe row, the number of its build row, or -1
    unfinished: Array  # the probe rows for which every row failed, and whose key is that of the first build row


class AsofMatcher:
    def __init__(self, build: Batch, spec: JoinSpec, terms: AsofTerms) -> None:
        self._terms = terms
        self._index, self._steps = None, None
        groups, count = full(build.rows, 0, np.int32), 1
        if terms.keys:
            types = [KeyType(key.right.type, key.null_safe) for key in terms.keys]
            self._index = KeyIndex(evaluate_all([key.right for key in terms.keys], build), types)
            groups, count = self._index.take_ids(), self._index.count
        times = evaluate(terms.bound.build, build)
        if not is_word(terms.bound.build.type):
            self._steps = self._as_bytes(times).drop_null().unique().sort()
        groups, words = _without_null_times(groups, times), self._words(times)
        self._first_group = groups[0] if build.rows else -1
        keyed = build.beside(Batch({_GROUP.id: pa.array(groups), _TIME.id: pa.array(words)}, build.rows))
        order = sort_order(keyed, [SortKey(_GROUP), SortKey(_TIME), *tie_order(spec)])
        # The rows that can match nothing are of group -1, and come before the first start.
        self._starts = frozen(np.cumsum(np.bincount(groups + 1, minlength=count + 1)))
        self._times = frozen(words[order.to_numpy()])
        tested = columns_of([*terms.tolerances, *terms.others])
        self.rows = build.select(c for c in spec.build_input if c in tested or c in spec.build_output).take(order)
        self.sizes = RowSizes(self.rows)
        index_bytes = sum(part.nbytes for part in (self._index, self._steps) if part is not None)
        self.nbytes = self.rows.nbytes + self._times.nbytes + self._starts.nbytes + index_bytes

    def _as_bytes(self, times: pa.Array) -> pa.Array:
        return ordered_blobs_of(times) if is_wide(self._terms.bound.build.type) else flat_key(decoded(times))

    def _words(self, times: pa.Array) -> Array:
        """Returns words that are smaller the further back a time lies, in the join's direction."""
        if self._steps is None:
            words = ordered_words_of(times)
        else:  # A time of the build side gets an odd number, and one between two of those the even number between.
            blobs = self._as_bytes(times)
            words = search_bytes(self._steps, blobs, "left") + search_bytes(self._steps, blobs, "right")
        return frozen(words if self._terms.bound.is_upper else ~words)

    def search(self, probe: Batch, checkpoint: Callable[[], None]) -> Search:
        terms, matches = self._terms, empty(probe.rows, np.int32)
        if self._index:
            groups = self._index.find(evaluate_all([key.left for key in terms.keys], probe))
        else:
            groups = full(probe.rows, 0, np.int32)
        times = evaluate(terms.bound.probe, probe)
        groups = frozen(_without_null_times(groups, times))
        or_equal = not terms.bound.is_strict
        time_search.find_last_below(self._times, self._starts, groups, self._words(times), or_equal, matches)
        unfinished = np.zeros(0, np.int64)
        if terms.tolerances or terms.others:
            exhausted = self._walk(probe, groups, matches, checkpoint)
            unfinished = exhausted[groups[exhausted] == self._first_group]
        return Search(matches, unfinished)

    def _walk(self, probe: Batch, groups: Array, matches: Array, checkpoint: Callable[[], None]) -> Array:
        """Moves each match back to the first row that passes, or to -1. Returns the probe rows that ran out of rows.

        Each round tests a longer stretch for every row that is still open, as far as the pairs fit a batch.
        """
        terms, exhausted = self._terms, np.zeros(probe.rows, np.bool_)
        tested = columns_of([*terms.tolerances, *terms.others])
        ours, theirs = (side.select(c for c in tested if c.id in side.arrays) for side in (probe, self.rows))
        most_pairs = max(min(BATCH_ROWS, BATCH_BYTES // max(RowSizes(ours).widest + self.sizes.widest, 1)), 1)
        found = np.flatnonzero(matches >= 0)
        for first in range(0, len(found), most_pairs):
            rows, step = found[first : first + most_pairs], 1
            nearest, least = matches[rows].astype(np.int64), self._starts[groups[rows]]
            matches[rows] = -1
            while len(rows):
                checkpoint()
                # A stretch that is cut short repeats its last row, which changes nothing.
                tried = np.maximum(nearest[:, None] - np.arange(step), least[:, None])
                pairs = ours.take(pa.array(np.repeat(rows, step))).beside(theirs.take(pa.array(tried.ravel())))
                is_near = _passing(terms.tolerances, pairs).reshape(tried.shape)
                passes = is_near & _passing(terms.others, pairs).reshape(tried.shape)
                is_matched = passes.any(axis=1)
                matches[rows[is_matched]] = tried[is_matched, passes[is_matched].argmax(axis=1)]
                is_open = ~is_matched & is_near[:, -1]
                exhausted[rows[is_open & (nearest - step < least)]] = True
                is_open &= nearest - step >= least
                rows, nearest, least = rows[is_open], nearest[is_open] - step, least[is_open]
                step = min(2 * step, most_pairs // max(len(rows), 1))
        return np.flatnonzero(exhausted)


def _without_null_times(groups: Array, times: pa.Array) -> Array:
    return np.where(flags(times.is_valid()), groups, np.int32(-1)) if times.null_count else groups


def _passing(conditions: Sequence[Expr], pairs: Batch) -> Array:
    return flags(mask(conditions, pairs)) if conditions else np.ones(pairs.rows, np.bool_)
