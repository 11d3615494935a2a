"""Measures the bytes of each row, for operators that repeat rows and so cannot go by a batch's total."""

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.views import offsets_and_bytes
from joinshuffle.common.caching import cached_property
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan.types import is_bytes


class RowSizes:
    """Gives each row's size as `each`, and an upper bound for any one row as `widest`."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self.widest = sum(int(np.max(_sizes(array), initial=0)) for array in batch.arrays.values())

    @cached_property
    def each(self) -> Array:
        total = np.zeros(self._batch.rows, np.int64)
        for array in self._batch.arrays.values():
            total += _sizes(array)
        return total


def _sizes(array: pa.Array) -> Array | int:
    kind = array.type
    if is_bytes(kind):
        return np.diff(offsets_and_bytes(array)[0]) + 8
    if pa.types.is_struct(kind):
        return sum((_sizes(array.field(position)) for position in range(kind.num_fields)), start=1)
    if pa.types.is_large_list(kind) or pa.types.is_map(kind):
        offsets = array.offsets.to_numpy()
        items = array.values.slice(offsets[0], offsets[-1] - offsets[0])
        totals = np.concatenate([[0], np.cumsum(np.broadcast_to(_sizes(items), len(items)))])
        return np.asarray(np.diff(totals[offsets - offsets[0]]) + 8, np.int64)
    if pa.types.is_nested(kind) or pa.types.is_null(kind):
        return int(array.nbytes // max(len(array), 1))
    return int(max(kind.bit_width // 8, 1))
