"""Turn Arrow arrays of any layout and size into bounded batches. Arrays are measured before they are decoded."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.batch import BATCH_BYTES, BATCH_ROWS, Batch
from joinshuffle.columns.boundary import (
    codes_and_entries,
    is_indirect,
    keeps_dictionary,
    offsets_and_items,
    to_engine,
    to_plain,
)
from joinshuffle.columns.encodings import valid_flags
from joinshuffle.columns.views import values
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.types import engine_type, is_bytes

OFFSET_BYTES = 8
CODE_BYTES = 4


def engine_batches(arrays: Mapping[Column, pa.Array], rows: int) -> Iterator[Batch]:
    size = sum(engine_bytes(array) for array in arrays.values())
    count = max(-(-rows // BATCH_ROWS), round(size / BATCH_BYTES))
    if count > 1 and rows > 1:
        step = -(-rows // count)
        for start in range(0, rows, step):  # Rows differ in size, so each slice is measured again.
            sliced = {column: array.slice(start, step) for column, array in arrays.items()}
            yield from engine_batches(sliced, min(step, rows - start))
    elif rows:
        yield Batch({column.id: to_engine(array, column.type) for column, array in arrays.items()}, rows)


def fixed_width(kind: pa.DataType) -> float | None:
    """Return the bytes per row of an engine type, or None if that depends on the values."""
    if is_bytes(kind) or pa.types.is_nested(kind):
        return None
    if pa.types.is_decimal128(kind) and kind.precision <= 18:
        return 8
    return 0 if pa.types.is_null(kind) else float(kind.bit_width / 8)


def engine_bytes(array: pa.Array) -> float:
    """Return the size of what `to_engine` would make of the array, apart from a dictionary's values."""
    return CODE_BYTES * len(array) if keeps_dictionary(array) else decoded_bytes(array)


def decoded_bytes(array: pa.Array) -> float:
    """Return the size of the array's own rows with every value written out."""
    layout, kind, rows = array.type, engine_type(array.type), len(array)
    if (width := fixed_width(kind)) is not None or not rows:
        return (width or 0) * rows
    if isinstance(layout, pa.BaseExtensionType):
        return decoded_bytes(array.storage)
    if is_indirect(layout):
        codes, entries = codes_and_entries(array)
        if is_bytes(kind):
            return OFFSET_BYTES * rows + _total(pc.binary_length(to_plain(entries, kind)).take(codes))
        return decoded_bytes(entries) / max(len(entries), 1) * rows
    if pa.types.is_string_view(layout) or pa.types.is_binary_view(layout):
        return OFFSET_BYTES * rows + _view_bytes(array)
    if is_bytes(kind):
        return float(array.nbytes)
    if pa.types.is_struct(layout) or pa.types.is_union(layout):
        children = [array.field(index) for index in range(layout.num_fields)]
        # A slice of a dense union keeps its parent's children.
        shared = pa.types.is_union(layout) and layout.mode == "dense"
        return sum(map(decoded_bytes, children)) * (rows / sum(map(len, children)) if shared else 1)
    return OFFSET_BYTES * rows + decoded_bytes(offsets_and_items(array)[1])


def _total(lengths: pa.Array) -> int:
    return pc.sum(lengths).as_py() or 0


def _view_bytes(array: pa.Array) -> int:
    """Return the total length of a view array's values. Each view is 16 bytes that start with its value's length."""
    views = pa.Array.from_buffers(pa.binary(16), len(array), [None, array.buffers()[1]], offset=array.offset)
    lengths, valid = values(views, np.int32)[::4], valid_flags(array)
    return int((lengths if valid is None else lengths[valid]).sum(dtype=np.int64))
