"""Make rows of the items of lists and the terms of series, in bounded batches however long one of them is."""

from collections.abc import Iterable, Iterator, Set

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import BATCH_ROWS, Batch
from joinshuffle.columns.encodings import narrowed
from joinshuffle.columns.list_parts import Lists, rows_and_positions
from joinshuffle.columns.sizes import RowSizes
from joinshuffle.errors import Error
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.expressions import Evaluator
from joinshuffle.expressions.functions.nested.series import progressions
from joinshuffle.expressions.values.progressions import MOST_TERMS, Progressions
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.unnest import Expansion, Unnest

_WORD_BYTES = 8


def unnest(node: Unnest, batches: Iterable[Batch], needed: Set[Column], work: Workspace) -> Iterator[Batch]:
    for batch in batches:
        evaluator = Evaluator(batch)
        sequences = {one.column: _sequences(one, evaluator, batch.rows) for one in node.expansions}
        lengths = np.maximum.reduce([sequence.lengths for sequence in sequences.values()])
        wanted = {column: sequence for column, sequence in sequences.items() if column in needed}
        passed = batch.select(needed & node.child.column_set)
        widths = RowSizes(passed).each + _WORD_BYTES + sum(map(_item_bytes, wanted.values()))
        for rows, positions in _pieces(np.maximum(lengths, int(node.is_outer)), widths, work.batch_bytes):
            work.checkpoint()
            made = {column.id: narrowed(sequence.at(rows, positions)) for column, sequence in wanted.items()}
            if node.ordinality and node.ordinality in needed:
                made[node.ordinality.id] = pa.array(positions + 1, mask=lengths[rows] == 0)
            # Items differ in size, and the widths have only their mean.
            yield from passed.take(pa.array(rows)).beside(Batch(made, len(rows))).pieces(2 * work.batch_bytes)


def _sequences(expansion: Expansion, evaluator: Evaluator, rows: int) -> Lists | Progressions:
    if expansion.series:
        return progressions(expansion.series, [evaluator.evaluate(argument) for argument in expansion.arguments])
    return Lists.of(evaluator.value(expansion.arguments[0]), rows)


def _item_bytes(sequence: Lists | Progressions) -> int:
    return int(sequence.items.nbytes // max(len(sequence.items), 1)) if isinstance(sequence, Lists) else _WORD_BYTES


def _pieces(lengths: Array, widths: Array, max_bytes: int) -> Iterator[tuple[Array, Array]]:
    """Yields the input row and the position of each output row, a batch at a time. `widths` are bytes per copy."""
    if lengths.sum(dtype=float) > MOST_TERMS:
        raise Error(f"Overflow: a series cannot have more than {MOST_TERMS:,} terms")
    edges = np.append(0, np.cumsum(lengths))
    places, sizes = edges.astype(float), np.append(0.0, np.cumsum(lengths * widths.astype(float)))
    start = 0
    while start < edges[-1]:
        fitting = int(np.interp(np.interp(start, places, sizes) + max_bytes, sizes, places))
        stop = min(max(fitting, start + 1), start + BATCH_ROWS, int(edges[-1]))
        first, last = int(np.searchsorted(edges, start, "right")) - 1, int(np.searchsorted(edges, stop))
        taken = np.diff(np.clip(edges[first : last + 1], start, stop))
        rows, positions = rows_and_positions(taken)
        positions[: taken[0]] += start - edges[first]
        yield rows + first, positions
        start = stop
