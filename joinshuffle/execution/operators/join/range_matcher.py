"""The range join sees each build row as an interval, from its value with an upper bound to the one with a lower.

A point is an interval of no length. Intervals are sorted by their start, so those that start early enough are a prefix,
and the running maximum of their ends tells where those that end late enough begin. One long interval would make all
that follow it candidates, so intervals are searched in classes of about equal length. An open end ranks
beyond every value, and intervals that have one are in classes of their own, where every candidate matches.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import decoded, flags
from joinshuffle.columns.sizes import RowSizes
from joinshuffle.execution.operators.join.matching import Candidates, JoinSpec, Matcher
from joinshuffle.expressions import evaluate, evaluate_all, mask
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.key_encoding import KeyType
from joinshuffle.keys.numbering import KeyIndex
from joinshuffle.keys.ordering import search_bytes
from joinshuffle.keys.words import flat_key, is_wide, is_word, ordered_blobs_of, ordered_words_of
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.join_terms import Bound

MOST_ROWS_TO_TEST = 64  # While no key has more build rows, testing them all is faster than a search.

_GROUP_SHIFT = 32  # a position is an equality key's number, and below it a value's rank
_CLASS_BITS = 3  # a class's lengths differ by at most 2 ** this
_BOTTOM, _TOP = 0, (1 << _GROUP_SHIFT) - 2  # These ranks lie below and above those of all values.


class _Scale:
    """A scale ranks values, from 1, among those that the build side has for one bound.

    A row that is free of the bound gets the rank that passes it against every other. A NULL gets the rank that passes
    only against such a row.
    """

    def __init__(self, bound: Bound, build: Batch) -> None:
        self.bound = bound
        values = self._comparable(bound.build, evaluate(bound.build, build).drop_null())
        self._steps = np.unique(values) if isinstance(values, np.ndarray) else values.unique().sort()

    def of_build(self, batch: Batch) -> Array:
        bound = self.bound
        free, null = (_BOTTOM, _TOP) if bound.is_upper else (_TOP, _BOTTOM)
        return _freed(self.ranks(bound.build, batch, "left", null), bound.build_open, batch, free)

    def of_probe(self, batch: Batch) -> Array:
        """Returns for each row the least rank that is too great for an upper bound, or great enough for a lower."""
        bound = self.bound
        free, null = (_TOP + 1, _BOTTOM + 1) if bound.is_upper else (_BOTTOM, _TOP)
        side = "left" if bound.is_strict == bound.is_upper else "right"
        return _freed(self.ranks(bound.probe, batch, side, null), bound.probe_open, batch, free)

    def ranks(self, expression: Expr, batch: Batch, side: str, null: int) -> Array:
        """Returns the rank of the first build value that is not below each value or, with `side` "right", above it."""
        array = evaluate(expression, batch)
        values = self._comparable(expression, array.drop_null() if array.null_count else array)
        if not len(values) or not len(self._steps):
            below = np.zeros(len(values), np.int64)
        elif isinstance(values, np.ndarray):
            below = np.searchsorted(self._steps, values, "right" if side == "right" else "left")
        else:
            below = search_bytes(self._steps, values, side).astype(np.int64)
        if not array.null_count:
            return below + 1
        ranks = np.full(batch.rows, null, np.int64)
        ranks[flags(array.is_valid())] = below + 1
        return ranks

    @staticmethod
    def _comparable(expression: Expr, array: pa.Array) -> Array | pa.Array:
        if is_wide(expression.type):
            return ordered_blobs_of(array)
        return ordered_words_of(array) if is_word(expression.type) else decoded(flat_key(array))


def _freed(ranks: Array, is_open: Expr | None, batch: Batch, free: int) -> Array:
    return ranks if is_open is None else np.where(flags(mask([is_open], batch)), free, ranks)


@dataclass(frozen=True)
class _Class:
    first: int
    starts: Array
    latest_ends: Array


class RangeMatcher(Matcher):
    def __init__(self, build: Batch, spec: JoinSpec) -> None:
        self._keys = spec.keys
        self._index = None
        groups = np.zeros(build.rows, np.int64)
        if spec.keys:
            types = [KeyType(key.right.type, key.null_safe) for key in spec.keys]
            self._index = KeyIndex(evaluate_all([key.right for key in spec.keys], build), types)
            groups[:] = self._index.take_ids()
        usable, unusable = np.flatnonzero(groups >= 0), np.flatnonzero(groups < 0)
        rows, groups = build.take(pa.array(usable)) if len(unusable) else build, groups[usable] << _GROUP_SHIFT
        self._upper, self._lower = (
            next((_Scale(bound, rows) for bound in spec.bounds if bound.is_upper == is_upper), None)
            for is_upper in (True, False)
        )
        starts, ends = (
            scale.of_build(rows) if scale else np.zeros_like(groups) for scale in (self._upper, self._lower)
        )
        classes = self._class_numbers(rows, starts, ends)
        starts, ends = groups + starts, groups + ends
        order = np.lexsort((ends, starts, classes))
        self._classes, first = [], 0
        for members in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1):
            self._classes.append(_Class(first, starts[members], np.maximum.accumulate(ends[members])))
            first += len(members)
        self.rows = build.select(spec.build_kept).take(pa.array(np.concatenate([usable[order], unusable])))
        self.sizes = RowSizes(self.rows)
        self.nbytes = self.rows.nbytes + 32 * build.rows + (self._index.nbytes if self._index else 0)

    def _class_numbers(self, rows: Batch, starts: Array, ends: Array) -> Array:
        """Returns the class of each interval: by an end that it shares, or else by how many starts it covers."""
        classes = np.zeros(rows.rows, np.int64)
        if not self._upper or not self._lower or not rows.rows:
            return classes
        start, end = self._upper.bound.build, self._lower.bound.build
        shared = [starts == _BOTTOM, starts == _TOP, ends == _BOTTOM, ends == _TOP]
        if start != end:
            if start.type == end.type:
                covered = self._upper.ranks(end, rows, "right", _BOTTOM) - starts
                classes[:] = np.frexp(np.maximum(covered, 1))[1] // _CLASS_BITS
            # The extreme values often stand for open ends, as in COALESCE(hi, DATE '9999-12-31').
            shared += [starts == _BOTTOM + 1, ends == ends.max(where=ends < _TOP, initial=_BOTTOM)]
        for number, members in enumerate(shared):
            classes[members & (classes >= 0)] = -1 - number
        return classes

    def candidates(self, probe: Batch) -> Iterator[Candidates]:
        groups = np.zeros(probe.rows, np.int64)
        if self._index:
            groups[:] = self._index.find(evaluate_all([key.left for key in self._keys], probe))
        usable = np.flatnonzero(groups >= 0)
        if len(usable) < probe.rows:
            probe = probe.take(pa.array(usable))
        groups = groups[usable] << _GROUP_SHIFT
        beyond = groups + (self._upper.of_probe(probe) if self._upper else _TOP + 1)
        least = groups + (self._lower.of_probe(probe) if self._lower else _BOTTOM)
        for part in self._classes:
            begins, ends = np.searchsorted(part.latest_ends, least), np.searchsorted(part.starts, beyond)
            found = np.flatnonzero(begins < ends)
            firsts, stops = ((edge[found] + part.first).astype(np.int32) for edge in (begins, ends))
            yield Candidates(usable[found].astype(np.int32), firsts, stops)
