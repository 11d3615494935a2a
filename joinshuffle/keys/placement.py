"""Computes the placement hash, which decides a row's partition. Stored buckets depend on it, so it never changes.

A key's hash starts at 0. Each value in turn is hashed with XXH64, seeded with the hash so far; a NULL is skipped.
A value is hashed in a canonical form, so that equal values of different types agree:

- text and blobs: their bytes;
- logical types: as their storage, so a UUID is its 16 bytes and a period is its ordinal;
- structs, lists and maps: the bytes of `nested_blobs`, which agree only within one type. No bucket is keyed on them;
- floats: the 8 bytes of the double, with one zero and one NaN;
- all else is a decimal number: booleans are 0 and 1, dates and timestamps are seconds since 1970 in UTC, and times and
  durations are seconds. A whole number that fits a signed 64 bits is those 8 bytes. Any other number is 16 bytes of
  digits, without trailing zeros after the point, and 8 bytes of scale. All are little-endian.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import decoded, row_numbers
from joinshuffle.columns.piles import Piles
from joinshuffle.columns.views import offsets_and_bytes
from joinshuffle.kernels import pairs, xxh64
from joinshuffle.kernels.compiler import Array, empty, frozen, full
from joinshuffle.keys.words import flat_key, is_wide, validity, wide_words_of, words_of
from joinshuffle.plan.types import UNIT_DIGITS, is_bytes, stored

BUCKET_BITS = 20
_SECONDS_PER_DAY = 86_400


def row_hashes(arrays: Sequence[pa.Array], types: Sequence[pa.DataType], rows: int, seed: int = 0) -> Array:
    """Returns a uint64 hash of each row of the columns. Any seed but 0 gives a hash unrelated to placement."""
    hashes = full(rows, seed, np.uint64)
    for array, kind in zip(arrays, map(stored, types), strict=True):
        valid = validity(array)
        scale = kind.scale if pa.types.is_decimal(kind) else UNIT_DIGITS.get(getattr(kind, "unit", ""), 0)
        if is_bytes(kind) or pa.types.is_nested(kind):
            xxh64.hash_bytes(*offsets_and_bytes(decoded(flat_key(array))), valid, hashes)
        elif scale or is_wide(kind) or kind == pa.uint64():
            xxh64.hash_scaled(*wide_words_of(array), scale, valid, hashes)
        elif pa.types.is_date(kind):
            xxh64.hash_words(frozen(words_of(array) * _SECONDS_PER_DAY), valid, hashes)
        else:
            xxh64.hash_words(words_of(array), valid, hashes)
    return hashes


def partitions_of(hashes: Array, partitions: int) -> Array:
    ids = empty(len(hashes), np.int32)
    pairs.partitions_of(hashes, partitions, ids)
    return ids


def backup_of(primary: Any, bucket: Any, count: int) -> Any:
    """Returns which of `count` places, other than `primary`, has a bucket's second copy. It takes arrays too."""
    return (primary + 1 + bucket % (count - 1)) % count


def split(batch: Batch, ids: Array, partitions: int) -> Iterator[tuple[int, Batch]]:
    """Yields each partition that has rows, with its rows in their order. Rows with id -1 are left out."""
    piles = Piles([ids], partitions)
    order, starts = piles.order, piles.starts
    for partition in np.flatnonzero(np.diff(starts[:-1])).tolist():
        rows = order[starts[partition] : starts[partition + 1]]
        yield partition, batch if len(rows) == batch.rows else batch.take(row_numbers(rows))
