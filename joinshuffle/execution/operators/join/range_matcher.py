"""The range join sees each build row as an interval, from its value with an upper bound to the one with a lower.

A point is an interval of no length. Intervals are sorted by their start, so those that start early enough are a prefix,
and the running maximum of their ends tells where those that end late enough begin. One long interval would make all
that follow it candidates, so intervals are searched in classes of about equal length.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import decoded
from joinshuffle.columns.sizes import RowSizes
from joinshuffle.execution.operators.join.matching import Candidates, JoinSpec
from joinshuffle.expressions import evaluate, evaluate_all
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.key_encoding import KeyType, all_valid
from joinshuffle.keys.numbering import KeyIndex
from joinshuffle.keys.ordering import search_bytes
from joinshuffle.keys.words import is_wide, is_word, ordered_blobs_of, ordered_words_of
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.join_terms import Bound

_GROUP_SHIFT = 32  # a position is an equality key's number, and below it a value's rank
_CLASS_BITS = 3  # a class's lengths differ by at most 2 ** this


class _Scale:
    """A scale ranks values among those that the build side has for one bound."""

    def __init__(self, bound: Bound, build: Batch) -> None:
        self.bound = bound
        values = self._comparable(bound.build, build)
        self._steps = np.unique(values) if isinstance(values, np.ndarray) else values.unique().sort()

    def ranks(self, expression: Expr, batch: Batch, side: str) -> Array:
        """Returns how many distinct build values lie below each value or, with `side` "right", not above it."""
        values = self._comparable(expression, batch)
        if isinstance(values, np.ndarray):
            return np.asarray(np.searchsorted(self._steps, values, "right" if side == "right" else "left"))
        return search_bytes(self._steps, values, side)

    @staticmethod
    def _comparable(expression: Expr, batch: Batch) -> Array | pa.Array:
        array = evaluate(expression, batch)
        if is_wide(expression.type):
            return ordered_blobs_of(array)
        return ordered_words_of(array) if is_word(expression.type) else decoded(array)


@dataclass(frozen=True)
class _Class:
    first: int
    starts: Array
    latest_ends: Array


class RangeMatcher:
    def __init__(self, build: Batch, spec: JoinSpec) -> None:
        self._keys, self._bounds = spec.keys, spec.bounds
        self._index = None
        groups = np.zeros(build.rows, np.int64)
        if spec.keys:
            types = [KeyType(key.right.type, key.null_safe) for key in spec.keys]
            self._index = KeyIndex(evaluate_all([key.right for key in spec.keys], build), types)
            groups[:] = self._index.take_ids()
        usable = _usable(groups, [bound.build for bound in spec.bounds], build)
        rows, groups = build.take(pa.array(usable)), groups[usable] << _GROUP_SHIFT
        self._upper, self._lower = (
            next((_Scale(bound, rows) for bound in spec.bounds if bound.is_upper == is_upper), None)
            for is_upper in (True, False)
        )
        starts, ends = (
            groups + scale.ranks(scale.bound.build, rows, "left") if scale else groups
            for scale in (self._upper, self._lower)
        )
        classes = self._length_classes(rows, starts - groups)
        order = np.lexsort((ends, starts, classes))
        self._classes, first = [], 0
        for members in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1):
            self._classes.append(_Class(first, starts[members], np.maximum.accumulate(ends[members])))
            first += len(members)
        unusable = np.setdiff1d(np.arange(build.rows), usable, assume_unique=True)
        self.rows = build.select(spec.build_kept).take(pa.array(np.concatenate([usable[order], unusable])))
        self.sizes = RowSizes(self.rows)
        self.nbytes = self.rows.nbytes + 32 * build.rows + (self._index.nbytes if self._index else 0)

    def _length_classes(self, rows: Batch, start_ranks: Array) -> Array:
        """Returns the class of each interval by its length, which is the number of starts that it covers."""
        if not self._upper or not self._lower or self._upper.bound.build.type != self._lower.bound.build.type:
            return np.zeros(rows.rows, np.int64)
        covered = self._upper.ranks(self._lower.bound.build, rows, "right") - start_ranks
        return np.asarray(np.frexp(np.maximum(covered, 1))[1] // _CLASS_BITS)

    def candidates(self, probe: Batch) -> Iterator[Candidates]:
        groups = np.zeros(probe.rows, np.int64)
        if self._index:
            groups[:] = self._index.find(evaluate_all([key.left for key in self._keys], probe))
        usable = _usable(groups, [bound.probe for bound in self._bounds], probe)
        if len(usable) < probe.rows:
            probe = probe.take(pa.array(usable))
        least = groups[usable] << _GROUP_SHIFT
        beyond = least + (1 << _GROUP_SHIFT)
        if self._upper:
            bound = self._upper.bound
            beyond = least + self._upper.ranks(bound.probe, probe, "left" if bound.is_strict else "right")
        if self._lower:
            bound = self._lower.bound
            least = least + self._lower.ranks(bound.probe, probe, "right" if bound.is_strict else "left")
        for part in self._classes:
            begins, ends = np.searchsorted(part.latest_ends, least), np.searchsorted(part.starts, beyond)
            found = np.flatnonzero(begins < ends)
            yield Candidates(
                *(a.astype(np.int32) for a in (usable[found], begins[found] + part.first, ends[found] + part.first))
            )


def _usable(groups: Array, values: Sequence[Expr], batch: Batch) -> Array:
    """Returns the rows whose key has a number and whose values are not NULL."""
    valid = all_valid(evaluate_all(values, batch))
    return np.flatnonzero((groups >= 0) & valid if len(valid) else groups >= 0)
