"""Implements an exact set of dense 64-bit integers: a bit for each, counted from `low`. The last cell stays empty."""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, kernel

U: Any = np.uint64


@kernel
def add(cells: Array, low: int, words: Array) -> None:
    for i in range(len(words)):
        offset = U(words[i]) - U(low)
        cells[offset >> U(6)] |= U(1) << (offset & U(63))


@kernel
def list_members(cells: Array, low: int, words: Array, rows: Array) -> int:
    """Writes to `rows` the rows whose word is in the set, and returns how many there are."""
    last, count = U(len(cells) - 1), U(0)
    for i in range(len(words)):
        offset = U(words[i]) - U(low)
        rows[count] = i
        count += (cells[min(offset >> U(6), last)] >> (offset & U(63))) & U(1)
    return int(np.int64(count))
