"""Handles the forms that a column may take in a batch. Each batch chooses its own, so code must accept them all.

- Any column: an array of its engine type, which for a logical type is its storage.
- Text and blobs: also a dictionary array with int32 codes, whose values are short and never NULL.
- Decimals: also an int64 array of the unscaled values.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.taking import taken
from joinshuffle.columns.views import values
from joinshuffle.kernels import bitmap
from joinshuffle.kernels.compiler import Array, empty, frozen
from joinshuffle.plan.types import stored

MAX_DICTIONARY_VALUE_BYTES = 256  # This bounds the memory that decoding a batch can take.
_FEW_ENTRIES = 1024


def flags(array: pa.Array) -> Array:
    """Converts a boolean array to NumPy booleans, with NULL as false."""
    if array.null_count:
        array = array.fill_null(False)
    if not len(array):
        return np.empty(0, np.bool_)
    bits = np.frombuffer(array.buffers()[1], np.uint8)[array.offset // 8 :]
    start = array.offset % 8
    return np.unpackbits(bits, count=start + len(array), bitorder="little")[start:].view(np.bool_)


def true_rows(mask: pa.Array) -> Array:
    """Returns the int32 numbers of the rows where a boolean array is true."""
    mask = mask.fill_null(False) if mask.null_count else mask
    rows = empty(mask.true_count + 3, np.int32)
    if len(mask):
        bitmap.list_set_bits(frozen(np.frombuffer(mask.buffers()[1], np.uint8)), mask.offset, len(mask), rows)
    return frozen(rows[:-3])


def valid_flags(array: pa.Array) -> Array | None:
    """Returns a mask of the rows that are not NULL, or None if no row is NULL."""
    return flags(array.is_valid()) if array.null_count else None


def from_values(data: Array, kind: pa.DataType, nulls_of: pa.Array | None = None) -> pa.Array:
    """Wraps `data`, without a copy, as a fixed-width array that is NULL where `nulls_of` is."""
    validity = None
    if nulls_of is not None and nulls_of.null_count:
        validity = pa.concat_arrays([nulls_of.is_valid()]).buffers()[1]  # The copy starts at bit 0.
    return pa.Array.from_buffers(kind, data.nbytes // kind.byte_width, [validity, pa.py_buffer(data)])


def decoded(array: pa.Array) -> pa.Array:
    """Decodes a dictionary array, and returns any other array as it is."""
    return taken(array.dictionary, array.indices) if pa.types.is_dictionary(array.type) else array


def plain(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Returns the array in the engine type of `kind`, by decoding a dictionary or widening unscaled decimals."""
    if array.type == pa.int64() and pa.types.is_decimal(kind := stored(kind)):
        low = values(array, np.int64)
        words = empty(2 * len(low), np.int64)
        words[::2] = low
        np.right_shift(low, 63, out=words[1::2])
        return from_values(words, kind, array)
    return decoded(array)


def narrowed(array: pa.Array) -> pa.Array:
    """Returns decimals as unscaled int64 if they all fit, and any other array as it is."""
    if not pa.types.is_decimal128(array.type) or not 0 <= array.type.scale <= array.type.precision:
        return array
    words = values(array, np.int64)
    low = empty(len(array), np.int64)
    low[:] = words[::2]
    if array.type.precision > 18:
        wide = words[1::2] != low >> 63
        if (wide & flags(array.is_valid()) if array.null_count else wide).any():
            return array
    return from_values(low, pa.int64(), array)


def alike(arrays: Sequence[pa.Array]) -> Sequence[pa.Array]:
    """Converts arrays of one column to the same encoding."""
    kinds = {array.type for array in arrays}
    if len(kinds) == 1:
        return arrays
    kind = next(kind for kind in kinds if kind != pa.int64())
    return [plain(array, kind) for array in arrays]


def is_same(one: pa.Array, other: pa.Array) -> bool:
    """Tells whether two arrays are the very same memory."""

    def addresses(array: pa.Array) -> list[int]:
        return [0 if buffer is None else buffer.address for buffer in array.buffers()]

    return (one.offset, len(one)) == (other.offset, len(other)) and addresses(one) == addresses(other)


def concatenated(arrays: Sequence[pa.Array]) -> pa.Array:
    if len(arrays) == 1:
        return arrays[0]
    if all(isinstance(array, pa.DictionaryArray) for array in arrays):
        if all(is_same(array.dictionary, arrays[0].dictionary) for array in arrays[1:]):
            codes = pa.concat_arrays([array.indices for array in arrays])
            return pa.DictionaryArray.from_arrays(codes, arrays[0].dictionary, safe=False)
        entries = sum(len(array.dictionary) for array in arrays)
        if entries > sum(map(len, arrays)) + _FEW_ENTRIES:  # Uniting the dictionaries would cost more than they save.
            arrays = [decoded(array) for array in arrays]
    return pa.concat_arrays(alike(arrays))


def from_scalars(scalars: Sequence[pa.Scalar], kind: pa.DataType) -> pa.Array:
    if pa.types.is_nested(kind):  # `pyarrow.array` fails on a list scalar that is NULL.
        return pa.concat_arrays([pa.repeat(scalar, 1) for scalar in scalars])
    return pa.array(scalars, kind)


def nulls(count: int, kind: pa.DataType) -> pa.Array:
    """Returns a column of NULLs, in the cheapest encoding that `kind` allows."""
    return narrowed(pa.nulls(count, stored(kind)))


def row_numbers(rows: Array) -> pa.Array:
    """Wraps int32 row numbers as an Arrow array for `take`."""
    return from_values(rows, pa.int32())


def row_numbers_or_null(rows: Array) -> pa.Array:
    """Wraps int32 row numbers as an Arrow array for `take`. A negative number becomes NULL."""
    numbers = row_numbers(rows)
    present = pc.greater_equal(numbers, pa.scalar(0, pa.int32()))
    return pa.Array.from_buffers(pa.int32(), len(rows), [present.buffers()[1], numbers.buffers()[1]])
