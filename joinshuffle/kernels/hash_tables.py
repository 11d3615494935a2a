"""Implements hash tables that give each distinct key a number, counting from 0 in the order first seen.

They use open addressing with linear probing. A slot is two int64s: the key, then its number plus one, so that zero
means free. An empty `valid` means that no row is NULL; a NULL row, like an absent key, gets -1.

Indices are cast to unsigned so that numba leaves out its test for negative ones.
"""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, helper, kernel
from joinshuffle.kernels.machine import popcount, prefetch

U: Any = np.uint64
_GROUP = 256
AHEAD = 48  # rows between a prefetch and its use
REGION_BITS = 8  # A region's number must fit a byte.


@helper
def scramble(word: Any) -> Any:
    """Hashes a word. The placement hash would not do, since the keys of one partition agree in its top bits."""
    mixed = U(word) * U(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> U(32))) * U(0xD6E8FEB86659FD93)


@helper
def home(hashed: Any, slots: Array) -> Any:
    return ((U(hashed) >> U(32)) * U(len(slots) // 2) >> U(32)) * U(2)


@helper
def next_slot(at: Any, slots: Array) -> Any:
    return U(0) if at + U(2) == U(len(slots)) else at + U(2)


@kernel
def insert_words(
    slots: Array, count: int, room: int, words: Array, valid: Array, start: int, ids: Array, firsts: Array
) -> tuple[int, int]:
    """Numbers the keys of the rows from `start` on, and stops before it would add more than `room` new keys.

    It lists in `firsts` the row that brought each new key. It returns the row to resume at and the count of new keys.
    """
    new = 0
    for i in range(start, len(words)):
        if i + AHEAD < len(words):
            prefetch(slots, home(scramble(words[U(i + AHEAD)]), slots))
        if len(valid) and not valid[U(i)]:
            ids[U(i)] = -1
            continue
        word = words[U(i)]
        at = home(scramble(word), slots)
        while slots[at + U(1)] and slots[at] != word:
            at = next_slot(at, slots)
        if not slots[at + U(1)]:
            if new == room:
                return i, new
            firsts[U(new)] = i
            new += 1
            slots[at], slots[at + U(1)] = word, count + new
        ids[U(i)] = slots[at + U(1)] - 1
    return len(words), new


@kernel
def number_runs(words: Array, last: int, count: int, ids: Array, firsts: Array) -> int:
    """Does what `insert_words` does, with no table, for words that ascend from the `last` of the `count` keys so far.

    It returns the count of new keys, or -1 if a word is less than the one before it.
    """
    new = 0
    for i in range(len(words)):
        if words[i] < last:
            return -1
        firsts[U(new)] = i
        new += (words[i] != last) | (count + new == 0)
        ids[i], last = count + new - 1, words[i]
    return new


@kernel
def find_words(slots: Array, words: Array, ids: Array) -> None:
    """Tries one slot for each row of a group, and lists those that must try the next, so that no branch is a guess."""
    rows, places, last = np.empty(_GROUP, np.uint32), np.empty(_GROUP, np.uint64), len(words) - 1
    for first in range(0, len(words), _GROUP):
        waiting = 0
        for i in range(first, min(first + _GROUP, len(words))):
            coming = home(scramble(words[U(min(i + AHEAD, last))]), slots)
            prefetch(slots, coming)
            prefetch(slots, coming + U(2))
            at = home(scramble(words[U(i)]), slots)
            number = slots[at + U(1)]
            ids[U(i)], rows[U(waiting)], places[U(waiting)] = number - 1, i, at
            waiting += (slots[at] != words[U(i)]) & (number != 0)
        while waiting:
            listed, waiting = waiting, 0
            for turn in range(listed):
                row, at = rows[turn], next_slot(places[turn], slots)
                number = slots[at + U(1)]
                ids[row], rows[U(waiting)], places[U(waiting)] = number - 1, row, at
                waiting += (slots[at] != words[row]) & (number != 0)


@kernel
def find_regions(words: Array, are_hashes: bool, regions: Array) -> None:
    """Writes which region of any table each word belongs in."""
    for i in range(len(words)):
        regions[i] = (U(words[i]) if are_hashes else scramble(words[i])) >> U(64 - REGION_BITS)


@kernel
def rehash(old: Array, slots: Array, holds_words: bool) -> None:
    for source in range(0, len(old), 2):
        if old[source + 1]:
            at = home(scramble(old[source]) if holds_words else U(old[source + 1]), slots)
            while slots[at + U(1)]:
                at = next_slot(at, slots)
            slots[at], slots[at + U(1)] = old[source], old[source + 1]


@kernel
def fill_ranks(cells: Array, low: int, words: Array) -> int:
    """Fills a table that numbers dense keys without hashing, and returns the number of distinct keys.

    A cell has one bit for each of 32 keys, and above them the number of keys in all cells before it.
    """
    for i in range(len(words)):
        if i + AHEAD < len(words):
            prefetch(cells, U(words[U(i + AHEAD)] - low) >> U(5))
        offset = U(words[i] - low)
        cells[offset >> U(5)] |= U(1) << (offset & U(31))
    count = 0
    for i in range(len(cells)):
        bits = cells[i]
        cells[i] = bits | (U(count) << U(32))
        count += popcount(bits)
    return count


@kernel
def find_ranks(cells: Array, low: int, words: Array, ids: Array) -> None:
    """Writes each word's rank, or -1, to `ids`. The last cell is empty, and stands for every key out of range."""
    last = U(len(cells) - 1)
    for i in range(len(words)):
        offset = U(words[i]) - U(low)
        cell = cells[min(offset >> U(5), last)]
        bit = U(1) << (offset & U(31))
        rank = np.int64(cell >> U(32)) + popcount(cell & (bit - U(1)))
        ids[i] = rank | -np.int64((cell & bit) == U(0))
