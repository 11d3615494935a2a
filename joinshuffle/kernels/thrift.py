"""Reads Thrift's compact protocol, in which Parquet describes itself. Every bound is checked.

Each function takes a position, and returns the position after what it has read, or one of the two faults.
"""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, helper, kernel

S: Any = np.int64
INCOMPLETE, DAMAGED = -1, -2
MOST_BYTES = 16 << 20  # of a page header. Arrow has the same limit. Statistics of long texts can make one large.

# A page header becomes a row of these. Field n of the header of its kind of page is at `DETAILS + n`.
START, KIND, DECODED_BYTES, STORED_BYTES, CHECKSUM, DESCRIBED_KIND = range(6)
DETAILS, ROW_LENGTH = 5, 13
ABSENT = -(1 << 40)
DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3

_TRUE, FALSE, _BYTE, _I16, I32, I64, _DOUBLE, BINARY, LIST, _SET, _MAP, STRUCT, _UUID = range(1, 14)
MOST_DEPTH, _FIELDS = 16, -1


@kernel
def varint(data: Array, at: int) -> tuple[int, int]:
    """Returns an unsigned number, of which the top bit of 64 is lost, and the position."""
    value = 0
    for shift in range(0, 64, 7):
        if at >= len(data):
            return 0, INCOMPLETE
        value |= S(data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return value & 0x7FFFFFFFFFFFFFFF, at
    return 0, DAMAGED


@helper
def signed(data: Array, at: int) -> tuple[int, int]:
    zigzag, at = varint(data, at)
    return (zigzag >> 1) ^ -(zigzag & 1), at


@kernel
def next_field(data: Array, at: int, last: int) -> tuple[int, int, int]:
    """Returns the id and the type of a struct's next field, and the position. The type is 0 at the struct's end."""
    if at >= len(data):
        return 0, 0, INCOMPLETE
    step, kind = S(data[at] >> 4), S(data[at] & 15)
    if step or not kind:
        return last + step, kind, at + 1 if kind or not step else DAMAGED
    number, at = signed(data, at + 1)
    return number, kind, at


@kernel
def enter(data: Array, at: int, kind: int) -> tuple[int, int, int]:
    """Passes over a value, or over just the start of a collection or a struct.

    Returns the position, the number of items inside or `_FIELDS`, and the types of the even and the odd items.
    """
    if kind == STRUCT:
        return at, _FIELDS, 0
    if not 0 < kind <= _UUID:
        return DAMAGED, 0, 0
    if kind <= _BYTE or kind in (_DOUBLE, _UUID):  # A boolean takes a byte in a collection.
        return at + (8 if kind == _DOUBLE else 16 if kind == _UUID else 1), 0, 0
    if kind in (LIST, _SET):
        if at >= len(data):
            return INCOMPLETE, 0, 0
        count, after = varint(data, at + 1) if data[at] >> 4 == 15 else (S(data[at] >> 4), at + 1)
        return after, count, 17 * S(data[at] & 15)
    size, after = varint(data, at)
    if after < 0 or kind <= I64 or not size:
        return after, 0, 0
    if size > MOST_BYTES:
        return DAMAGED, 0, 0
    if kind == BINARY:
        return after + size, 0, 0
    return after + 1, 2 * size, S(data[min(after, len(data) - 1)])


@kernel
def skip(data: Array, at: int, kind: int, stack: Array) -> int:
    """Passes over one value. Each level of the stack has the number of items to come, and their types."""
    stack[0], stack[1], top = 1, kind, 0
    while top >= 0 and 0 <= at <= len(data):
        left = stack[top]
        item = (stack[top + 1] >> (0 if left & 1 else 4)) & 15
        if left == _FIELDS:
            _, item, at = next_field(data, at, S(0))
        else:
            stack[top] -= 1
        if not left or (left == _FIELDS and not item):
            top -= 2
        elif left != _FIELDS or item > FALSE:
            if top + 2 == len(stack):
                return DAMAGED
            top += 2
            at, stack[top], stack[top + 1] = enter(data, at, item)
    return at if at <= len(data) else INCOMPLETE


@kernel
def _header(data: Array, at: int, row: Array, stack: Array) -> int:
    row[:] = ABSENT
    number = outer = S(0)  # `outer` is the id of the field whose struct is being read, if there is one.
    while at >= 0:
        number, kind, at = next_field(data, at, number)
        slot = DETAILS + number if outer and 0 < number < 8 else number if not outer and 0 < number < 5 else -1
        if at < 0 or (not kind and not outer):
            break
        if not kind:
            number, outer = outer, 0
        elif kind == STRUCT and not outer and number in (5, 7, 8):
            row[DESCRIBED_KIND] = DATA_PAGE if number == 5 else number - 5
            number, outer = 0, number
        elif kind == I32 and slot >= 0:
            row[slot], at = signed(data, at)
        elif kind > FALSE:
            at = skip(data, at, kind, stack)
        elif slot > DETAILS:
            row[slot] = kind == _TRUE
    return at


@kernel
def page_headers(data: Array, table: Array) -> tuple[int, int]:
    """Gives each page that starts in `data` a row of the table, while it has room. The last may end beyond `data`.

    Returns the number of rows, and the position after the last page, or `DAMAGED` if a damaged header follows it.
    """
    stack, at = np.empty(2 * MOST_DEPTH, np.int64), S(0)
    for count in range(len(table)):
        row = table[count]
        start = _header(data, at, row, stack) if at < len(data) else INCOMPLETE
        if start == INCOMPLETE and len(data) - at <= MOST_BYTES:
            return count, at
        is_known = row[KIND] in (DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2)
        if not is_known:
            row[DETAILS + 1] = 0
        sizes = row[KIND] | row[DECODED_BYTES] | row[STORED_BYTES] | row[DETAILS + 1]
        if start < 0 or sizes >> 31 or (is_known and row[DESCRIBED_KIND] != row[KIND]):
            return count, DAMAGED
        row[START], at = start, start + row[STORED_BYTES]
    return len(table), at
