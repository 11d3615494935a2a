"""A join's output takes the build side's text as codes of a dictionary, once that is worth making.

The text is then neither copied for each row nor hashed for each row by a GROUP BY.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import MAX_DICTIONARY_VALUE_BYTES, row_numbers
from joinshuffle.columns.views import offsets_and_bytes
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.types import is_bytes

_SMALL_BYTES = 64 << 10
_MOST_BYTES = 48 << 20  # Batches keep a dictionary alive after its join has given its memory back.


def coded_bytes(rows: Batch) -> int:
    """Returns about the most memory that coding these rows' text takes."""
    return min(sum(array.nbytes for array in rows.arrays.values() if is_bytes(array.type)), _MOST_BYTES)


class Payload:
    """It serves all the tasks that share a build side. If two of them code it at once, only time is lost."""

    def __init__(self, rows: Batch, is_whole: bool) -> None:
        """Unless the rows are a join's whole build side, many such dictionaries could pile up, so they stay small."""
        self._rows, self._taken = rows, 0
        self._room = _MOST_BYTES if is_whole else _SMALL_BYTES
        self._tried: set[Column] = set()

    def take(self, columns: Sequence[Column], rows: Array) -> Batch:
        self._taken += len(rows)
        if self._taken >= self._rows.rows and not self._tried.issuperset(columns):
            self._tried.update(columns)
            self._rows = self._rows.beside(Batch({c.id: self._coded(self._rows[c]) for c in columns}, self._rows.rows))
        return self._rows.select(columns).take(row_numbers(rows))

    def _coded(self, array: pa.Array) -> pa.Array:
        if not is_bytes(array.type) or array.null_count == len(array) or array.nbytes > self._room:
            return array
        if np.diff(offsets_and_bytes(array)[0]).max() > MAX_DICTIONARY_VALUE_BYTES:
            return array
        coded = array.dictionary_encode()
        self._room -= coded.dictionary.nbytes
        return coded
