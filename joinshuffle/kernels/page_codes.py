"""Finds the values of some rows in a Parquet data page. The bytes are a user's, so every bound is checked.

A row's *code* is the number of its value: in the dictionary if the page refers to one, and else in the page itself.
It is -1 for NULL. Levels and dictionary codes are both stored as runs, each either of one value or of packed values.
"""

from typing import Any

import numpy as np

from joinshuffle.kernels import page_table
from joinshuffle.kernels.compiler import Array, helper, kernel
from joinshuffle.kernels.machine import bytes_at, load32, load64, popcount
from joinshuffle.kernels.page_table import (
    BEGIN,
    DAMAGED,
    END,
    FIRST_ROW,
    IS_CODED,
    LAYOUT,
    LEVELS_APART,
    LEVELS_IN_DATA,
    ROWS,
)

U: Any = np.uint64
S: Any = np.int64
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little").astype(np.int8)
_PRESENT_BEFORE, _ABSENT = (np.cumsum(_BITS, axis=1) - _BITS).astype(np.int8), _BITS - np.int8(1)


@helper
def _word(data: Array, at: int) -> Any:
    """Returns eight bytes as a number, with zeros for those past the end."""
    if at + 8 <= len(data):
        return load64(data, at)
    word = U(0)
    for byte in range(at, len(data)):
        word |= U(data[byte]) << U(8 * (byte - at))
    return word


