"""Takes arrays of lists apart into NumPy positions and Arrow items, and builds them again."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from joinshuffle.columns.boundary import offsets_and_items
from joinshuffle.columns.encodings import flags
from joinshuffle.kernels.compiler import Array


@dataclass(frozen=True)
class Lists:
    """Holds each row's list, or map, as a stretch of `items`. A NULL has length 0."""

    starts: Array
    lengths: Array
    valid: Array
    items: pa.Array

    @staticmethod
    def of(value: pa.Array | pa.Scalar, rows: int) -> Lists:
        """Takes an array apart. A constant's items are held once, and every row refers to them."""
        array = pa.repeat(value, 1) if isinstance(value, pa.Scalar) else value
        (offsets, items), valid = offsets_and_items(array), flags(array.is_valid())
        starts, lengths, valid = (
            np.broadcast_to(part, rows) for part in (offsets[:-1], np.diff(offsets) * valid, valid)
        )
        return Lists(starts, lengths, valid, items)

    def at(self, rows: Array, positions: Array) -> pa.Array:
        """Returns the item at each position, from 0, of each row's list. It is NULL outside the list."""
        is_outside = (positions < 0) | (positions >= self.lengths[rows])
        return self.items.take(pa.array(self.starts[rows] + positions, mask=is_outside if is_outside.any() else None))

    def flattened(self) -> pa.Array:
        """Returns the items of all the rows, in order."""
        if self.lengths.sum() == len(self.items) and (self.starts == np.cumsum(self.lengths) - self.lengths).all():
            return self.items
        return self.at(*rows_and_positions(self.lengths))


def rows_and_positions(lengths: Array) -> tuple[Array, Array]:
    """Returns the row of each item of lists with these lengths, and its position in that row's list."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]


def list_array(lengths: Array, items: pa.Array, valid: Array | None = None) -> pa.Array:
    """Cuts the items into lists of these lengths."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    is_null = None if valid is None or valid.all() else pa.array(~valid)
    return pa.LargeListArray.from_arrays(pa.array(offsets), items, mask=is_null)
