"""Takes rows of a column by their numbers, which joins, filters and exchanges all spend much of their time on."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.views import offsets_and_bytes, values
from joinshuffle.kernels import gathers
from joinshuffle.kernels.compiler import Array, empty, frozen

_FEWEST_ROWS = 4096  # Arrow's call costs less than ours.
_CACHED_BYTES, _LARGE_BYTES = 2 << 20, 4 << 20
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
    elif isinstance(array, pa.NumericArray) and array.type.bit_width in _WORDS:
        parts = [gather(values(array, _WORDS[array.type.bit_width]), rows)]
    else:
        return pc.take(array, numbers, boundscheck=False)
    validity = None
    if array.null_count:
        bits = frozen(np.frombuffer(array.buffers()[0], np.uint8))
        gathers.take_bits(bits, array.offset, rows, found := empty(len(rows) // 8 + 1, np.uint8))
        validity = pa.py_buffer(found)
    return pa.Array.from_buffers(array.type, len(rows), [validity, *map(pa.py_buffer, parts)])


def dealt(array: pa.Array, ids: Array, starts: Array, order: pa.Array) -> pa.Array:
    """Does what `taken` does, for an `order` that lists the rows by their `ids`, with each id's from its start on.

    A column that does not fit the processor's cache is then read once, and not once for each id.
    """
    is_plain = isinstance(array, pa.NumericArray) and array.type.bit_width in _WORDS and not array.null_count
    if not is_plain or len(array) * array.type.byte_width < _CACHED_BYTES:
        return taken(array, order)
    source = values(array, _WORDS[array.type.bit_width])
    gathers.deal(source, frozen(ids), starts.copy(), found := empty(len(source), source.dtype))
    return pa.Array.from_buffers(array.type, len(array), [None, pa.py_buffer(found)])


def _texts(offsets: Array, data: Array, rows: Array) -> list[Array]:
    starts, new_offsets = empty(len(rows), np.int64), empty(len(rows) + 1, np.int64)
    gathers.place_texts(offsets, rows, starts, new_offsets)
    gathers.take_texts(data, starts, new_offsets, texts := empty(new_offsets[-1] + gathers.SLACK_BYTES, np.uint8))
    return [new_offsets, texts]
