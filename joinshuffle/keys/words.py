"""Represents fixed-width values as int64 machine words. The word under a NULL is arbitrary."""

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import flags, from_values, narrowed, valid_flags
from joinshuffle.columns.views import values
from joinshuffle.kernels.compiler import Array, empty, frozen, full
from joinshuffle.keys.nested_blobs import nested_blobs
from joinshuffle.plan.types import BLOB, is_bytes, stored

NO_NULLS = frozen(np.empty(0, np.bool_))
_SIGN = np.int64(-(2**63))


def is_wide(kind: pa.DataType) -> bool:
    """Tells whether a value of this type may need two words."""
    return bool(pa.types.is_decimal(kind := stored(kind)) and kind.precision > 18)


def is_word(kind: pa.DataType) -> bool:
    """Tells whether every value of this type fits one int64 word."""
    return not is_bytes(kind) and not is_wide(kind) and not pa.types.is_nested(stored(kind))


def validity(array: pa.Array) -> Array:
    """Returns the mask of non-NULL rows as kernels take it: empty if no row is NULL."""
    valid = valid_flags(array)
    return NO_NULLS if valid is None else frozen(valid)


def words_of(array: pa.Array) -> Array:
    """Returns one word per value, equal where SQL calls the values equal. A float's word is its double's bits."""
    kind = array.type
    if pa.types.is_null(kind):
        return frozen(full(len(array), 0, np.int64))
    if pa.types.is_decimal(kind):
        return values(narrowed(array), np.int64)
    if pa.types.is_floating(kind):
        doubles = empty(len(array), np.float64)
        with np.errstate(invalid="ignore"):
            np.add(values(array, f"f{kind.byte_width}"), 0.0, out=doubles)  # -0.0 + 0.0 is 0.0
        doubles[np.isnan(doubles)] = np.nan
        return frozen(doubles.view(np.int64))
    if kind.bit_width == 64:
        return values(array, np.int64)
    words = empty(len(array), np.int64)
    words[:] = flags(array) if pa.types.is_boolean(kind) else values(array, _storage(kind))
    return frozen(words)


def wide_words_of(array: pa.Array) -> tuple[Array, Array]:
    """Returns the low and high halves of decimals or of integers, as 128-bit two's complement."""
    high = empty(len(array), np.int64)
    if pa.types.is_decimal(array.type):
        low = empty(len(array), np.int64)
        both = values(array, np.int64)
        low[:], high[:] = both[::2], both[1::2]
    else:
        low = words_of(array)
        np.right_shift(low, 63, out=high)
        if array.type == pa.uint64():
            high.fill(0)
    return frozen(low), frozen(high)


def ordered_words_of(array: pa.Array) -> Array:
    """Returns words that sort as SQL sorts the values, with NaN above every number."""
    return frozen(_reordered(words_of(array), array.type))


def ordered_blobs_of(array: pa.Array) -> pa.Array:
    """Converts wide decimals, or nested values, to blobs that sort as they do. A nested NULL stays NULL."""
    if pa.types.is_nested(array.type):
        return nested_blobs(array, _fixed_width_blobs)
    low, high = wide_words_of(array)
    return _big_endian(np.stack([high ^ _SIGN, low], axis=1))


def flat_key(array: pa.Array) -> pa.Array:
    """Returns nested values as blobs that compare as they do, and any other array as it is."""
    return ordered_blobs_of(array) if pa.types.is_nested(array.type) else array


def _fixed_width_blobs(array: pa.Array) -> pa.Array:
    return ordered_blobs_of(array) if is_wide(array.type) else _big_endian((ordered_words_of(array) ^ _SIGN)[:, None])


def _big_endian(words: Array) -> pa.Array:
    """Returns a blob for each row of a matrix of words."""
    rows, width = words.shape
    buffers = [None, pa.py_buffer(np.arange(rows + 1) * 8 * width), pa.py_buffer(words.astype(">i8"))]
    return pa.Array.from_buffers(BLOB, rows, buffers)


def from_ordered_words(words: Array, kind: pa.DataType) -> pa.Array:
    """Converts the words of `ordered_words_of` back to values of the type `kind`."""
    words = _reordered(words, kind)
    if pa.types.is_null(kind):
        return pa.nulls(len(words))
    if pa.types.is_decimal(kind):
        return from_values(words, pa.int64())
    if pa.types.is_boolean(kind):
        return pa.array(words > 0)
    if pa.types.is_floating(kind):
        return from_values(words, pa.float64()).cast(kind)
    return from_values(words.astype(_storage(kind), copy=False), kind)


def _reordered(words: Array, kind: pa.DataType) -> Array:
    if pa.types.is_floating(kind):
        return np.asarray(words ^ ((words >> 63) & ~_SIGN))
    return words ^ _SIGN if kind == pa.uint64() else words


def _storage(kind: pa.DataType) -> str:
    return f"{'u' if pa.types.is_unsigned_integer(kind) else 'i'}{kind.byte_width}"
