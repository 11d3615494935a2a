"""Sorts as SQL does: NaN is above every number, -0.0 ties with 0.0, and each key places its own NULLs."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import alike, decoded, flags, from_values, offsets_and_bytes, valid_flags
from joinshuffle.kernels import byte_search
from joinshuffle.kernels.compiler import Array, empty
from joinshuffle.keys.words import is_word, ordered_words_of
from joinshuffle.plan.expressions import Column, SortKey


def _comparable(array: pa.Array) -> pa.Array:
    """Returns an array that Arrow orders as SQL orders the given one."""
    if pa.types.is_floating(array.type):
        return from_values(ordered_words_of(array), pa.int64(), array)
    return array.cast(pa.int8()) if pa.types.is_null(array.type) else decoded(array)


def sort_order(batch: Batch, keys: Sequence[SortKey]) -> pa.Array:
    """Returns the row numbers in sorted order. Rows that tie come in any order."""
    if (words := _exact_words(batch, keys)) is not None:
        return pa.array(np.argsort(words))
    columns: list[tuple[pa.Array, str]] = []
    for key in keys:
        array = _comparable(batch[key.column])
        if array.null_count and key.nulls_first:
            columns.append((array.is_valid(), "ascending"))
        columns.append((array, "descending" if key.descending else "ascending"))
    table = pa.record_batch({str(position): array for position, (array, _) in enumerate(columns)})
    return pc.sort_indices(table, [(str(position), order) for position, (_, order) in enumerate(columns)])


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


def run_starts(batch: Batch, columns: Sequence[Column]) -> Array:
    """Returns a mask of the rows that differ from the row before. NULL equals NULL."""
    starts = np.zeros(batch.rows, np.bool_)
    starts[:1] = True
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
