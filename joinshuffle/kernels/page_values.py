"""Fetches values by their codes, from a Parquet page or a dictionary. The caller has checked the codes.

A code of -1 stands for NULL. It fetches the first value, so there must be one.
"""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, kernel
from joinshuffle.kernels.machine import load32, load64
from joinshuffle.kernels.page_table import BEGIN, DATA_BYTES, END, ROWS, VALUES, VALUES_AT, data_of

U: Any = np.uint64
S: Any = np.int64


@kernel
def _take(data: Array, width: int, is_big_endian: bool, codes: Array, out: Array) -> None:
    """Fetches signed values of a fixed width. Only those that are big-endian may have a width other than 4 or 8."""
    if is_big_endian:
        for i in range(len(codes)):
            start = width * S(max(codes[i], 0))
            value = S(np.int8(data[U(start)]))
            for at in range(start + 1, start + width):
                value = value << 8 | data[U(at)]
            out[i] = value
    elif width == 4:
        for i in range(len(codes)):
            out[i] = np.int32(load32(data, 4 * S(max(codes[i], 0))))
    else:
        for i in range(len(codes)):
            out[i] = load64(data, 8 * S(max(codes[i], 0)))


@kernel
def take_entries(dictionary: Array, width: int, is_big_endian: bool, codes: Array, out: Array) -> bool:
    """Fetches values from the only page of a table, and tells whether that is long enough for all its entries."""
    if dictionary[0, DATA_BYTES] < dictionary[0, ROWS] * width:
        return False
    _take(data_of(dictionary[0]), width, is_big_endian, codes, out)
    return True


@kernel
def take_stored(table: Array, width: int, is_big_endian: bool, codes: Array, out: Array) -> bool:
    """Fetches values for each page's part of the codes, and tells whether the pages have them."""
    for number in range(len(table)):
        page = table[number]
        if page[BEGIN] == page[END] or not page[VALUES]:
            continue
        data, own, to = data_of(page)[page[VALUES_AT] :], codes[page[BEGIN] : page[END]], out[page[BEGIN] : page[END]]
        if len(data) < page[VALUES] * width:
            return False
        if width == 8 and not is_big_endian and page[VALUES] == page[ROWS] and own[-1] - own[0] == len(own) - 1:
            first = 8 * S(own[0])
            for i in range(len(own)):  # The compiler copies many of these at once.
                to[i] = load64(data, first + 8 * i)
        else:
            _take(data, width, is_big_endian, own, to)
    return True


@kernel
def mark_present(codes: Array, bits: Array) -> None:
    """Writes Arrow's bitmap of the rows that are not NULL."""
    for byte in range(len(codes) >> 3):
        absent = 0
        for bit in range(8):
            absent |= (codes[U(8 * byte + bit)] >> 31) & (1 << bit)
        bits[byte] = ~absent
    bits[len(codes) >> 3] = 0
    for i in range(len(codes) & ~7, len(codes)):
        bits[i >> 3] |= (codes[i] >= 0) << (i & 7)


@kernel
def find_texts(data: Array, starts: Array) -> bool:
    """Finds where each text starts, at its length, and where the last ends. Tells whether all lie inside the data."""
    at = 0
    for i in range(len(starts) - 1):
        if at + 4 > len(data):
            return False
        starts[i] = at
        at += 4 + S(load32(data, at))
    starts[-1] = at
    return at <= len(data)


@kernel
def measure_texts(starts: Array, codes: Array, sources: Array, offsets: Array) -> None:
    """Notes where each row's text is in its page, and continues `offsets` from its first item with the text's end."""
    total = offsets[0]
    for i in range(len(codes)):
        code = codes[i]
        sources[i] = starts[U(max(code, 0))] + 4
        if code >= 0:
            total += starts[U(code + 1)] - sources[i]
        offsets[i + 1] = total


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
    return int(S(count))
