"""Encodes a key of several columns as one word, or as one string of bytes, per row."""

from typing import Any

import numpy as np

from joinshuffle.kernels.byte_tables import copy_bytes
from joinshuffle.kernels.compiler import Array, kernel
from joinshuffle.kernels.machine import store64

U: Any = np.uint64
S: Any = np.int64


@kernel
def pack_words(packed: Array, words: Array, low: int, span: int) -> None:
    """Appends each word to `packed` as a digit in base `span`. A word out of range makes the result -1 for good."""
    for i in range(len(words)):
        digit = U(words[i]) - U(low)
        packed[i] = packed[i] * span + S(digit) if (digit < U(span)) & (packed[i] >= 0) else -1


@kernel
def pack_bits(packed: Array, step: int, integers: Array, valid: Array, low: int, shift: int) -> int:
    """Puts each valid integer's distance from `low` into every `step`-th word, and returns all the distances ORed."""
    seen = 0
    if len(valid):
        for i in range(len(integers)):
            distance = (S(integers[i]) - low) & -S(valid[i])
            packed[U(i * step)] |= distance << shift
            seen |= distance
    else:
        for i in range(len(integers)):
            distance = S(integers[i]) - low
            packed[U(i * step)] |= distance << shift
            seen |= distance
    return seen


@kernel
def flag_nulls(packed: Array, step: int, valid: Array, shift: int) -> None:
    for i in range(len(valid)):
        packed[U(i * step)] |= S(not valid[i]) << shift


@kernel
def list_unknown(known: Array, codes: Array, new: Array) -> int:
    """Lists, once each, the codes for which `known` has -1, and returns how many there are."""
    count = 0
    for i in range(len(codes)):
        if known[U(codes[i])] == -1:
            known[U(codes[i])], new[U(count)] = 0, codes[i]
            count += 1
    return count


@kernel
def append_words(data: Array, cursors: Array, words: Array) -> None:
    for i in range(len(words)):
        store64(data, cursors[i], words[i])
        cursors[i] += 8


@kernel
def append_bytes(data: Array, cursors: Array, offsets: Array, source: Array, lengths: Array) -> None:
    for i in range(len(lengths)):
        copy_bytes(source, offsets[i], data, cursors[i], lengths[i])
        cursors[i] += lengths[i]
