"""Reads the two structs of a Parquet page index. Each is a few lists, with an item for every page of a column chunk."""

import numpy as np

from joinshuffle.kernels.compiler import Array, kernel
from joinshuffle.kernels.thrift import (
    ABSENT,
    BINARY,
    FALSE,
    I32,
    I64,
    LIST,
    MOST_DEPTH,
    STRUCT,
    enter,
    next_field,
    signed,
    skip,
    varint,
)

_LISTS, _WORDS = 6, 4


@kernel
def _item(data: Array, at: int, kind: int, words: Array, stack: Array) -> int:
    """Notes a number or a boolean's byte, the start and the end of bytes, or a struct's numbers by their ids."""
    if kind in (I32, I64):
        words[0], at = signed(data, at)
        return at
    if kind != STRUCT:
        start, at = varint(data, at)[1] if kind == BINARY else at, skip(data, at, kind, stack)
        if at >= 0:
            words[0], words[1] = start if kind > FALSE else data[start], at
        return at
    number = 0
    while at >= 0:
        number, kind, at = next_field(data, at, number)
        if at < 0 or not kind:
            break
        if kind in (I32, I64) and 0 < number < _WORDS:
            words[number], at = signed(data, at)
        elif kind > FALSE:
            at = skip(data, at, kind, stack)
    return at


@kernel
def page_lists(data: Array, most_pages: int) -> Array:
    """Returns the words of each page's item in each list, by the list's id. It has no pages if the struct is damaged.

    The first list says how many pages there are. The words of a list of another length stay `ABSENT`.
    """
    stack, nothing = np.empty(2 * MOST_DEPTH, np.int64), np.empty((_LISTS, 0, _WORDS), np.int64)
    table, number, at = nothing, 0, 0
    while at >= 0:
        number, kind, at = next_field(data, at, number)
        if at >= 0 and not kind:
            return table
        first, count, kinds = enter(data, at, kind) if at >= 0 and kind == LIST else (at, 0, 0)
        if number == 1 and first >= 0 and count <= min(most_pages, len(data)):
            table = np.full((_LISTS, count, _WORDS), ABSENT, np.int64)
        if first >= 0 and 0 < number < _LISTS and 0 < count == table.shape[1]:
            at = first
            for page in range(count):
                at = _item(data, at, kinds & 15, table[number, page], stack) if at >= 0 else at
        elif at >= 0 and kind > FALSE:
            at = skip(data, at, kind, stack)
    return nothing
