"""Keep a range join that runs block by block from reading its whole probe side for each block.

Both sides are sorted, so that a block and a batch each cover a short stretch of values. A batch is summed up in one
row, its *envelope*, which passes a bound wherever any of its rows does. A block meets only the batches whose envelopes
it matches.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch, coalesced, concat
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.execution.operators.join.matching import JoinSpec
from joinshuffle.execution.operators.join.range_matcher import RangeMatcher
from joinshuffle.execution.operators.sort import sort
from joinshuffle.expressions import evaluate, evaluate_all, mask
from joinshuffle.keys.ordering import sort_order
from joinshuffle.plan.expressions import Column, Expr, SortKey
from joinshuffle.plan.types import BOOLEAN

_FIRST_ID = -1_000_000  # No plan's column has a negative id, and the merge join's keys have the ones near zero.


def in_range_order(spec: JoinSpec, build: Iterable[Batch], work: Workspace) -> Iterator[Batch]:
    """Yields the build side's rows by their keys, and then by where their intervals start."""
    bound = max(spec.bounds, key=lambda bound: bound.is_upper)
    values = [*(key.right for key in spec.keys), bound.build]
    columns = _columns_for(values)

    def keyed(batch: Batch) -> Batch:
        arrays = {column.id: array for column, array in zip(columns, evaluate_all(values, batch), strict=True)}
        return batch.select(spec.build_input).beside(Batch(arrays, batch.rows))

    ordered = sort(map(keyed, build), [SortKey(column) for column in columns], work)
    return coalesced((batch.select(spec.build_input) for batch in ordered), work.batch_bytes)


class Envelopes:
    """This holds the envelope of each probe batch."""

    def __init__(self, spec: JoinSpec, probe: Iterable[Batch]) -> None:
        self._bounds = spec.bounds
        self._values = _columns_for([bound.probe for bound in spec.bounds])
        self._open = [Column("is open", BOOLEAN, id=_FIRST_ID + 1 + n) for n in range(len(spec.bounds))]
        bounds = zip(spec.bounds, self._values, self._open, strict=True)
        self._spec = replace(
            spec,
            keys=(),
            residual=(),
            build_output=(),
            bounds=tuple(replace(bound, probe=value, probe_open=is_open) for bound, value, is_open in bounds),
        )
        rows = [self._envelope(batch) for batch in probe]
        self._rows = concat(rows) if rows else None

    def _envelope(self, batch: Batch) -> Batch:
        envelope = Batch({}, 1)
        for bound, value, is_open in zip(self._bounds, self._values, self._open, strict=True):
            values = Batch({value.id: evaluate(bound.probe, batch)}, batch.rows)
            farthest = values.take(sort_order(values, [SortKey(value, descending=bound.is_upper)]).slice(0, 1))
            has_open = bound.probe_open is not None and mask([bound.probe_open], batch).true_count > 0
            envelope = envelope.beside(farthest).beside(Batch({is_open.id: pa.array([has_open])}, 1))
        return envelope

    def met_by(self, block: Batch) -> list[int]:
        """Returns the positions of the batches that may have a match among these build rows."""
        if self._rows is None:
            return []
        is_met = np.zeros(self._rows.rows, np.bool_)
        for found in RangeMatcher(block, self._spec).candidates(self._rows):
            is_met[found.rows] = True
        return list(map(int, np.flatnonzero(is_met)))


def _columns_for(values: Sequence[Expr]) -> list[Column]:
    return [Column("value", value.type, id=_FIRST_ID - position) for position, value in enumerate(values)]
