"""Encodes a key of several columns as one word, or as one string of bytes, per row."""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, kernel
from joinshuffle.kernels.hash_tables import copy_bytes
from joinshuffle.kernels.machine import store64

U: Any = np.uint64


@kernel
def pack_words(packed: Array, words: Array, low: int, span: int) -> None:
    """Appends each word to `packed` as a digit in base `span`. A word out of range makes the result -1 for good."""
    for i in range(len(words)):
        digit = U(words[i]) - U(low)
        packed[i] = packed[i] * span + np.int64(digit) if (digit < U(span)) & (packed[i] >= 0) else -1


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
