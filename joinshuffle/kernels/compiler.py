"""Compiles kernels, and allocates their arrays."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
import numpy.typing as npt
import pyarrow as pa

Array = npt.NDArray[Any]
_SMALL_BYTES, _HUGE_PAGE_BYTES = 16 << 10, 4 << 20
_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Makes a function compile on first use, keep its code on disk, and run without the GIL."""
    compiled = numba.njit(nogil=True, error_model="numpy", _nrt=True)(function)
    with contextlib.suppress(RuntimeError):  # If no folder is writable, each process compiles for itself.
        compiled.enable_caching()
    return cast(_Function, compiled)


def helper(function: _Function) -> _Function:
    """Compiles a function that only kernels call, and inlines it into them. It must not make or return an array.

    It counts no references to its arrays, since numba would do so with atomic instructions on every call.
    """
    return cast(_Function, numba.njit(nogil=True, error_model="numpy", forceinline=True, _nrt=False)(function))


def empty(count: int, dtype: npt.DTypeLike) -> Array:
    """Allocates an array from Arrow's pool or from NumPy, which is quicker for a small one and has huge pages.

    Dask starts workers with a malloc setting under which each large NumPy array is a fresh mapping, and every page
    of it a fault. Arrow's allocator reuses its pages.
    """
    kind = np.dtype(dtype)
    if not _SMALL_BYTES < count * kind.itemsize < _HUGE_PAGE_BYTES:
        return np.empty(count, kind)
    return np.frombuffer(pa.allocate_buffer(count * kind.itemsize), kind)


def full(count: int, value: float, dtype: npt.DTypeLike) -> Array:
    array = empty(count, dtype)
    array.fill(value)
    return array


def frozen(array: Array) -> Array:
    """Returns a read-only view, since numba compiles a kernel again for each mix of writable and read-only inputs."""
    view = array.view()
    view.setflags(write=False)
    return view


def grown(array: Array, count: int, fill: float = 0) -> Array:
    """Returns `array` if it has room for `count` items, and otherwise a larger copy padded with `fill`."""
    if count <= len(array):
        return array
    larger = empty(max(count, 2 * len(array)), array.dtype)
    larger[: len(array)] = array
    larger[len(array) :] = fill
    return larger
