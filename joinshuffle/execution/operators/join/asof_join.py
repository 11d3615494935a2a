"""The ASOF join sorts both sides on the keys and then the time. A row's match is the last build row before it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from joinshuffle.columns.batch import Batch, concat, null_batch
from joinshuffle.columns.sizes import RowSizes
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.execution.operators.join.matchers import LoopMatcher
from joinshuffle.execution.operators.join.matching import Candidates, JoinSpec, probe_all
from joinshuffle.execution.operators.join.merge_join import key_columns, sorted_side
from joinshuffle.expressions import call
from joinshuffle.keys.ordering import comparable_words
from joinshuffle.plan.expressions import SortKey
from joinshuffle.plan.types import is_comparable, stored


def asof_join(spec: JoinSpec, probe: Iterable[Batch], build: Iterable[Batch], work: Workspace) -> Iterator[Batch]:
    (bound,) = spec.bounds
    ours, theirs = [*(key.left for key in spec.keys), bound.probe], [*(key.right for key in spec.keys), bound.build]
    *groups, time = key_columns(ours)
    keys = [*map(SortKey, groups), SortKey(time, descending=not bound.is_upper)]
    # Among build rows that tie, the one with the greatest output values matches, so their input order does not matter.
    told = sorted((c for c in spec.build_output if is_comparable(stored(c.type))), key=lambda column: column.id)
    right = sorted_side(build, theirs, keys, work.halved(), [SortKey(column, nulls_first=True) for column in told])
    left = sorted_side(probe, ours, keys, work.halved())
    # The row before may belong to another key, so each candidate must pass the join's conditions too.
    equalities = tuple(call("<=>" if key.null_safe else "=", key.left, key.right) for key in spec.keys)
    spec = replace(spec, residual=equalities + spec.residual)
    last: list[Batch] = []
    for batch in right.take_all():
        window = concat([*last, batch])
        last = [window.slice(window.rows - 1)]
        probes = left.take(last[0], inclusive=bound.is_strict)
        yield from probe_all(spec, _Preceding(window, keys, bound.is_strict), probes, work.checkpoint)
    matcher = LoopMatcher(last[0] if last else null_batch(spec.build_input, 0))
    yield from probe_all(spec, matcher, left.take_all(), work.checkpoint)


class _Preceding:
    def __init__(self, rows: Batch, keys: Sequence[SortKey], is_strict: bool) -> None:
        self.rows, self.sizes, self.nbytes = rows, RowSizes(rows), rows.nbytes
        self._keys, self._is_strict = keys, is_strict

    def candidates(self, probe: Batch) -> Iterator[Candidates]:
        columns = [key.column for key in self._keys]
        words = comparable_words(concat([self.rows.select(columns), probe.select(columns)]), self._keys)
        after = np.searchsorted(
            words[: self.rows.rows], words[self.rows.rows :], "left" if self._is_strict else "right"
        )
        rows = np.flatnonzero(after).astype(np.int32)
        yield Candidates(rows, (after[rows] - 1).astype(np.int32), None)
