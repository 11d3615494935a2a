"""Parts of text, by position. Positions count code points, from 1."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import offsets_and_bytes, values
from joinshuffle.expressions.values import Value, as_arrays, null_where_any
from joinshuffle.kernels import text as kernels
from joinshuffle.kernels.compiler import Array, empty, frozen, full
from joinshuffle.plan.expressions import Call
from joinshuffle.plan.types import TEXT

_FAR = 2**60  # beyond any text, yet the sum of a few does not overflow


def run_substring(call: Call, args: Sequence[Value]) -> pa.Array:
    text = first_as_array(args)
    lengths = counts(args[2], len(text)) if len(args) == 3 else full(len(text), 2 * _FAR, np.int64)
    return null_where_any(args, _substring(text, counts(args[1], len(text)), lengths))


def first_as_array(args: Sequence[Value]) -> pa.Array:
    return args[0] if isinstance(args[0], pa.Array) else as_arrays(args)[0]


def counts(value: Value, rows: int) -> Array:
    """A BIGINT argument for a kernel, with 0 for NULL."""
    if isinstance(value, pa.Scalar):
        return full(rows, max(-_FAR, min(value.as_py(), _FAR)), np.int64)
    return np.clip(values(value.fill_null(0), np.int64), -_FAR, _FAR, out=empty(rows, np.int64))


def _substring(text: pa.Array, positions: Array, lengths: Array) -> pa.Array:
    offsets, data = offsets_and_bytes(text)
    starts, stops = empty(len(text), np.int64), empty(len(text), np.int64)
    kernels.locate_substrings(offsets, data, frozen(positions), frozen(lengths), starts, stops)
    return _ranges(data, starts, stops)


def _ranges(data: Array, starts: Array, stops: Array) -> pa.Array:
    offsets, out = empty(len(starts) + 1, np.int64), empty(int(stops.sum() - starts.sum()), np.uint8)
    kernels.copy_ranges(data, starts, stops, offsets, out)
    return text_array(offsets, out)


def text_array(offsets: Array, data: Array) -> pa.Array:
    return pa.Array.from_buffers(TEXT, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
