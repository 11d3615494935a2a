"""Encodes structs, lists and maps as blobs that compare as the values do. Keys of those types are hashed and sorted so.

As in DuckDB, a NULL inside a value equals another NULL, and is above every other value. A value inside another is a
mark that says whether it is NULL, and then its body:

    fixed width     its ordered bytes
    text or blob    its bytes, with 0xFF after each zero, and then an end mark
    struct          its fields
    list or map     its items, and then an end mark

The end mark is the least of the marks, so a list sorts before the longer lists that start with it.
"""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.boundary import offsets_and_items
from joinshuffle.columns.views import offsets_and_bytes
from joinshuffle.plan.types import BLOB, is_bytes

_NOTHING, _END, _PRESENT, _NULL = (pa.scalar(mark, BLOB) for mark in (b"", b"\0", b"\1", b"\2"))

_Encoder = Callable[[pa.Array], pa.Array]


def nested_blobs(array: pa.Array, of_fixed_width: _Encoder) -> pa.Array:
    """Returns the body of each value, or NULL for a NULL."""
    if is_bytes(array.type):
        return _joined(pc.replace_substring(array.cast(BLOB), b"\0", b"\0\xff"), _END)
    if pa.types.is_struct(array.type):
        fields = [_marked(array.field(index), of_fixed_width) for index in range(array.type.num_fields)]
        bodies = _joined(*fields) if fields else pa.repeat(_NOTHING, len(array))
    elif pa.types.is_nested(array.type):
        offsets, items = offsets_and_items(array)
        # The items of a list are neighbours, so their bytes are joined already.
        starts, data = offsets_and_bytes(_marked(items, of_fixed_width))
        buffers = [None, pa.py_buffer(starts[offsets]), pa.py_buffer(data)]
        bodies = _joined(pa.Array.from_buffers(BLOB, len(array), buffers), _END)
    else:
        bodies = of_fixed_width(array)
    if not array.null_count:
        return bodies
    validity = pa.concat_arrays([array.is_valid()]).buffers()[1]  # The copy starts at bit 0.
    return pa.Array.from_buffers(BLOB, len(array), [validity, *bodies.buffers()[1:]])


def _marked(array: pa.Array, of_fixed_width: _Encoder) -> pa.Array:
    if array.null_count == len(array):
        return pa.repeat(_NULL, len(array))
    marked = _joined(_PRESENT, nested_blobs(array, of_fixed_width))
    return marked.fill_null(_NULL) if marked.null_count else marked


def _joined(*parts: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*parts, _NOTHING)
