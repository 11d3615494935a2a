"""Sorting as SQL does it: NaN is above every number, -0.0 ties with 0.0, and each key places its own NULLs."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import decoded, from_values, valid_flags
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.words import is_word, ordered_words_of
from joinshuffle.plan.nodes import SortKey


def sort_order(batch: Batch, keys: Sequence[SortKey]) -> pa.Array:
    """Row numbers in sorted order. Ties keep their order."""
    columns: list[tuple[pa.Array, str]] = []
    for key in keys:
        array = decoded(batch[key.column])
        if array.null_count == batch.rows:
            continue
        if array.null_count and key.nulls_first:
            columns.append((array.is_valid(), "ascending"))
        if pa.types.is_floating(array.type):
            array = from_values(ordered_words_of(array), pa.int64(), array)
        columns.append((array, "descending" if key.descending else "ascending"))
    if not columns:
        return pa.array(np.arange(batch.rows))
    table = pa.record_batch({str(position): array for position, (array, _) in enumerate(columns)})
    return pc.sort_indices(table, [(str(position), order) for position, (_, order) in enumerate(columns)])


def leading_words(batch: Batch, key: SortKey) -> Array | None:
    """Words such that a row with a smaller word sorts earlier, or None if the key's type has no such words."""
    if not is_word(key.column.type):
        return None
    array = batch[key.column]
    words = ~ordered_words_of(array) if key.descending else ordered_words_of(array)
    if (valid := valid_flags(array)) is not None:
        limits = np.iinfo(np.int64)
        return np.where(valid, words, limits.min if key.nulls_first else limits.max)
    return words
