"""Deals rows into piles by their ids, which is how they are routed, split and put in a hash table's order."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import concatenated, row_numbers
from joinshuffle.columns.taking import taken, word_type
from joinshuffle.columns.views import values
from joinshuffle.common.caching import cached_property
from joinshuffle.kernels import gathers
from joinshuffle.kernels.compiler import Array, empty, frozen, full

_CACHED_BYTES = 2 << 20


class Piles:
    """Rows keep their order within a pile, and those with the id -1 go last. They may come in several parts."""

    def __init__(self, ids: Sequence[Array], count: int) -> None:
        self._ids, self._rows = list(map(frozen, ids)), sum(map(len, ids))
        self.starts = full(count + 2, 0, np.int32)  # of each pile, of the last rows, and then their end
        for part in self._ids:
            gathers.count_ids(part, self.starts[1:])
        np.cumsum(self.starts, out=self.starts)

    @cached_property
    def order(self) -> Array:
        """Returns the row numbers, pile after pile."""
        order, cursors, first = empty(self._rows, np.int32), self.starts[:-1].copy(), 0
        for part in self._ids:
            gathers.deal_numbers(first, part, cursors, order)
            first += len(part)
        return frozen(order)

    def of_values(self, parts: Sequence[Array]) -> Array:
        dealt, cursors = empty(self._rows, parts[0].dtype), self.starts[:-1].copy()
        for part, ids in zip(parts, self._ids, strict=True):
            gathers.deal(frozen(part), ids, cursors, dealt)
        return frozen(dealt)

    def of_column(self, parts: Sequence[pa.Array]) -> pa.Array:
        """A plain column is read once, where taking it would mean a copy, or a pass over memory for each pile."""
        kind, word = parts[0].type, word_type(parts[0])
        is_plain = all(part.type == kind and not part.null_count for part in parts)
        if not word or not is_plain or (len(parts) == 1 and self._rows * kind.byte_width < _CACHED_BYTES):
            return taken(concatenated(parts), row_numbers(self.order))
        dealt = self.of_values([values(part, word) for part in parts])
        return pa.Array.from_buffers(kind, self._rows, [None, pa.py_buffer(dealt)])

    def of_batches(self, parts: Sequence[Batch]) -> Batch:
        return Batch({key: self.of_column([part.arrays[key] for part in parts]) for key in parts[0].arrays}, self._rows)
