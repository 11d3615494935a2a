"""Implements sets of keys that tell whether a key is certainly absent or perhaps present."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import decoded, plain
from joinshuffle.kernels import bitmap, bloom
from joinshuffle.kernels.compiler import Array, empty, frozen, full
from joinshuffle.keys.placement import row_hashes
from joinshuffle.keys.words import is_word, ordered_words_of, words_of
from joinshuffle.plan.types import is_bytes, stored

_BITMAP_BITS_PER_KEY = 256
_SMALL_BITMAP_BITS = 1 << 24


class BloomFilter:
    """Holds an approximate set of 64-bit words. At two bytes a key, about one absent key in a hundred passes."""

    def __init__(self, nbytes: int) -> None:
        self._cells = full(max(nbytes // 8, 1), 0, np.uint64)

    @property
    def nbytes(self) -> int:
        return self._cells.nbytes

    def add(self, words: Array) -> None:
        bloom.add(self._cells, frozen(words.view(np.int64)))

    def rows_in(self, words: Array) -> Array:
        rows = empty(len(words), np.int32)
        return rows[: bloom.list_members(self._cells, frozen(words.view(np.int64)), rows)]


class Bitmap:
    """Holds an exact set of words from `low` to `high`."""

    def __init__(self, low: int, high: int) -> None:
        self._low = low
        self._cells = full((high - low) // 64 + 2, 0, np.uint64)

    def add(self, words: Array) -> None:
        bitmap.add(self._cells, self._low, words)

    def rows_in(self, words: Array) -> Array:
        rows = empty(len(words), np.int32)
        return rows[: bitmap.list_members(self._cells, self._low, words, rows)]


class KeyCollector:
    """Gathers a build side's keys for a `KeyFilter`. Past `max_bytes` it keeps only their range."""

    def __init__(self, kind: pa.DataType, max_bytes: int) -> None:
        self._kind, self._room = stored(kind), max_bytes
        self._words: list[Array] | None = []
        self._extremes: list[pa.Array] = []
        self._count = 0

    def add(self, array: pa.Array) -> None:
        array = array.drop_null() if array.null_count else array
        if not len(array):
            return
        self._count += len(array)
        if is_word(self._kind):
            order = ordered_words_of(array)
            self._extremes.append(plain(array.take([order.argmin(), order.argmax()]), self._kind))
        elif is_bytes(self._kind):
            self._extremes.append(pa.array(pc.min_max(decoded(array)).values(), self._kind))
        if self._words is not None and 8 * self._count <= self._room:
            self._words.append(_filter_words(array, self._kind))
        else:
            self._words = None

    def finish(self) -> KeyFilter:
        bounds = None
        if self._extremes:
            both = pa.concat_arrays(self._extremes)
            order = pc.sort_indices(both)  # NaN sorts last, as in SQL.
            bounds = both[order[0].as_py()], both[order[-1].as_py()]
        members: Bitmap | BloomFilter | None = None
        if self._words:
            low, high = min(int(words.min()) for words in self._words), max(int(words.max()) for words in self._words)
            is_dense = high - low < max(_BITMAP_BITS_PER_KEY * self._count, _SMALL_BITMAP_BITS)
            fits = (high - low) // 8 <= self._room
            members = Bitmap(low, high) if is_dense and fits else BloomFilter(2 * self._count + 1024)
            for words in self._words:
                members.add(words)
        return KeyFilter(self._kind, self._count == 0, bounds, members)


@dataclass(frozen=True)
class KeyFilter:
    """Summarizes a build side's keys, so that probe rows that cannot match are dropped early."""

    kind: pa.DataType
    is_empty: bool
    bounds: tuple[pa.Scalar, pa.Scalar] | None
    members: Bitmap | BloomFilter | None

    def passing_rows(self, array: pa.Array) -> Array:
        """Returns the numbers of the rows that may match. A row with a NULL key may be among them."""
        assert self.members is not None
        return self.members.rows_in(_filter_words(array, self.kind))


def _filter_words(array: pa.Array, kind: pa.DataType) -> Array:
    return words_of(array) if is_word(kind) else frozen(row_hashes([array], [kind], len(array)).view(np.int64))
