"""Gives each distinct key a number. Both joins and aggregates are built on this."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import row_numbers
from joinshuffle.columns.piles import Piles
from joinshuffle.columns.views import offsets_and_bytes, values
from joinshuffle.kernels import byte_tables, hash_tables
from joinshuffle.kernels.compiler import Array, empty, frozen, full, grown
from joinshuffle.keys.key_encoding import ByteKeys, KeyType, Packing, WordKeys, all_valid, encoded
from joinshuffle.keys.words import is_word, words_of
from joinshuffle.plan.types import BLOB

_MAX_LOAD = 0.6
_SMALL_BYTES = 1 << 20  # A table somewhat larger than this grows faster while most keys are new.
_REGIONS = 1 << hash_tables.REGION_BITS
_FEWEST_REGIONAL_KEYS, _FEWEST_REGIONAL_SEARCHES = 250_000, 16_384
_NO_ROWS = frozen(np.empty(0, np.int32))


class HashTable:
    """Numbers encoded keys in the order first seen. It grows as it fills."""

    def __init__(self, slots: int) -> None:
        self.count = 0
        self._slots = full(2 * max(slots, 4), 0, np.int64)
        self._arena = empty(0, np.uint8)
        self._used = 0

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + self._arena.nbytes

    def insert(self, keys: WordKeys | ByteKeys) -> tuple[Array, Array]:
        """Adds the keys. Returns each row's number (-1 if it is invalid), and the row that brought each new key."""
        if isinstance(keys, ByteKeys):
            hashed = keys.offsets, keys.data, _searched(keys), keys.valid
            rows = len(keys.offsets) - 1
            self._arena = grown(self._arena, self._used + 8 * rows + int(keys.offsets[-1] - keys.offsets[0]))
        else:
            rows = len(keys.words)
        ids, firsts = empty(rows, np.int32), empty(rows, np.int32)
        done, before = 0, self.count
        while True:
            room = max(int(len(self._slots) // 2 * _MAX_LOAD) - self.count, 0)
            listed = firsts[self.count - before :]
            if isinstance(keys, ByteKeys):
                done, new, self._used = byte_tables.insert_bytes(
                    self._slots, self._arena, self._used, self.count, room, hashed, done, ids, listed
                )
            else:
                done, new = hash_tables.insert_words(
                    self._slots, self.count, room, keys.words, keys.valid, done, ids, listed
                )
            self.count += new
            if done == rows:
                return ids, firsts[: self.count - before]
            is_racing = 2 * (self.count - before) > done and _SMALL_BYTES <= self._slots.nbytes <= 16 * _SMALL_BYTES
            old, self._slots = self._slots, full((4 if is_racing else 2) * len(self._slots), 0, np.int64)
            hash_tables.rehash(old, self._slots, isinstance(keys, WordKeys))

    def find(self, keys: WordKeys | ByteKeys) -> Array:
        """Returns each row's number, or -1 if its key is absent. An invalid row gets an arbitrary number."""
        ids = empty(len(words := _searched(keys)), np.int32)
        if isinstance(keys, ByteKeys):
            texts, places = (keys.offsets, keys.data, words), empty(len(words), np.int64)
            byte_tables.find_bytes(self._slots, self._arena, texts, places, ids)
        else:
            hash_tables.find_words(self._slots, words, ids)
        return ids


def _searched(keys: WordKeys | ByteKeys) -> Array:
    """Returns the word of each row that says where a search starts, which for bytes is their hash."""
    if isinstance(keys, WordKeys):
        return keys.words
    byte_tables.hash_keys(keys.offsets, keys.data, hashes := empty(len(keys.offsets) - 1, np.int64))
    return frozen(hashes)


def _regions_of(keys: WordKeys | ByteKeys) -> Array:
    regions = empty(len(words := _searched(keys)), np.uint8)
    hash_tables.find_regions(words, isinstance(keys, ByteKeys), regions)
    return regions


def _in_piles(keys: WordKeys | ByteKeys, piles: Piles) -> WordKeys | ByteKeys:
    valid = piles.of_values([keys.valid]) if len(keys.valid) else keys.valid
    if isinstance(keys, WordKeys):
        return WordKeys(piles.of_values([keys.words]), valid)
    buffers = [None, pa.py_buffer(keys.offsets), pa.py_buffer(keys.data)]
    texts = piles.of_column([pa.Array.from_buffers(BLOB, len(keys.offsets) - 1, buffers)])
    return ByteKeys(*offsets_and_bytes(texts), valid)


class RankTable:
    """Numbers dense words in their own order, at two bits for each possible word.

    It is smaller than a hash table, takes one load to search, and turns clustered keys into neighbouring loads.
    """

    def __init__(self, words: Array, low: int, span: int) -> None:
        self._low = low
        self._cells = full(span // 32 + 2, 0, np.uint64)
        self.count = hash_tables.fill_ranks(self._cells, low, words)

    @staticmethod
    def fitting(keys: WordKeys) -> "RankTable | None":
        words = frozen(keys.words[keys.valid]) if len(keys.valid) else keys.words
        packing = Packing.fitting([words], limit=128 * len(words) + (1 << 21)) if len(words) else None
        return RankTable(words, *packing.ranges[0]) if packing else None

    @property
    def nbytes(self) -> int:
        return self._cells.nbytes

    def find(self, keys: WordKeys | ByteKeys) -> Array:
        assert isinstance(keys, WordKeys)
        ids = empty(len(keys.words), np.int32)
        hash_tables.find_ranks(self._cells, self._low, keys.words, ids)
        return ids


class KeyIndex:
    """Numbers the distinct keys of a join's build side, and looks up probe keys among them.

    A processor remembers the places of only a few megabytes of memory pages. To find another takes ten times as long
    as a load from its cache, above all in a virtual machine, and no prefetch hides that. A large hash table is
    therefore best built and searched one region after another.
    """

    def __init__(self, arrays: Sequence[pa.Array], types: Sequence[KeyType], may_reorder: bool = False) -> None:
        """If it `may_reorder` the rows and does, then `piles` says how, and the ids are in that order."""
        self._types = types
        self.piles: Piles | None = None
        self._packing = None
        rows = len(arrays[0])
        if rows and len(types) > 1 and all(is_word(key.type) and not key.null_safe for key in types):
            self._packing = Packing.fitting([words_of(array) for array in arrays])
        keys = self._encoded(arrays)
        self._table: HashTable | RankTable
        if isinstance(keys, WordKeys) and (ranks := RankTable.fitting(keys)):
            self._table, ids = ranks, ranks.find(keys)
        else:
            # A small table is made sparse, so that a search rarely steps to a second slot.
            self._table = HashTable(max(2 * rows, min(8 * rows, 1 << 16)))
            if may_reorder and rows >= _FEWEST_REGIONAL_KEYS:
                self.piles = Piles([_regions_of(keys)], _REGIONS)
                keys = _in_piles(keys, self.piles)
            ids, _ = self._table.insert(keys)
        self.count = self._table.count
        self.has_regions = self.piles is not None and self.count >= _FEWEST_REGIONAL_KEYS
        self._null_id = -1
        if len(types) == 1 and types[0].null_safe and len(keys.valid):
            self._null_id, self.count = self.count, self.count + 1
        self._ids = self._with_nulls(ids, keys.valid)

    def take_ids(self) -> Array:
        """Returns each build row's key number, or -1 if it can match nothing. It works once, to free the memory."""
        ids, self._ids, self.piles = self._ids, _NO_ROWS, None
        return ids

    @property
    def nbytes(self) -> int:
        return self._table.nbytes

    def find(self, arrays: Sequence[pa.Array]) -> Array:
        """Returns each row's key number, or -1 if the build side lacks its key."""
        first = arrays[0]
        if _is_coded(arrays):
            ids = row_numbers(self.find([first.dictionary])).take(first.indices)
            return values(ids.fill_null(self._null_id) if ids.null_count else ids, np.int32).copy()
        keys = self._encoded(arrays)
        return self._with_nulls(self._table.find(keys), keys.valid)

    def regions(self, parts: Sequence[Sequence[pa.Array]]) -> Piles | None:
        """Returns the order in which the rows with these keys are found most quickly, unless theirs is as good."""
        if sum(len(arrays[0]) for arrays in parts) < _FEWEST_REGIONAL_SEARCHES or any(map(_is_coded, parts)):
            return None
        return Piles([_regions_of(self._encoded(arrays)) for arrays in parts], _REGIONS)

    def _encoded(self, arrays: Sequence[pa.Array]) -> WordKeys | ByteKeys:
        if self._packing:
            return WordKeys(self._packing.pack([words_of(array) for array in arrays]), all_valid(arrays))
        return encoded(arrays, self._types)

    def _with_nulls(self, ids: Array, valid: Array) -> Array:
        if len(valid):
            np.putmask(ids, ~valid, self._null_id)
        return ids


def _is_coded(arrays: Sequence[pa.Array]) -> bool:
    """Tells whether it is quicker to look up the entries of the key's dictionary than its rows."""
    return len(arrays) == 1 and pa.types.is_dictionary(arrays[0].type) and len(arrays[0].dictionary) < len(arrays[0])