@helper
def _run(data: Array, at: int, end: int, width: int) -> tuple[int, bool, int, int]:
    """Returns a run's length, or 0 if it is damaged; whether it is packed; and where its values start and end."""
    header = shift = 0
    while True:
        if at >= end or shift > 28:
            return 0, False, at, at
        header |= S(data[U(at)] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[U(at - 1)] < 128:
            break
    if not header & 1:
        stop = at + (width + 7 >> 3)
        return header >> 1 if stop <= end else 0, False, at, stop
    stop = at + (header >> 1) * width
    if stop <= end:
        return 8 * (header >> 1), True, at, stop
    return 8 * (end - at) // width, True, at, end  # Some writers leave out the padding of the last run.


@kernel
def _present(data: Array, at: int, end: int, rows: int, bits: Array) -> int:
    """Sets a bit for each of the page's rows that is not NULL, unless none is, and returns how many are not."""
    row = total = 0
    while row < rows:
        length, is_packed, start, at = _run(data, at, end, 1)
        if not length or (not is_packed and data[U(start)] > 1):
            return DAMAGED
        if not row:
            if not is_packed and length >= rows and data[U(start)]:
                return rows
            bits[: (rows >> 6) + 2] = 0
        stop = min(row + length, rows)
        while row < stop:
            count = min(stop - row, 56)
            word = (_word(data, start) if is_packed else -U(data[U(start)])) & ((U(1) << U(count)) - U(1))
            bits[U(row >> 6)] |= word << U(row & 63)
            bits[U((row >> 6) + 1)] |= (word >> U(1)) >> U(63 - (row & 63))
            row, start, total = row + count, start + 7 * is_packed, total + popcount(word)
    return total


@helper
def _rank(bits: Array, row: int) -> int:
    total = popcount(bits[row >> 6] & ((U(1) << U(row & 63)) - U(1)))
    for word in range(row >> 6):
        total += popcount(bits[word])
    return int(total)


@kernel
def _unpack(data: Array, at: int, width: int, first: int, out: Array) -> bool:
    """Decodes all the codes from the `first` on, until `out` is full, and tells whether the page has as many."""
    mask, step, done = (U(1) << U(width)) - U(1), U(width), 0
    while done < len(out):
        length, is_packed, start, at = _run(data, at, len(data), width)
        if not length:
            return False
        stop = done + max(min(length - first, len(out) - done), 0)
        if not is_packed:
            code = _word(data, start) & mask
            for i in range(done, stop):
                out[U(i)] = code
            done = stop
        bit = 8 * start + first * width
        while done < stop:
            if bit & 7 or done + 8 > stop or (bit >> 3) + width + 8 > len(data):
                out[U(done)] = (_word(data, bit >> 3) >> U(bit & 7)) & mask
                done, bit = done + 1, bit + width
                continue
            groups = min(stop - done >> 3, (len(data) - 8 - (bit >> 3)) // max(width, 1))
            for group in range(groups):
                byte, to = (bit >> 3) + group * width, U(done + 8 * group)
                if width <= 16:
                    low, high = load64(data, byte), load64(data, byte + (width >> 1)) >> U(4 * width & 7)
                    for j in range(4):
                        out[to + U(j)], out[to + U(j + 4)] = (low >> U(j) * step) & mask, (high >> U(j) * step) & mask
                else:
                    for j in range(8):
                        out[to + U(j)] = (load64(data, byte + (j * width >> 3)) >> U(j * width & 7)) & mask
            done, bit = done + 8 * groups, bit + 8 * groups * width
        first = max(first - length, 0)
    return True


@kernel
def _pick(data: Array, at: int, width: int, out: Array) -> bool:
    """Replaces ascending positions with the codes that are there, and tells whether the page has them. -1 stays."""
    mask, begin, end, start, step = (U(1) << U(width)) - U(1), 0, 0, 0, 0
    for i in range(len(out)):
        position = out[i]
        if position < 0:
            continue
        while position >= end:
            length, is_packed, start, at = _run(data, at, len(data), width)
            if not length:
                return False
            begin, end, step = end, end + length, width * is_packed
        bit = (position - begin) * step
        out[i] = (_word(data, start + (bit >> 3)) >> U(bit & 7)) & mask
    return True


@kernel
def _find_positions(bits: Array, first: int, rows: Array, out: Array) -> None:
    """Writes the position of each of the rows `first + rows` among those that are not NULL, or -1."""
    before, total = np.empty(len(bits), np.int64), 0
    for word in range(len(bits)):
        before[word], total = total, total + popcount(bits[word])
    for i in range(len(out)):
        row = first + rows[i]
        below = bits[U(row >> 6)] << U(63 - (row & 63))
        out[i] = (before[U(row >> 6)] + popcount(below) - 1) | (S(below >> U(63)) - 1)


@kernel
def _spread(bits: Array, first: int, source: int, out: Array) -> None:
    """Moves the codes, which start at `source`, to the rows that are not NULL. The bits of those start at `first`."""
    i = 0
    while source + 8 < len(out):
        byte = (load64(bits, first + i >> 3) >> U(first & 7)) & U(255)
        for j in range(8):
            out[U(i + j)] = out[U(source + _PRESENT_BEFORE[byte, j])] | _ABSENT[byte, j]
        i, source = i + 8, source + popcount(byte)
    for row in range(i, len(out)):
        is_present = S(bits[U(first + row >> 3)] >> (first + row & 7)) & 1
        out[row] = out[U(min(source, len(out) - 1))] | (is_present - 1)
        source += is_present


@helper
def _of_page(
    levels: Array, data: Array, layout: int, size: int, first: int, rows: Array, bits: Array, out: Array
) -> tuple[int, int]:
    """Writes the codes of some of a page's `size` rows. Returns where its values start, and their number or `DAMAGED`.

    The rows are `first + rows`, ascending, or with no `rows` as many from `first` on as `out` holds. `bits`
    is room for a bit a row and two words. Codes are not checked against the dictionary.
    """
    at, count = 0, size
    if layout & LEVELS_IN_DATA:
        at = 4 + S(load32(data, 0)) if len(data) >= 4 else 4
        count = _present(data, 4, at, size, bits) if at <= len(data) else DAMAGED
    elif layout & LEVELS_APART:
        count = _present(levels, 0, len(levels), size, bits)
    if count <= 0:
        out[:] = -1
        return at, count
    is_coded, width = bool(layout & IS_CODED), S(data[at]) if at < len(data) else 32
    if is_coded and width > 31:
        return at, DAMAGED
    if len(rows):
        if count == size:
            for i in range(len(out)):
                out[i] = first + rows[i]
        else:
            _find_positions(bits[: (size >> 6) + 1], first, rows, out)
        return at, count if not is_coded or _pick(data, at + 1, width, out) else DAMAGED
    begin, end = (first, first + len(out)) if count == size else (_rank(bits, first), _rank(bits, first + len(out)))
    source = len(out) - (end - begin)  # The codes are first put at the end, and then moved to their rows.
    if not is_coded:
        for i in range(end - begin):
            out[U(source + i)] = begin + i
    elif not _unpack(data, at + 1, width, begin, out[source:]):
        return at, DAMAGED
    if source:
        _spread(bits.view(np.uint8), first, source, out)
    return at, count


@kernel
def find_codes(table: Array, start: int, rows: Array, entries: int, out: Array) -> int:
    """Writes the codes of the rows that the pages have been given, and notes where each page's values are.

    The dictionary has so many `entries`. It returns `DAMAGED`, or else whether any of those pages has a NULL.
    """
    bits, has_nulls = np.empty(0, np.uint64), 0
    for number in range(len(table)):
        page = table[number]
        if page[BEGIN] == page[END]:
            continue
        if (page[ROWS] >> 6) + 2 > len(bits):
            bits = np.empty((page[ROWS] >> 6) + 2, np.uint64)
        levels, data = bytes_at(page[page_table.LEVELS_AT], page[page_table.LEVEL_BYTES]), page_table.data_of(page)
        first, own = start - page[FIRST_ROW], out[page[BEGIN] : page[END]]
        first = first if len(rows) else max(first, 0)
        at, count = _of_page(levels, data, page[LAYOUT], page[ROWS], first, rows[page[BEGIN] : page[END]], bits, own)
        largest = np.int32(-1)
        for i in range(len(own) if page[LAYOUT] & IS_CODED else 0):
            largest = max(largest, own[i])
        if count == DAMAGED or largest >= entries:
            return DAMAGED
        page[page_table.VALUES_AT], page[page_table.VALUES] = at, count
        has_nulls |= count < page[ROWS]
    return has_nulls
