"""Implements a Bloom filter in which each key sets four bits of one word, so that a test is one load."""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, helper, kernel
from joinshuffle.kernels.hash_tables import scramble
from joinshuffle.kernels.machine import prefetch

U: Any = np.uint64
_AHEAD = 24


@helper
def _cell(mixed: Any, cells: Array) -> Any:
    return (mixed >> U(32)) * U(len(cells)) >> U(32)


@helper
def _bits(mixed: Any) -> Any:
    bits = U(0)
    for shift in (8, 14, 20, 26):
        bits |= U(1) << ((mixed >> U(shift)) & U(63))
    return bits


@kernel
def add(cells: Array, words: Array) -> None:
    for i in range(len(words)):
        if i + _AHEAD < len(words):
            prefetch(cells, _cell(scramble(words[U(i + _AHEAD)]), cells))
        mixed = scramble(words[i])
        cells[_cell(mixed, cells)] |= _bits(mixed)


@kernel
def list_members(cells: Array, words: Array, rows: Array) -> int:
    """Writes to `rows` the rows whose word may be in the set, and returns how many there are."""
    count = 0
    for i in range(len(words)):
        mixed = scramble(words[i])
        bits = _bits(mixed)
        rows[U(count)] = i
        count += cells[_cell(mixed, cells)] & bits == bits
    return count
