"""The sort-merge join sorts both sides on the keys, then walks through them together."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from joinshuffle.columns.batch import Batch, concat
from joinshuffle.columns.sizes import RowSizes
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.execution.operators.join.matching import Candidates, JoinSpec, Matcher, probe_all
from joinshuffle.execution.operators.join.range_matcher import MOST_ROWS_TO_TEST, RangeMatcher
from joinshuffle.execution.operators.join.spilling_join import join
from joinshuffle.execution.operators.sort import sort
from joinshuffle.execution.operators.sorted_streams import Cursor
from joinshuffle.expressions import evaluate_all
from joinshuffle.keys.key_encoding import all_valid
from joinshuffle.keys.ordering import comparable_words
from joinshuffle.plan.expressions import Column, Expr, SortKey


def merge_join(spec: JoinSpec, probe: Iterable[Batch], build: Iterable[Batch], work: Workspace) -> Iterator[Batch]:
    columns = key_columns([key.left for key in spec.keys])
    strict = [column for column, key in zip(columns, spec.keys, strict=True) if not key.null_safe]
    keys, half = [SortKey(column) for column in columns], work.halved()
    right = sorted_side(build, [key.right for key in spec.keys], keys, half)
    left = sorted_side(probe, [key.left for key in spec.keys], keys, half)
    while right.head is not None:
        # The head has every build row below its last key. That key's own rows may go on for any length.
        bound = right.last_key()
        rows = right.take_from_head(bound, inclusive=False)
        is_searched = spec.bounds and _has_crowded_key(rows, keys)
        window = RangeMatcher(rows, spec) if is_searched else _SortedMatcher(rows, keys, strict)
        yield from probe_all(spec, window, left.take(bound, inclusive=False), work.checkpoint)
        ours, theirs = left.take(bound, inclusive=True), right.take(bound, inclusive=True)
        if any(bound[column].null_count for column in strict):
            yield from _unmatched(spec, ours, theirs)
        else:
            yield from join(replace(spec, keys=()), ours, theirs, half)
    yield from _unmatched(spec, left.take_all(), ())


def key_columns(values: Sequence[Expr]) -> list[Column]:
    """Returns columns for both sides to hold their keys in. Their ids are negative, so no plan's column has them."""
    return [Column("key", value.type, id=-1 - position) for position, value in enumerate(values)]


def sorted_side(
    batches: Iterable[Batch],
    values: Sequence[Expr],
    keys: Sequence[SortKey],
    work: Workspace,
    ties: Sequence[SortKey] = (),
) -> Cursor:
    def keyed(batch: Batch) -> Batch:
        arrays = {key.column.id: array for key, array in zip(keys, evaluate_all(values, batch), strict=True)}
        return batch.beside(Batch(arrays, batch.rows))

    return Cursor(sort(map(keyed, batches), [*keys, *ties], work), keys)


def _has_crowded_key(rows: Batch, keys: Sequence[SortKey]) -> bool:
    if rows.rows <= MOST_ROWS_TO_TEST:
        return False
    words = comparable_words(rows, keys)
    return bool((words[MOST_ROWS_TO_TEST:] == words[:-MOST_ROWS_TO_TEST]).any())


def _unmatched(spec: JoinSpec, probe: Iterable[Batch], build: Iterable[Batch]) -> Iterator[Batch]:
    for batch in probe:
        yield from spec.settle_probe(batch, np.zeros(batch.rows, np.bool_)) if spec.tracks_probe else ()
    for batch in build:
        yield from spec.settle_build(batch, np.zeros(batch.rows, np.bool_)) if spec.tracks_build else ()


class _SortedMatcher(Matcher):
    def __init__(self, rows: Batch, keys: Sequence[SortKey], strict: Sequence[Column]) -> None:
        self.rows, self.sizes, self.nbytes = rows, RowSizes(rows), rows.nbytes
        self._keys, self._strict = keys, strict

    def candidates(self, probe: Batch) -> Iterator[Candidates]:
        columns = [key.column for key in self._keys]
        words = comparable_words(concat([self.rows.select(columns), probe.select(columns)]), self._keys)
        theirs, ours = words[: self.rows.rows], words[self.rows.rows :]
        begins, ends = (np.searchsorted(theirs, ours, side).astype(np.int32) for side in ("left", "right"))
        found = begins < ends
        if len(valid := all_valid([probe[column] for column in self._strict])):
            found &= valid
        rows = np.flatnonzero(found).astype(np.int32)
        yield Candidates(rows, begins[rows], ends[rows])
