"""Numbers the groups of a GROUP BY, whose keys become a few words that mean the same in every batch.

Each text gets a number, and each column then takes only as many bits as the range of its values has so far needed.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import is_same, row_numbers
from joinshuffle.columns.taking import gather, taken
from joinshuffle.columns.views import offsets_and_bytes, values
from joinshuffle.kernels import hash_tables, row_keys
from joinshuffle.kernels.compiler import Array, empty, frozen, full
from joinshuffle.keys.bit_layout import BitLayout, Part
from joinshuffle.keys.key_encoding import ByteKeys, WordKeys
from joinshuffle.keys.numbering import HashTable
from joinshuffle.keys.words import NO_NULLS, flat_key, is_wide, is_word, validity, wide_words_of, words_of

_SLOT_BYTES = 32  # for each group, in a table that may yet have to be made


class TextNumbers:
    """Numbers the texts of one column. An entry of a dictionary is hashed once, however many batches carry it."""

    def __init__(self) -> None:
        self._table = HashTable(1 << 10)
        self._source = pa.nulls(0)  # the dictionary, or the plain texts, that `_known` has the numbers of
        self._known = empty(0, np.int32)

    @property
    def nbytes(self) -> int:
        return self._table.nbytes + self._known.nbytes

    def of(self, array: pa.Array) -> Array:
        """Returns each row's number. That of a NULL is arbitrary."""
        if array.null_count == len(array):
            return frozen(full(len(array), 0, np.int32))
        if not isinstance(array, pa.DictionaryArray):
            # Grouping sets bring one batch several times.
            if not is_same(array, self._source) or self._known.min() < 0:
                self._source, self._known = array, self._numbered(array)
            return frozen(self._known)
        entries, codes = array.dictionary, array.indices
        codes = values(codes.fill_null(0) if codes.null_count else codes, np.int32)
        if not is_same(entries, self._source):
            is_small = len(entries) <= len(array)
            self._source, self._known = (
                entries,
                self._numbered(entries) if is_small else full(len(entries), -1, np.int32),
            )
        numbers = gather(self._known, codes)
        if numbers.min() < 0:
            new = empty(len(codes), np.int32)
            new = new[: row_keys.list_unknown(self._known, codes, new)]
            self._known[new] = self._numbered(taken(entries, row_numbers(new)))
            numbers = gather(self._known, codes)
        return numbers

    def _numbered(self, texts: pa.Array) -> Array:
        return self._table.insert(ByteKeys(*offsets_and_bytes(texts), NO_NULLS))[0]


class GroupNumbers:
    """Numbers the groups of a stream of batches. NULL is a key like any other."""

    def __init__(self, types: Sequence[pa.DataType], slots: int) -> None:
        self._types, self._slots = types, slots
        self._texts = [None if is_word(kind) or is_wide(kind) else TextNumbers() for kind in types]
        self._table: HashTable | None = None  # None is needed for as long as the keys ascend.
        self._layout: BitLayout | None = None
        self._keys: list[Array] = []  # the packed key of each group, for when a table must be made anew
        self._key_bytes = 0
        self.count = 0

    @property
    def nbytes(self) -> int:
        table = self._table.nbytes if self._table else _SLOT_BYTES * self.count
        return table + self._key_bytes + sum(texts.nbytes for texts in self._texts if texts)

    def add(self, arrays: Sequence[pa.Array]) -> tuple[Array, Array]:
        """Adds a batch's keys. Returns each row's group, and the row that brought each new group."""
        parts = [part for column in zip(arrays, self._types, self._texts, strict=True) for part in _parts_of(*column)]
        packed = self._layout.packed(parts) if self._layout else None
        return self._insert(self._laid_out_again(parts) if packed is None else packed)

    def _laid_out_again(self, parts: Sequence[Part]) -> Array:
        """Makes room for these keys, and returns them packed. The groups so far keep their numbers."""
        known = self._layout.unpacked(np.concatenate(self._keys)) if self._layout and self.count else []
        self._layout = BitLayout([parts, known] if known else [parts])
        packed = self._layout.packed(parts)
        if known:
            self._start_again(self._layout.packed(known))
        assert packed is not None
        return packed

    def _start_again(self, keys: Array | None) -> None:
        assert keys is not None
        self._table, self._keys, self._key_bytes, self.count = None, [], 0, 0
        self._insert(keys)

    def _insert(self, packed: Array) -> tuple[Array, Array]:
        ids, firsts = (not self._table and self._in_runs(packed)) or self._hashed(packed)
        if len(firsts):
            self._keys.append(packed.take(firsts, axis=0))
            self._key_bytes += self._keys[-1].nbytes
            self.count += len(firsts)
        return frozen(ids), firsts

    def _in_runs(self, packed: Array) -> tuple[Array, Array] | None:
        rows, words = packed.shape
        if words > 1:
            return None
        last = int(self._keys[-1][-1, 0]) if self.count else -(2**63)
        ids, firsts = empty(rows, np.int32), empty(rows, np.int32)
        new = hash_tables.number_runs(packed.reshape(-1), last, self.count, ids, firsts)
        return (ids, firsts[:new]) if new >= 0 else None

    def _hashed(self, packed: Array) -> tuple[Array, Array]:
        if not self._table:
            self._table = HashTable(max(2 * self.count, self._slots))
            if self.count:
                self._table.insert(_as_keys(frozen(np.concatenate(self._keys))))
        return self._table.insert(_as_keys(packed))


def _as_keys(packed: Array) -> WordKeys | ByteKeys:
    rows, words = packed.shape
    if words == 1:
        return WordKeys(packed.reshape(-1), NO_NULLS)
    offsets = frozen(np.arange(0, 8 * words * rows + 1, 8 * words))
    return ByteKeys(offsets, packed.reshape(-1).view(np.uint8), NO_NULLS)


def _parts_of(array: pa.Array, kind: pa.DataType, texts: TextNumbers | None) -> list[Part]:
    """Returns integers that are equal just where the keys are."""
    if texts:
        integers = [texts.of(flat_key(array))]
    elif is_wide(kind):
        low, high = wide_words_of(array)
        integers = [low, frozen(high - (low >> 63))]  # The second is then zero for all but huge values.
    else:
        integers = [values(array, np.int32) if array.type in (pa.int32(), pa.date32()) else words_of(array)]
    valid = validity(array)
    return [Part(own, valid) for own in integers]
