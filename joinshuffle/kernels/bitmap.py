"""Implements an exact set of dense 64-bit integers: a bit for each, counted from `low`. The last cell stays empty."""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, kernel
from joinshuffle.kernels.machine import load64, popcount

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


@kernel
def list_between(low: int, high: int, words: Array, rows: Array) -> int:
    """Writes to `rows` the rows whose word is from `low` to `high`, and returns how many there are."""
    span, count = U(high) - U(low), U(0)
    for i in range(len(words)):
        rows[count] = i
        count += U(U(np.int64(words[i])) - U(low) <= span)
    return int(np.int64(count))


@kernel
def list_set_bits(bits: Array, first: int, count: int, rows: Array) -> None:
    """Lists which of `count` bits, from the `first` on, are set. `rows` has room for them and for three more."""
    found = U(0)
    for start in range(0, count, 56):
        at = first + start >> 3
        word = U(0)
        if at + 8 <= len(bits):
            word = load64(bits, at)
        else:
            for byte in range(at, len(bits)):
                word |= U(bits[byte]) << U(8 * (byte - at))
        word = (word >> U(first & 7)) & ((U(1) << U(min(count - start, 56))) - U(1))
        end = found + U(popcount(word))
        while found < end:  # Four at a time, since the end of this loop is hard for the processor to foresee.
            for j in range(4):
                rows[found + U(j)] = start + popcount(~word & (word - U(1)))
                word &= word - U(1)
            found += U(4)
        found = end
