"""Lists the pages of a Parquet column chunk in a table, so that one call of a kernel can go through many of them.

A row of the table describes one page. It holds addresses, so its owner must keep the memory behind them alive.
"""

from typing import Any

import numpy as np

from joinshuffle.kernels import thrift
from joinshuffle.kernels.compiler import Array, helper, kernel
from joinshuffle.kernels.machine import bytes_at

S: Any = np.int64
DAMAGED = -1
FIRST_ROW, ROWS, LAYOUT, CHECKSUM = range(4)
LEVELS_AT, LEVEL_BYTES, STORED_BYTES = range(4, 7)  # The stored bytes follow the levels that are apart from them.
DATA_AT, DATA_BYTES = 7, 8  # The address is 0 until the page has been checked and decompressed.
BEGIN, END = 9, 10  # These bound the page's part of the rows that were last asked for.
VALUES_AT, VALUES = 11, 12  # where in the data the values start, and how many are not NULL
ROW_LENGTH = 13

# These flags make up the layout of a page.
LEVELS_IN_DATA, LEVELS_APART, IS_CODED, IS_COMPRESSED, IS_DICTIONARY = 1, 2, 4, 8, 16
NO_CODEC, SNAPPY, OTHER_CODEC = range(3)
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8


@kernel
def data_of(page: Array) -> Array:
    data: Array = bytes_at(page[DATA_AT], page[DATA_BYTES])
    return data


@helper
def _layout(header: Array, is_optional: bool) -> int:
    details, kind = header[thrift.DETAILS :], header[thrift.KIND]
    encoding = details[4] if kind == thrift.DATA_PAGE_V2 else details[2]
    coded = IS_CODED if encoding in (_PLAIN_DICTIONARY, _RLE_DICTIONARY) else 0
    if not coded and encoding != _PLAIN:
        return DAMAGED
    if kind == thrift.DICTIONARY_PAGE:
        return IS_DICTIONARY | IS_COMPRESSED
    if kind == thrift.DATA_PAGE and (not is_optional or details[3] == _RLE):
        return LEVELS_IN_DATA * is_optional | coded | IS_COMPRESSED
    room = min(header[thrift.STORED_BYTES], header[thrift.DECODED_BYTES])
    if kind == thrift.DATA_PAGE_V2 and 0 <= details[5] <= room and not details[6]:
        return LEVELS_APART * is_optional | coded | (IS_COMPRESSED if details[7] else 0)
    return DAMAGED


@helper
def _literal_start(stored: Array, at: int, size: int) -> int:
    """Returns where the data starts if Snappy has stored it as it is, as it does with packed codes, and else 0."""
    if at + 5 > len(stored) or stored[at] & 3:
        return 0
    length, extra = S(stored[at] >> 2), max(S(stored[at] >> 2) - 59, 0)
    if extra:
        length = 0
        for byte in range(extra):
            length |= S(stored[at + 1 + byte]) << 8 * byte
    return at + 1 + extra if length + 1 == size == len(stored) - (at + 1 + extra) else 0


@kernel
def describe(
    headers: Array, block: Array, row: int, room: int, rows: int, is_optional: bool, codec: int, table: Array
) -> tuple[int, int, int, int]:
    """Lists the pages that are whole in the block. The first starts at that `row` of a chunk of so many `rows`.

    Decompressed, they must fit in the `room` that the footer leaves them, since memory is set aside by the footer.
    It returns their number or `DAMAGED`, the bytes that they take, the row that follows them, and the room left.
    """
    count = used = 0
    for number in range(len(headers)):
        header, page = headers[number], table[count]
        start, end = header[thrift.START], header[thrift.START] + header[thrift.STORED_BYTES]
        if end > len(block) or row == rows:
            break
        layout, values = _layout(header, is_optional), header[thrift.DETAILS + 1]
        own_rows = 0 if layout & IS_DICTIONARY else values
        room -= header[thrift.DECODED_BYTES]
        if layout == DAMAGED or room < 0 or row + own_rows > rows:
            return DAMAGED, 0, 0, 0
        levels = header[thrift.DETAILS + 5] if header[thrift.KIND] == thrift.DATA_PAGE_V2 else 0
        stored, size = block[start + levels : end], header[thrift.DECODED_BYTES] - levels
        as_it_is = 0
        if codec == NO_CODEC or not layout & IS_COMPRESSED or not size:
            layout &= ~IS_COMPRESSED
            if size and size != len(stored):
                return DAMAGED, 0, 0, 0
        elif codec == SNAPPY:  # Arrow does not complain if Snappy gives fewer bytes than it is told to expect.
            declared, at = thrift.varint(stored, 0)
            if at < 0 or declared != size:
                return DAMAGED, 0, 0, 0
            as_it_is = _literal_start(stored, at, size)
        is_ready = header[thrift.CHECKSUM] == thrift.ABSENT and (as_it_is or not layout & IS_COMPRESSED)
        page[FIRST_ROW], page[ROWS], page[LAYOUT], page[CHECKSUM] = row, values, layout, header[thrift.CHECKSUM]
        page[LEVELS_AT] = S(block.ctypes.data) + start
        page[LEVEL_BYTES], page[STORED_BYTES] = levels, len(stored)
        page[DATA_AT], page[DATA_BYTES] = page[LEVELS_AT] + levels + as_it_is if is_ready else 0, size
        count, used, row = count + (values > 0), end, row + own_rows
    return count, used, row, room


@kernel
def locate(table: Array, start: int, rows: Array, count: int, unready: Array) -> int:
    """Gives each page its part of the ascending rows `start + rows` or, with no `rows`, of `count` from `start` on.

    It lists the pages that have a part and no data yet, and returns their number.
    """
    listed = end = 0
    for number in range(len(table)):
        page, begin = table[number], end
        stop = page[FIRST_ROW] + page[ROWS] - start
        if len(rows):
            above = count
            while end < above:
                middle = end + above >> 1
                end, above = (middle + 1, above) if rows[middle] < stop else (end, middle)
        else:
            end = min(max(stop, 0), count)
        page[BEGIN], page[END] = begin, end
        if begin < end and not page[DATA_AT]:
            unready[listed] = number
            listed += 1
    return listed
