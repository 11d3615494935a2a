"""Encodes a key of any columns as one 64-bit word or one string of bytes per row, which the hash tables hold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import decoded, valid_flags
from joinshuffle.columns.views import offsets_and_bytes
from joinshuffle.kernels import row_keys as row_kernels
from joinshuffle.kernels.compiler import Array, empty, frozen, full
from joinshuffle.keys.words import NO_NULLS, flat_key, is_wide, validity, wide_words_of, words_of
from joinshuffle.plan.types import BLOB, is_bytes, stored


@dataclass(frozen=True)
class KeyType:
    type: pa.DataType
    null_safe: bool  # If true, NULL equals NULL, as in GROUP BY.


@dataclass(frozen=True)
class WordKeys:
    words: Array
    valid: Array


@dataclass(frozen=True)
class ByteKeys:
    offsets: Array
    data: Array
    valid: Array


def all_valid(arrays: Sequence[pa.Array]) -> Array:
    """Returns a mask of the rows that have no NULL, or an empty array if no row has one."""
    masks = [mask for mask in map(valid_flags, arrays) if mask is not None]
    return frozen(np.logical_and.reduce(masks)) if masks else NO_NULLS


def encoded(arrays: Sequence[pa.Array], types: Sequence[KeyType]) -> WordKeys | ByteKeys:
    """Encodes each row's key for a hash table.

    The NULLs of a key of one column are always marked invalid. With several, only those that match nothing are.
    """
    arrays = list(map(flat_key, arrays))
    types = [KeyType(BLOB, key.null_safe) if pa.types.is_nested(stored(key.type)) else key for key in types]
    if len(arrays) > 1 or is_wide(types[0].type):
        return _serialized(arrays, types)
    if is_bytes(types[0].type):
        return ByteKeys(*offsets_and_bytes(decoded(arrays[0])), validity(arrays[0]))
    return WordKeys(words_of(arrays[0]), validity(arrays[0]))


def _serialized(arrays: Sequence[pa.Array], types: Sequence[KeyType]) -> ByteKeys:
    """Encodes each row as a word per fixed-width value and per text's length, words of NULL flags, then the texts."""
    count = len(arrays[0])
    words: list[Array] = []
    texts: list[tuple[Array, Array, Array]] = []
    null_flags = [full(count, 0, np.int64) for _ in range(0, len(arrays), 63) if any(key.null_safe for key in types)]
    for position, (array, key) in enumerate(zip(arrays, types, strict=True)):
        if is_bytes(key.type):
            offsets, data = offsets_and_bytes(decoded(array))
            parts = [np.subtract(offsets[1:], offsets[:-1], out=empty(count, np.int64))]
        else:
            parts = list(wide_words_of(array)) if is_wide(key.type) else [words_of(array)]
        if key.null_safe and (valid := valid_flags(array)) is not None:
            parts = [part * valid for part in parts]
            null_flags[position // 63] |= (~valid).astype(np.int64) << position % 63
        words += parts
        if is_bytes(key.type):
            texts.append((offsets, data, frozen(parts[0])))
    words += null_flags

    ends = full(count + 1, 8 * len(words), np.int64)
    ends[0] = 0
    for _, _, lengths in texts:
        ends[1:] += lengths
    np.cumsum(ends, out=ends)
    serialized, cursors = empty(int(ends[-1]), np.uint8), empty(count, np.int64)
    cursors[:] = ends[:-1]
    for part in words:
        row_kernels.append_words(serialized, cursors, frozen(part))
    for text in texts:
        row_kernels.append_bytes(serialized, cursors, *text)
    strict = [array for array, key in zip(arrays, types, strict=True) if not key.null_safe]
    return ByteKeys(frozen(ends), frozen(serialized), all_valid(strict))


@dataclass(frozen=True)
class Packing:
    """Packs several words as the digits of one, which is possible when their ranges are known and narrow."""

    ranges: tuple[tuple[int, int], ...]  # Each range is the lowest word and the number of words from there.

    @staticmethod
    def fitting(columns: Sequence[Array], limit: int = 2**63 - 1) -> "Packing | None":
        """Returns the packing of these words, or None if it would take `limit` values or more."""
        ranges, size = [], 1
        for words in columns:
            low = int(words.min())
            ranges.append((low, int(words.max()) - low + 1))
            size *= ranges[-1][1]
            if size >= limit:
                return None
        return Packing(tuple(ranges))

    def pack(self, columns: Sequence[Array]) -> Array:
        """Returns one packed word per row. A row with a word out of range gets -1."""
        packed = full(len(columns[0]), 0, np.int64)
        for words, (low, span) in zip(columns, self.ranges, strict=True):
            row_kernels.pack_words(packed, words, low, span)
        return frozen(packed)
