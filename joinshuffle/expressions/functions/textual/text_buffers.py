"""Passes the arguments of text functions to kernels, and builds text arrays from their output."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.views import offsets_and_bytes, values
from joinshuffle.errors import Error
from joinshuffle.expressions.values.vectors import Value, as_arrays, repeated
from joinshuffle.kernels import utf8 as kernels
from joinshuffle.kernels.compiler import Array, empty, full
from joinshuffle.plan.types import TEXT

FAR = 2**60  # This exceeds the length of any text, yet the sum of a few does not overflow.
_MAX_GROWN_BYTES = 2**30


def subject(args: Sequence[Value]) -> pa.Array:
    """Returns the first argument as an array with a value for each row."""
    return args[0] if isinstance(args[0], pa.Array) else as_arrays(args)[0]


def buffers(text: Value) -> tuple[Array, Array]:
    return offsets_and_bytes(repeated(text, 1))


def counts(value: Value, rows: int) -> Array:
    """Returns a BIGINT argument as a NumPy array, clipped to `FAR` either way, with 0 for NULL."""
    if isinstance(value, pa.Scalar):
        return full(rows, max(-FAR, min(value.as_py(), FAR)), np.int64)
    return np.clip(values(value.fill_null(0), np.int64), -FAR, FAR, out=empty(rows, np.int64))


def new_ranges(rows: int) -> tuple[Array, Array]:
    return empty(rows, np.int64), empty(rows, np.int64)


def from_ranges(text: pa.Array, starts: Array, stops: Array) -> pa.Array:
    offsets, data = empty(len(starts) + 1, np.int64), empty(int(stops.sum() - starts.sum()), np.uint8)
    kernels.copy_ranges(buffers(text)[1], starts, stops, offsets, data)
    return from_buffers(offsets, data)


def from_buffers(offsets: Array, data: Array) -> pa.Array:
    return pa.Array.from_buffers(TEXT, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def check_growth(name: str, size: float) -> None:
    """Raises an error if a result would be too large, so that a slip in one argument cannot take a worker's memory."""
    if size > _MAX_GROWN_BYTES:
        raise Error(f"{name.upper()} would make more than 1 GiB of text from one batch of rows")
