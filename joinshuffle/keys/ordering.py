"""Sorts as SQL does: NaN is above every number, -0.0 ties with 0.0, and each key places its own NULLs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.batch import Batch, concat
from joinshuffle.columns.encodings import (
    alike,
    decoded,
    flags,
    from_values,
    narrowed,
    offsets_and_bytes,
    valid_flags,
    values,
)
from joinshuffle.kernels import byte_search
from joinshuffle.kernels.compiler import Array, empty
from joinshuffle.keys.words import flat_key, is_word, ordered_words_of
from joinshuffle.plan.expressions import Column, SortKey


def _comparable(array: pa.Array) -> pa.Array:
    """Returns an array that Arrow orders as SQL orders the given one."""
    if pa.types.is_floating(array.type):
        return from_values(ordered_words_of(array), pa.int64(), array)
    return array.cast(pa.int8()) if pa.types.is_null(array.type) else decoded(flat_key(array))


class _Digit(NamedTuple):
    """A digit is part of a sort key, as a whole number of so many bits for each row."""

    numbers: Array
    bits: int


def sort_order(batch: Batch, keys: Sequence[SortKey]) -> pa.Array:
    """Returns the row numbers in sorted order. Rows that tie stay in their order."""
    return pa.array(_sorted(batch, None, [], list(keys)))


def _sorted(batch: Batch, rows: Array | None, digits: list[_Digit], keys: list[SortKey]) -> Array:
    """Returns the order of some rows, or of all, by the digits and then by the keys. It uses up both lists.

    As many leading bits as fit are packed above each row's position, since NumPy sorts words several times as fast as
    it finds their order. Only the rows that still tie are sorted by what remains.
    """
    count = batch.rows if rows is None else len(rows)
    position_bits = count.bit_length()
    packed, room, is_first = np.zeros(count, np.uint64), 64 - position_bits, True
    while room and (digits or (keys and (is_first or is_word(keys[0].column.type)))):
        if not digits:
            array = batch[(key := keys.pop(0)).column]
            digits, is_first = _digits(array if rows is None else array.take(pa.array(rows)), key), False
            continue
        numbers, bits = digits.pop(0)
        if (spare := bits - room) > 0:
            digits.insert(0, _Digit(numbers & np.uint64((1 << spare) - 1), spare))
            numbers, bits = numbers >> np.uint64(spare), room
        packed <<= np.uint64(bits)
        packed |= numbers
        room -= bits
    packed <<= np.uint64(position_bits)
    packed |= np.arange(count, dtype=np.uint64)
    packed.sort()
    order = (packed & np.uint64((1 << position_bits) - 1)).view(np.int64)
    if not digits and not keys:
        return order
    packed >>= np.uint64(position_bits)
    differs = np.ones(count + 1, np.bool_)
    np.not_equal(packed[1:], packed[:-1], out=differs[1:-1])
    del packed
    if len(tied := np.flatnonzero(~(differs[:-1] & differs[1:]))):
        some, runs = order[tied], np.cumsum(differs[tied]).view(np.uint64)
        digits = [_Digit(runs, int(runs[-1]).bit_length()), *(_Digit(numbers[some], bits) for numbers, bits in digits)]
        order[tied] = some[_sorted(batch, some if rows is None else rows[some], digits, keys)]
    return order


def _digits(array: pa.Array, key: SortKey) -> list[_Digit]:
    """Returns a digit that places the NULLs, and one for the values. Either is left out if it tells no rows apart."""
    if array.null_count == len(array):
        return []
    words, valid = _ranks(narrowed(flat_key(array))), valid_flags(array)
    present = words if valid is None else words[valid]
    low, high = present.min(), present.max()
    numbers = (high - words if key.descending else words - low).view(np.uint64)
    digits = [_Digit(numbers if valid is None else numbers * valid, (int(high) - int(low)).bit_length())]
    if valid is not None:
        digits.insert(0, _Digit((valid == key.nulls_first).astype(np.uint64), 1))
    return [digit for digit in digits if digit.bits]


def _ranks(array: pa.Array) -> Array:
    """Returns words that order the values of this one array."""
    if not pa.types.is_dictionary(array.type):
        if is_word(array.type):
            return ordered_words_of(array)
        array = array.dictionary_encode()
    if len(array.dictionary) > 2 * len(array):
        array = decoded(array).dictionary_encode()
    return values(pc.rank(array.dictionary, tiebreaker="dense").take(array.indices), np.int64)


def compare(batch: Batch, bound: Batch, keys: Sequence[SortKey]) -> Array:
    """Returns -1, 0 or 1 for each row, as it sorts before, with or after the one row of `bound`."""
    order = np.zeros(batch.rows, np.int8)
    for key in keys:
        ours, theirs = map(_comparable, alike([batch[key.column], bound[key.column]]))
        step = flags(pc.greater(ours, theirs[0])).view(np.int8) - flags(pc.less(ours, theirs[0])).view(np.int8)
        nulls = flags(ours.is_null()).view(np.int8) - np.int8(theirs.null_count)
        step = (-step if key.descending else step) + (-nulls if key.nulls_first else nulls)
        order = np.where(order == 0, step, order)
    return order


def search_bytes(ordered: pa.Array, array: pa.Array, side: str) -> Array:
    """Does what `numpy.searchsorted` does, for plain text or blobs without NULLs."""
    counts = empty(len(array), np.int64)
    byte_search.count_below(*offsets_and_bytes(ordered), *offsets_and_bytes(array), side == "right", counts)
    return counts


def run_starts(batch: Batch, columns: Sequence[Column], before: Batch | None = None) -> Array:
    """Returns a mask of the rows that differ from the row before, which for the first is the last of `before`.

    NULL equals NULL.
    """
    starts = np.zeros(batch.rows, np.bool_)
    if before:
        pair = concat([before.select(columns).slice(before.rows - 1), batch.select(columns).slice(0, 1)])
    starts[:1] = not before or run_starts(pair, columns)[1]
    for column in columns:
        array = _comparable(batch[column])
        this, last = array[1:], array[:-1]
        starts[1:] |= flags(pc.not_equal(this, last)) | flags(pc.xor(this.is_null(), last.is_null()))
    return starts


def comparable_words(batch: Batch, keys: Sequence[SortKey]) -> Array:
    """Returns one word per row, such that the rows of this batch compare as their words do."""
    if (words := _exact_words(batch, keys)) is not None:
        return words
    columns, order = [key.column for key in keys], sort_order(batch, keys)
    ranks = np.empty(batch.rows, np.int64)
    ranks[order.to_numpy()] = np.cumsum(run_starts(batch.select(columns).take(order), columns))
    return ranks


def is_in_order(batch: Batch, keys: Sequence[SortKey]) -> bool:
    words = comparable_words(batch, keys)
    return bool((words[:-1] <= words[1:]).all())


def _exact_words(batch: Batch, keys: Sequence[SortKey]) -> Array | None:
    """Returns words that order the rows of this batch as all the keys do, or None if the keys do not fit one word."""
    if len(keys) == 1 and not batch[keys[0].column].null_count:
        return leading_words(batch, keys[0])
    packed, combinations = np.zeros(batch.rows, np.int64), 1
    for key in keys:
        if (words := leading_words(batch, key)) is None:
            return None
        valid = valid_flags(batch[key.column])
        if not len(present := words if valid is None else words[valid]):
            continue
        low, high = int(present.min()), int(present.max())
        count = high - low + 1 + (valid is not None)
        if (combinations := combinations * count) >= 2**63:
            return None
        digits = words - low
        if valid is not None:
            digits = np.where(valid, digits + key.nulls_first, 0 if key.nulls_first else count - 1)
        packed *= count
        packed += digits
    return packed


def leading_words(batch: Batch, key: SortKey) -> Array | None:
    """Returns words such that a row with a smaller word sorts earlier, or None if the key's type has none."""
    if not is_word(key.column.type):
        return None
    array = batch[key.column]
    words = ~ordered_words_of(array) if key.descending else ordered_words_of(array)
    if (valid := valid_flags(array)) is not None:
        limits = np.iinfo(np.int64)
        return np.where(valid, words, limits.min if key.nulls_first else limits.max)
    return words
