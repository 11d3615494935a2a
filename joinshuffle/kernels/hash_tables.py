"""Implements hash tables that give each distinct key a number, counting from 0 in the order first seen.

They use open addressing with linear probing. A slot is two int64s: the key (or, for bytes, where it lies in the arena),
then its number plus one, so that zero means free. For bytes, the top half of the second word is the top half of the
key's hash. An empty `valid` means that no row is NULL; a NULL row, like an absent key, gets -1.

Indices are cast to unsigned so that numba leaves out its test for negative ones.
"""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, helper, kernel
from joinshuffle.kernels.machine import load64, popcount, prefetch, store64

U: Any = np.uint64
_AHEAD = 48  # rows between a prefetch and its use
_LOW_HALF = 0xFFFFFFFF


@helper
def scramble(word: Any) -> Any:
    """Hashes a word. The placement hash would not do, since the keys of one partition agree in its top bits."""
    mixed = U(word) * U(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> U(32))) * U(0xD6E8FEB86659FD93)


@helper
def _home(hashed: Any, slots: Array) -> Any:
    return ((U(hashed) >> U(32)) * U(len(slots) // 2) >> U(32)) * U(2)


@helper
def _next(at: Any, slots: Array) -> Any:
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
        if i + _AHEAD < len(words):
            prefetch(slots, _home(scramble(words[U(i + _AHEAD)]), slots))
        if len(valid) and not valid[U(i)]:
            ids[U(i)] = -1
            continue
        word = words[U(i)]
        at = _home(scramble(word), slots)
        while slots[at + U(1)] and slots[at] != word:
            at = _next(at, slots)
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
    for i in range(len(words)):
        if i + _AHEAD < len(words):
            prefetch(slots, _home(scramble(words[U(i + _AHEAD)]), slots))
        word = words[i]
        at = _home(scramble(word), slots)
        while (slots[at] != word) & (slots[at + U(1)] != 0):
            at = _next(at, slots)
        ids[i] = slots[at + U(1)] - 1


@kernel
def order_by_region(words: Array, are_hashes: bool, regions: Array, order: Array, in_order: Array) -> None:
    """Lists rows and their words by the 256th of a table that they belong in. `regions` is room for a byte a row."""
    starts = np.zeros(257, np.int32)
    for i in range(len(words)):
        regions[i] = (U(words[i]) if are_hashes else scramble(words[i])) >> U(56)
        starts[U(regions[i]) + U(1)] += 1
    for region in range(256):
        starts[region + 1] += starts[region]
    for i in range(len(words)):
        at = starts[U(regions[i])]
        order[U(at)], in_order[U(at)], starts[U(regions[i])] = i, words[i], at + 1


@kernel
def rehash(old: Array, slots: Array, holds_words: bool) -> None:
    for source in range(0, len(old), 2):
        if old[source + 1]:
            at = _home(scramble(old[source]) if holds_words else U(old[source + 1]), slots)
            while slots[at + U(1)]:
                at = _next(at, slots)
            slots[at], slots[at + U(1)] = old[source], old[source + 1]


@helper
def same_bytes(a: Array, a_start: Any, b: Array, b_start: Any, length: Any) -> bool:
    if length < 8:
        differ = 0
        for j in range(length):
            differ |= a[U(a_start + j)] ^ b[U(b_start + j)]
        return differ == 0
    for j in range(0, length - 8, 8):
        if load64(a, a_start + j) != load64(b, b_start + j):
            return False
    return bool(load64(a, a_start + length - 8) == load64(b, b_start + length - 8))


@helper
def copy_bytes(source: Array, start: Any, target: Array, at: Any, length: Any) -> None:
    if length < 8:
        for j in range(length):
            target[U(at + j)] = source[U(start + j)]
        return
    for j in range(0, length - 8, 8):
        store64(target, at + j, load64(source, start + j))
    store64(target, at + length - 8, load64(source, start + length - 8))


@kernel
def number_bytes(
    slots: Array,
    arena: Array,
    used: int,
    count: int,
    room: int,
    keys: tuple[Array, Array, Array, Array],
    start: int,
    ids: Array,
    firsts: Array,
) -> tuple[int, int, int]:
    """Does what `insert_words` does for byte strings, and also returns how many bytes of `arena` are in use.

    If `room` is negative, it only looks keys up. The arena holds each key as 8 bytes of length and then its bytes. The
    caller ensures that it has space.
    """
    offsets, data, hashes, valid = keys
    new = 0
    for i in range(start, len(hashes)):
        if i + _AHEAD < len(hashes):
            prefetch(slots, _home(hashes[U(i + _AHEAD)], slots))
            prefetch(slots, _home(hashes[U(i + _AHEAD)], slots) + U(4))
            coming = hashes[U(i + _AHEAD // 2)]
            at = _home(coming, slots)
            for _ in range(2):  # These steps to the likely slot take no branch.
                at = min(at + U(2) * U((U(slots[at + U(1)]) ^ coming) >> U(32) != U(0)), U(len(slots) - 2))
            prefetch(arena, slots[at])
            prefetch(arena, slots[at] + 31)
        if len(valid) and not valid[U(i)]:
            ids[U(i)] = -1
            continue
        begin, tag = offsets[U(i)], np.int64(hashes[U(i)]) & ~_LOW_HALF
        length = offsets[U(i + 1)] - begin
        at = _home(tag, slots)
        while slots[at + U(1)]:
            candidate = slots[at + U(1)] & ~_LOW_HALF == tag and np.int64(load64(arena, slots[at])) == length
            if candidate and same_bytes(arena, slots[at] + 8, data, begin, length):
                break
            at = _next(at, slots)
        if not slots[at + U(1)] and room >= 0:
            if new == room:
                return i, new, used
            firsts[U(new)] = i
            new += 1
            slots[at], slots[at + U(1)] = used, tag | (count + new)
            store64(arena, used, length)
            copy_bytes(data, begin, arena, used + 8, length)
            used += 8 + length
        ids[U(i)] = (slots[at + U(1)] & _LOW_HALF) - 1
    return len(hashes), new, used


@kernel
def fill_ranks(cells: Array, low: int, words: Array) -> int:
    """Fills a table that numbers dense keys without hashing, and returns the number of distinct keys.

    A cell has one bit for each of 32 keys, and above them the number of keys in all cells before it.
    """
    for i in range(len(words)):
        if i + _AHEAD < len(words):
            prefetch(cells, U(words[U(i + _AHEAD)] - low) >> U(5))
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
