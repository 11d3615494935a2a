"""Decompresses Snappy pages of numbers, on which a scan would otherwise spend a third of its time.

Snappy stores a number as a few new bytes, a *literal*, and then a *copy* of the rest from an earlier number. A general
decoder must load each element's tag before it knows where the next one is. This one finds a literal and its copy in one
word, and works on two pages at once, so that one's loads overlap the other's. That makes it about 1.5 times as fast as
Arrow's. Text has few such pairs, and Arrow is twice as fast on it.
"""

from typing import Any

import numpy as np

from joinshuffle.kernels import thrift
from joinshuffle.kernels.compiler import Array, helper, kernel
from joinshuffle.kernels.machine import bytes_at, load32, load64, store64
from joinshuffle.kernels.page_table import DATA_AT, DATA_BYTES, LEVEL_BYTES, LEVELS_AT, STORED_BYTES

U: Any = np.uint64
SLACK_BYTES = 128  # Whole words are written, so each page needs this much room after its end.
_READ_AHEAD = U(16)
_DAMAGED = U(1 << 62)  # As a position, it is past the end of any page.
_LITERAL, _NEAR_COPY, _FAR_COPY = U(0), U(1), U(3)  # A tag ends in its kind. The fourth has an offset of two bytes.
_WORD, _LONGEST_COPY = U(8), U(64)
_NO_PAIR = 255  # This length, which no copy has, stands for the other tags.

# For each tag of a copy with an offset of one or two bytes, this has its length, and above that the offset's high bits.
_COPIES = np.array(
    [(_NO_PAIR, 4 + (tag >> 2 & 7) | tag >> 5 << 8, 1 + (tag >> 2), _NO_PAIR)[tag & 3] for tag in range(256)], np.uint16
)
# For each offset that divides a word, this has the factor that repeats so many bytes all through one.
_REPEATING = np.array([(2**64 - 1) // (256**size - 1) if size in (1, 2, 4, 8) else 0 for size in range(9)], np.uint64)


@helper
def _element(stored: Array, at: Any, out: Array, to: Any) -> tuple[Any, Any]:
    """Decodes any one element, and returns the next positions in `stored` and in `out`. It checks every bound."""
    tag = U(stored[at])
    kind, length = tag & U(3), (tag >> U(2)) + U(1)
    extra = max(length, U(60)) - U(60) if kind == _LITERAL else U(4) if kind == _FAR_COPY else kind
    at, number = at + U(1) + extra, U(0)
    if at > U(len(stored)):
        return _DAMAGED, to
    for byte in range(extra):
        number |= U(stored[at - extra + U(byte)]) << U(8 * byte)
    if kind == _LITERAL and extra:
        length = number + U(1)
    elif kind == _NEAR_COPY:
        length, number = U(_COPIES[tag] & 255), number | U(_COPIES[tag] & 0x700)
    is_there = at + length <= U(len(stored)) if kind == _LITERAL else U(0) < number <= to
    if not is_there or to + length > U(len(out) - SLACK_BYTES):
        return _DAMAGED, to
    if kind == _LITERAL:
        for byte in range(length):
            out[to + U(byte)] = stored[at + U(byte)]
        return at + length, to + length
    if number < _WORD:
        for byte in range(length):
            out[to + U(byte)] = out[to + U(byte) - number]
    else:
        for byte in range(U(0), length, _WORD):
            store64(out, to + U(byte), load64(out, to + U(byte) - number))
    return at, to + length


@helper
def _has_room(stored: Array, at: Any, out: Array, to: Any) -> bool:
    return bool((at + _READ_AHEAD <= U(len(stored))) & (to + U(SLACK_BYTES) <= U(len(out))))


@helper
def _pair(stored: Array, at: Any, out: Array, to: Any) -> tuple[Any, Any]:
    """Decodes a literal of up to six bytes, if there is one, and the next element. The page must have room."""
    word = load64(stored, at)
    # A literal's tag is four times one less than its length. The next tag's place is taken straight from those bits,
    # since the next pair must wait for it.
    if (word & U(0xE3)) == _LITERAL and (word & U(0x1C)) < U(0x18):
        store64(out, to, word >> _WORD)
        length = ((word >> U(2)) & U(7)) + U(1)
        at, to, word = at + length + U(1), to + length, word >> (((word & U(0x1C)) << U(1)) + U(16))
    kind, copy = word & U(3), U(_COPIES[word & U(255)])
    length = copy & U(255)
    offset = (load32(stored, at + U(1)) & ((U(1) << (kind << U(3))) - U(1))) | (copy & U(0x700))
    if offset > to:
        return _element(stored, at, out, to)
    if length <= min(offset, _WORD):
        store64(out, to, load64(out, to - offset))
    elif offset <= _WORD and _REPEATING[offset] and length <= _LONGEST_COPY:
        word = (load64(out, to - offset) & (~U(0) >> (U(64) - _WORD * offset))) * _REPEATING[offset]
        for number in range(8):
            store64(out, to + U(8 * number), word)
    else:
        return _element(stored, at, out, to)
    return at + kind + U(1), to + length


@kernel
def _finish(stored: Array, at: Any, out: Array, to: Any) -> bool:
    """Decodes the rest of a page, and tells whether that fills it exactly."""
    while _has_room(stored, at, out, to):
        at, to = _pair(stored, at, out, to)
    while at < U(len(stored)):
        at, to = _element(stored, at, out, to)
    return bool(at == U(len(stored)) and to + U(SLACK_BYTES) == U(len(out)))


@kernel
def _begin(page: Array, room: Array) -> tuple[Array, Array, Array]:
    """Gives a page the first part of the room. It returns the page's elements, that part, and the room that is left."""
    stored, size = bytes_at(page[LEVELS_AT] + page[LEVEL_BYTES], page[STORED_BYTES]), page[DATA_BYTES] + SLACK_BYTES
    page[DATA_AT] = room.ctypes.data
    return stored[thrift.varint(stored, 0)[1] :], room[:size], room[size:]


@kernel
def decompress(table: Array, numbers: Array, room: Array) -> bool:
    """Decompresses these pages of a `page_table`, and tells whether they were all whole.

    The table has checked the sizes that they declare. `room` is as long as the pages together, each with its slack.
    """
    for second in range(1, len(numbers), 2):
        stored, out, room = _begin(table[numbers[second - 1]], room)
        other, other_out, room = _begin(table[numbers[second]], room)
        at = to = other_at = other_to = U(0)
        while _has_room(stored, at, out, to) & _has_room(other, other_at, other_out, other_to):
            at, to = _pair(stored, at, out, to)
            other_at, other_to = _pair(other, other_at, other_out, other_to)
        if not _finish(stored, at, out, to) or not _finish(other, other_at, other_out, other_to):
            return False
    if len(numbers) % 2:
        stored, out, room = _begin(table[numbers[-1]], room)
        return _finish(stored, U(0), out, U(0))
    return True
