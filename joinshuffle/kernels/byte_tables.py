"""Implements hash tables whose keys are byte strings. They probe as those in `hash_tables` do.

A slot's first word says where the key lies in an arena, as 8 bytes of length and then its bytes. The top half of its
second word is the top half of the key's hash.
"""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, helper, kernel
from joinshuffle.kernels.hash_tables import AHEAD, home, next_slot, scramble
from joinshuffle.kernels.machine import load32, load64, prefetch, store64

U: Any = np.uint64
_LOW_HALF = 0xFFFFFFFF


@kernel
def hash_keys(offsets: Array, data: Array, hashes: Array) -> None:
    """Hashes for a table alone. Its loads overlap, so that few of its branches depend on a key's length."""
    for i in range(len(hashes)):
        at, end = offsets[i], offsets[i + 1]
        length, last = end - at, U(0)
        state = scramble(length)
        if length >= 8:
            while end - at > 24:
                state = scramble(scramble(state + load64(data, at)) + load64(data, at + 8))
                at += 16
            state = scramble(state + load64(data, at))
            state = scramble(state + load64(data, min(at + 8, end - 8)))
            last = load64(data, end - 8)
        elif length >= 4:
            last = load32(data, at) << U(32) | load32(data, end - 4)
        elif length:
            last = U(data[U(at)]) << U(16) | U(data[U(at + (length >> 1))]) << U(8) | U(data[U(end - 1)])
        hashes[i] = scramble(state + last)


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


@helper
def _has_tag(word: Any, hashed: Any) -> Any:
    return (U(word) ^ U(hashed)) >> U(32) == U(0)


@helper
def _is_stored_at(place: Any, arena: Array, data: Array, begin: Any, length: Any) -> bool:
    return bool(np.int64(load64(arena, place)) == length and same_bytes(arena, place + 8, data, begin, length))


@helper
def _slot_of(slots: Array, arena: Array, hashed: Any, data: Array, begin: Any, length: Any) -> Any:
    """Returns the slot that has the key, or else the free one where it belongs."""
    at = home(hashed, slots)
    while slots[at + U(1)]:
        if _has_tag(slots[at + U(1)], hashed) and _is_stored_at(slots[at], arena, data, begin, length):
            break
        at = next_slot(at, slots)
    return at


@kernel
def insert_bytes(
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
    """Does what `insert_words` does, and also returns how many bytes of `arena` are in use. It must have space."""
    offsets, data, hashes, valid = keys
    new = 0
    for i in range(start, len(hashes)):
        if i + AHEAD < len(hashes):
            prefetch(slots, home(hashes[U(i + AHEAD)], slots))
            prefetch(slots, home(hashes[U(i + AHEAD)], slots) + U(4))
            coming = hashes[U(i + AHEAD // 2)]
            at = home(coming, slots)
            for _ in range(2):  # These steps to the likely slot take no branch.
                at = min(at + U(2) * U(not _has_tag(slots[at + U(1)], coming)), U(len(slots) - 2))
            prefetch(arena, slots[at])
            prefetch(arena, slots[at] + 31)
        if len(valid) and not valid[U(i)]:
            ids[U(i)] = -1
            continue
        begin, hashed = offsets[U(i)], hashes[U(i)]
        length = offsets[U(i + 1)] - begin
        at = _slot_of(slots, arena, hashed, data, begin, length)
        if not slots[at + U(1)]:
            if new == room:
                return i, new, used
            firsts[U(new)] = i
            new += 1
            slots[at], slots[at + U(1)] = used, np.int64(hashed) & ~_LOW_HALF | (count + new)
            store64(arena, used, length)
            copy_bytes(data, begin, arena, used + 8, length)
            used += 8 + length
        ids[U(i)] = (slots[at + U(1)] & _LOW_HALF) - 1
    return len(hashes), new, used


@kernel
def find_bytes(slots: Array, arena: Array, keys: tuple[Array, Array, Array], places: Array, ids: Array) -> None:
    """Writes each key's number, or -1, to `ids`. `places` is room for a word a row.

    It goes by hashes alone first, and compares bytes in a second pass, which thus knows early what it will load.
    """
    offsets, data, hashes = keys
    last = len(hashes) - 1
    for i in range(len(hashes)):
        prefetch(slots, home(hashes[U(min(i + AHEAD, last))], slots))
        at = home(hashes[i], slots)
        while (not _has_tag(slots[at + U(1)], hashes[i])) & (slots[at + U(1)] != 0):
            at = next_slot(at, slots)
        places[i], ids[i] = slots[at], (slots[at + U(1)] & _LOW_HALF) - 1
    for i in range(len(hashes)):
        coming = places[U(min(i + AHEAD // 2, last))]
        prefetch(arena, coming)
        prefetch(arena, coming + 31)
        begin, length = offsets[i], offsets[i + 1] - offsets[i]
        if ids[i] >= 0 and not _is_stored_at(places[i], arena, data, begin, length):
            ids[i] = (slots[_slot_of(slots, arena, hashes[i], data, begin, length) + U(1)] & _LOW_HALF) - 1
