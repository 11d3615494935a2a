"""Defines the base class of all accumulators."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import (
    row_numbers,
    true_rows,
)
from joinshuffle.columns.library_versions import if_else
from joinshuffle.columns.taking import gather, taken
from joinshuffle.kernels import accumulate
from joinshuffle.kernels.compiler import Array, full, grown


class Accumulator(ABC):
    """Keeps one running value for each group. It skips NULLs, and gives NULL for a group that has nothing else."""

    def __init__(self) -> None:
        self._groups = 0
        self._seen: Array | None = None  # This marks the groups that have a value. It is None until a NULL is met.

    def add(self, ids: Array, groups: int, array: pa.Array) -> None:
        """Adds each value to the group that `ids` gives for its row. `groups` is the number of groups so far."""
        if array.null_count and self._seen is None:
            self._seen = full(self._groups, True, np.bool_)
        if array.null_count:
            rows = true_rows(array.is_valid())
            ids, array = gather(ids, rows), taken(array, row_numbers(rows))
        self._groups = groups
        if self._seen is not None:
            self._seen = grown(self._seen, groups)
            accumulate.mark(ids, self._seen)
        self._add(ids, array)

    def result(self) -> pa.Array:
        array = self._result()
        if self._seen is None:
            return array
        return if_else(pa.array(self._seen[: self._groups]), array, pa.scalar(None, array.type))

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in vars(self).values() if isinstance(part, np.ndarray))

    @abstractmethod
    def _add(self, ids: Array, array: pa.Array) -> None:
        """Adds values, none of which is NULL, to their groups."""

    @abstractmethod
    def _result(self) -> pa.Array: ...
