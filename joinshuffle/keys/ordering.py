"""Sorts as SQL does: NaN is above every number, -0.0 ties with 0.0, and each key places its own NULLs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.batch import Batch, concat
from joinshuffle.columns.encodings import alike, decoded, flags, from_values, narrowed, valid_flags
from joinshuffle.columns.views import offsets_and_bytes, values
from joinshuffle.kernels import byte_search
from joinshuffle.kernels.compiler import Array, empty, full
from joinshuffle.keys.words import flat_key, is_word, ordered_words_of
from joinshuffle.plan.expressions import Column, SortKey


def _comparable(array: pa.Array) -> pa.Array:
    """Returns an array that Arrow orders as SQL orders the given one."""
    if pa.types.is_floating(array.type):
        return from_values(ordered_words_of(array), pa.int64(), array)
    return array.cast(pa.int8()) if pa.types.is_null(array.type) else decoded(flat_key(array))


class _Digit(NamedTuple):
    """A digit is part of a sort key: the lowest bits of each word's distance from the one that sorts first."""

    words: Array
    bits: int
    first: Any = 0
    is_descending: bool = False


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
    packed, scratch = full(count, 0, np.uint64), empty(count, np.uint64)
    room, is_first = 64 - position_bits, True
    while room and (digits or (keys and (is_first or is_word(keys[0].column.type)))):
        if not digits:
            array = batch[(key := keys.pop(0)).column]
            digits, is_first = _digits(array if rows is None else array.take(pa.array(rows)), key), False
            continue
        digit = digits.pop(0)
        bits = min(digit.bits, room)
        if bits < digit.bits:
            digits.insert(0, digit._replace(bits=digit.bits - bits))
        larger, smaller = (digit.first, digit.words) if digit.is_descending else (digit.words, digit.first)
        np.subtract(larger, smaller, out=scratch.view(np.int64))
        scratch <<= np.uint64(64 - digit.bits)
        scratch >>= np.uint64(64 - bits)
        packed <<= np.uint64(bits)
        packed |= scratch
        room -= bits
    packed <<= np.uint64(position_bits)
    packed |= np.arange(count, dtype=np.uint32)
    packed.sort()
    order: Array = np.bitwise_and(packed, np.uint64((1 << position_bits) - 1), out=scratch).view(np.int64)
    if not digits and not keys:
        return order
    packed >>= np.uint64(position_bits)
    differs = full(count + 1, True, np.bool_)
    np.not_equal(packed[1:], packed[:-1], out=differs[1:-1])
    del packed
    if not differs.all():
        tied = np.flatnonzero(~(differs[:-1] & differs[1:]))
        some, runs = order[tied], np.cumsum(differs[tied])
        digits = [_Digit(runs, int(runs[-1]).bit_length()), *(d._replace(words=d.words[some]) for d in digits)]
        order[tied] = some[_sorted(batch, some if rows is None else rows[some], digits, keys)]
    return order


def _digits(array: pa.Array, key: SortKey) -> list[_Digit]:
    """Returns a digit that places the NULLs, and one for the values. Either is left out if it tells no rows apart."""
    if array.null_count == len(array):
        return []
    words, digits = _ranks(narrowed(flat_key(array))), []
    if (valid := valid_flags(array)) is not None:
        words = np.where(valid, words, words[valid.argmax()])
        digits.append(_Digit((valid == key.nulls_first).astype(np.int64), 1))
    low, high = words.min(), words.max()
    bits = (int(high) - int(low)).bit_length()
    return [*digits, _Digit(words, bits, high if key.descending else low, key.descending)] if bits else digits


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
