"""Computes xxHash (XXH64) of columns. Each kernel takes the hashes so far as seeds, and skips NULL rows.

An empty `valid` means that no row is NULL.
"""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, helper, kernel
from joinshuffle.kernels.machine import load32, load64

U: Any = np.uint64
P1, P2, P3 = U(0x9E3779B185EBCA87), U(0xC2B2AE3D27D4EB4F), U(0x165667B19E3779F9)
P4, P5 = U(0x85EBCA77C2B2AE63), U(0x27D4EB2F165667C5)


@helper
def _rotate(value: Any, bits: int) -> Any:
    return (value << U(bits)) | (value >> U(64 - bits))


@helper
def _round(state: Any, lane: Any) -> Any:
    return _rotate(state + lane * P2, 31) * P1


@helper
def _absorb(state: Any, word: Any) -> Any:
    return _rotate(state ^ _round(U(0), word), 27) * P1 + P4


@helper
def _avalanche(state: Any) -> Any:
    state = (state ^ (state >> U(33))) * P2
    state = (state ^ (state >> U(29))) * P3
    return state ^ (state >> U(32))


@kernel
def hash_words(words: Array, valid: Array, hashes: Array) -> None:
    """Hashes each value as 8 little-endian bytes."""
    for i in range(len(words)):
        if not len(valid) or valid[i]:
            hashes[i] = _avalanche(_absorb(hashes[i] + P5 + U(8), U(words[i])))


@kernel
def hash_bytes(offsets: Array, data: Array, valid: Array, hashes: Array) -> None:
    for i in range(len(hashes)):
        if len(valid) and not valid[i]:
            continue
        at, end, seed = offsets[i], offsets[i + 1], hashes[i]
        state = seed + P5
        if end - at >= 32:
            a, b, c, d = seed + P1 + P2, seed + P2, seed, seed - P1
            while end - at >= 32:
                a, b = _round(a, load64(data, at)), _round(b, load64(data, at + 8))
                c, d = _round(c, load64(data, at + 16)), _round(d, load64(data, at + 24))
                at += 32
            state = _rotate(a, 1) + _rotate(b, 7) + _rotate(c, 12) + _rotate(d, 18)
            for lane in (a, b, c, d):
                state = (state ^ _round(U(0), lane)) * P1 + P4
        state += U(end - offsets[i])
        while end - at >= 8:
            state = _absorb(state, load64(data, at))
            at += 8
        if end - at >= 4:
            state = _rotate(state ^ (load32(data, at) * P1), 23) * P2 + P3
            at += 4
        while at < end:
            state = _rotate(state ^ (U(data[U(at)]) * P5), 11) * P1
            at += 1
        hashes[i] = _avalanche(state)


@helper
def _negate(low: Any, high: Any) -> tuple[Any, Any]:
    return ~low + U(1), ~high + U(low == U(0))


@kernel
def hash_scaled(lows: Array, highs: Array, scale: int, valid: Array, hashes: Array) -> None:
    """Hashes decimals, given as 128-bit integers over 10 ** scale, without trailing zeros after the point.

    A whole number that fits 64 bits hashes as those 8 bytes; any other as 16 bytes of digits and 8 of scale.
    """
    for i in range(len(lows)):
        if len(valid) and not valid[i]:
            continue
        low, high, digits = U(lows[i]), U(highs[i]), scale
        if highs[i] < 0:
            low, high = _negate(low, high)
        while digits:  # This is long division by ten, 32 bits at a time.
            middle = ((high % U(10)) << U(32)) | (low >> U(32))
            bottom = ((middle % U(10)) << U(32)) | (low & U(0xFFFFFFFF))
            if bottom % U(10):
                break
            low, high, digits = ((middle // U(10)) << U(32)) | (bottom // U(10)), high // U(10), digits - 1
        if highs[i] < 0:
            low, high = _negate(low, high)
        if not digits and np.int64(high) == np.int64(low) >> 63:
            hashes[i] = _avalanche(_absorb(hashes[i] + P5 + U(8), low))
        else:
            hashes[i] = _avalanche(_absorb(_absorb(_absorb(hashes[i] + P5 + U(24), low), high), U(digits)))
