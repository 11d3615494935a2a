"""Fetches the values of some rows. Unlike Arrow's `take`, these ask early for memory that they will soon need."""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, helper, kernel
from joinshuffle.kernels.machine import load64, prefetch, store64

U: Any = np.uint64
_AHEAD = 32
_CACHED_BYTES, _FAR_BYTES = 2 << 20, 512 << 10
_REGIONS, _SAMPLED = 64, 32
SLACK_BYTES = 16  # `take_texts` may write this far past the last text.


@kernel
def are_scattered(rows: Array, width: int) -> bool:
    """Tells from a sample whether most rows lie far from the one before them."""
    far = 0
    for at in range(0, len(rows) - 1, max(len(rows) // _SAMPLED, 1)):
        far += abs(np.int64(rows[at + 1]) - rows[at]) * width > _FAR_BYTES
    return 2 * far > _SAMPLED


@kernel
def take(source: Array, rows: Array, taken: Array) -> None:
    early = max(len(rows) - _AHEAD, 0) if source.nbytes > _CACHED_BYTES else 0
    for i in range(early):
        prefetch(source, U(rows[U(i + _AHEAD)]))
        taken[i] = source[U(rows[i])]
    for i in range(early, len(rows)):
        taken[U(i)] = source[U(rows[U(i)])]


@kernel
def take_by_region(source: Array, rows: Array, visits: Array, taken: Array) -> None:
    """Visits each region of the source once, since a processor remembers the places of only a few megabytes.

    `visits` is room for a word a row.
    """
    shift, starts = 0, np.zeros(_REGIONS + 1, np.int32)
    while len(source) >> shift >= _REGIONS:
        shift += 1
    for i in range(len(rows)):
        starts[U((rows[i] >> shift) + 1)] += 1
    for region in range(_REGIONS):
        starts[region + 1] += starts[region]
    for i in range(len(rows)):
        at = starts[U(rows[i] >> shift)]
        visits[U(at)], starts[U(rows[i] >> shift)] = np.int64(rows[i]) << 32 | i, at + 1
    for turn in range(len(rows)):
        prefetch(source, U(visits[U(min(turn + _AHEAD, len(rows) - 1))] >> 32))
        taken[U(visits[turn] & 0xFFFFFFFF)] = source[U(visits[turn] >> 32)]


@helper
def _pile(pile_id: Any, piles: Array) -> Any:
    """The id -1 stands for the last pile."""
    return min(U(np.int64(pile_id)), U(len(piles) - 1))


@kernel
def count_ids(ids: Array, counts: Array) -> None:
    for i in range(len(ids)):
        counts[_pile(ids[i], counts)] += 1


@kernel
def deal(source: Array, ids: Array, cursors: Array, dealt: Array) -> None:
    """Appends each value to its pile, which goes on at its cursor."""
    for i in range(len(source)):
        pile = _pile(ids[i], cursors)
        at = cursors[pile]
        dealt[U(at)], cursors[pile] = source[i], at + 1


@kernel
def deal_numbers(first: int, ids: Array, cursors: Array, dealt: Array) -> None:
    """Does what `deal` does, with the numbers from `first` on."""
    for i in range(len(ids)):
        pile = _pile(ids[i], cursors)
        at = cursors[pile]
        dealt[U(at)], cursors[pile] = first + i, at + 1


@kernel
def take_bits(bits: Array, first: int, rows: Array, taken: Array) -> None:
    for byte in range(len(rows) + 7 >> 3):
        found = 0
        for bit in range(min(len(rows) - 8 * byte, 8)):
            at = first + rows[U(8 * byte + bit)]
            found |= (bits[U(at >> 3)] >> (at & 7) & 1) << bit
        taken[byte] = found


@kernel
def place_texts(offsets: Array, rows: Array, starts: Array, new_offsets: Array) -> None:
    """Notes where each row's text starts, and where it will."""
    new_offsets[0] = total = 0
    for i in range(len(rows)):
        prefetch(offsets, U(rows[U(min(i + _AHEAD, len(rows) - 1))]))
        starts[i] = offsets[U(rows[i])]
        total += offsets[U(rows[i] + 1)] - starts[i]
        new_offsets[i + 1] = total


@kernel
def take_texts(data: Array, starts: Array, new_offsets: Array, taken: Array) -> None:
    for i in range(len(starts)):
        prefetch(data, starts[U(min(i + _AHEAD, len(starts) - 1))])
        source, target = starts[i], new_offsets[i]
        size = new_offsets[i + 1] - target
        if source + size + SLACK_BYTES <= len(data):
            for at in range(0, size, 16):
                store64(taken, target + at, load64(data, source + at))
                store64(taken, target + at + 8, load64(data, source + at + 8))
        else:
            for at in range(size):
                taken[U(target + at)] = data[U(source + at)]
