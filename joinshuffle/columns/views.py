"""Views the buffers of Arrow arrays as NumPy arrays, for kernels."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from joinshuffle.kernels.compiler import Array, frozen


def values(array: pa.Array, dtype: npt.DTypeLike) -> Array:
    """Views a fixed-width array's buffer as `dtype`, without a copy. The value under a NULL is arbitrary."""
    kind = np.dtype(dtype)
    if not len(array):
        return frozen(np.empty(0, kind))
    width = array.type.byte_width
    return frozen(np.frombuffer(array.buffers()[1], kind, len(array) * width // kind.itemsize, array.offset * width))


def offsets_and_bytes(array: pa.Array) -> tuple[Array, Array]:
    """Returns the offsets and the data of plain text or blobs, without a copy."""
    if not len(array):
        return frozen(np.zeros(1, np.int64)), frozen(np.empty(0, np.uint8))
    _, offsets, data = array.buffers()
    starts = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
    return frozen(starts), frozen(np.frombuffer(data or b"", np.uint8))
