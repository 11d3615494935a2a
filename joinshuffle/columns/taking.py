"""Takes rows of a column by their numbers, which joins, filters and exchanges all spend much of their time on."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.views import offsets_and_bytes, values
from joinshuffle.kernels import gathers
from joinshuffle.kernels.compiler import Array, empty, frozen

_FEWEST_ROWS = 4096  # Arrow's call costs less than ours.
_LARGE_BYTES = 4 << 20
_REGIONAL_ROWS = range(1 << 13, 1 << 19)  # Fewer rows share no pages, and more would be scattered themselves.
_WORDS = {32: np.int32, 64: np.int64}


def gather(source: Array, rows: Array) -> Array:
    """Returns `source[rows]` for int32 rows, without NumPy's copy of the row numbers."""
    source, rows, found = frozen(source), frozen(rows), empty(len(rows), source.dtype)
    if source.nbytes >= _LARGE_BYTES and len(rows) in _REGIONAL_ROWS and gathers.are_scattered(rows, source.itemsize):
        gathers.take_by_region(source, rows, empty(len(rows), np.int64), found)
    else:
        gathers.take(source, rows, found)
    return frozen(found)


def taken(array: pa.Array, numbers: pa.Array) -> pa.Array:
    """Returns the rows with these numbers, which are not checked. A NULL number gives a NULL."""
    if len(numbers) < _FEWEST_ROWS or numbers.null_count or not isinstance(numbers, pa.Int32Array):
        return pc.take(array, numbers, boundscheck=False)
    if isinstance(array, pa.DictionaryArray):
        codes = taken(array.indices, numbers)
        return pa.DictionaryArray.from_arrays(codes, array.dictionary, ordered=array.type.ordered, safe=False)
    rows = values(numbers, np.int32)
    if isinstance(array, pa.LargeStringArray | pa.LargeBinaryArray):
        parts = _texts(*offsets_and_bytes(array), rows)
    elif word := word_type(array):
        parts = [gather(values(array, word), rows)]
    else:
        return pc.take(array, numbers, boundscheck=False)
    validity = None
    if array.null_count:
        bits = frozen(np.frombuffer(array.buffers()[0], np.uint8))
        gathers.take_bits(bits, array.offset, rows, found := empty(len(rows) // 8 + 1, np.uint8))
        validity = pa.py_buffer(found)
    return pa.Array.from_buffers(array.type, len(rows), [validity, *map(pa.py_buffer, parts)])


def word_type(array: pa.Array) -> type | None:
    """Returns the integer type as which the kernels move the array's values, if they can."""
    return _WORDS.get(array.type.bit_width) if isinstance(array, pa.NumericArray) else None


def _texts(offsets: Array, data: Array, rows: Array) -> list[Array]:
    starts, new_offsets = empty(len(rows), np.int64), empty(len(rows) + 1, np.int64)
    gathers.place_texts(offsets, rows, starts, new_offsets)
    gathers.take_texts(data, starts, new_offsets, texts := empty(new_offsets[-1] + gathers.SLACK_BYTES, np.uint8))
    return [new_offsets, texts]
