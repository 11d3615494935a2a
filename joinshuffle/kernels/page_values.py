"""Fetches values by their codes, from a Parquet page or a dictionary. The caller has checked the codes.

A code of -1 stands for NULL. It fetches the first value, so there must be one.
"""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, kernel
from joinshuffle.kernels.machine import load32, load64, store64

U: Any = np.uint64


@kernel
def take32(data: Array, codes: Array, out: Array) -> None:
    """Fetches values of four bytes, and extends their signs if `out` is wider."""
    for i in range(len(codes)):
        out[i] = np.int32(load32(data, 4 * np.int64(max(codes[i], 0))))


@kernel
def take64(data: Array, codes: Array, out: Array) -> None:
    for i in range(len(codes)):
        out[i] = load64(data, 8 * np.int64(max(codes[i], 0)))


@kernel
def take_big_endian(data: Array, width: int, codes: Array, out: Array) -> None:
    """Fetches signed integers of any width, whose values fit 64 bits."""
    for i in range(len(codes)):
        start = width * np.int64(max(codes[i], 0))
        value = np.int64(np.int8(data[U(start)]))
        for at in range(start + 1, start + width):
            value = value << 8 | data[U(at)]
        out[i] = value


@kernel
def find_texts(data: Array, starts: Array) -> bool:
    """Finds where each text starts, at its length, and where the last ends. Tells whether all lie inside the data."""
    at = 0
    for i in range(len(starts) - 1):
        if at + 4 > len(data):
            return False
        starts[i] = at
        at += 4 + np.int64(load32(data, at))
    starts[-1] = at
    return at <= len(data)


@kernel
def measure_texts(starts: Array, codes: Array, offsets: Array) -> None:
    """Continues `offsets` from its first item, with the end of each text."""
    total = offsets[0]
    for i in range(len(codes)):
        code = codes[i]
        if code >= 0:
            total += starts[U(code + 1)] - starts[U(code)] - 4
        offsets[i + 1] = total


@kernel
def copy_texts(data: Array, starts: Array, codes: Array, offsets: Array, out: Array) -> None:
    """Copies each text to its offset. It may write 16 bytes past the last, for which `out` has room."""
    for i in range(len(codes)):
        source, target = starts[U(max(codes[i], 0))] + 4, offsets[i]
        size = offsets[i + 1] - target
        if source + size + 16 <= len(data):
            for at in range(0, size, 16):
                store64(out, target + at, load64(data, source + at))
                store64(out, target + at + 8, load64(data, source + at + 8))
        else:
            for at in range(size):
                out[U(target + at)] = data[U(source + at)]


@kernel
def list_passing(passes: Array, codes: Array, rows: Array, out: Array) -> int:
    """Lists those of the `rows`, or of all rows, whose codes pass, and counts them. `passes` starts with NULL's."""
    count = U(0)
    if len(rows):
        for i in range(len(codes)):
            out[count] = rows[i]
            count += U(passes[U(codes[i] + 1)])
    else:
        for i in range(len(codes)):
            out[count] = i
            count += U(passes[U(codes[i] + 1)])
    return int(np.int64(count))
