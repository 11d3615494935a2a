"""Lists what a Parquet footer says of each column chunk, so that it can be checked before Arrow acts on it."""

import numpy as np

from joinshuffle.kernels.compiler import Array, kernel
from joinshuffle.kernels.thrift import (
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

# These are the structs that are entered. In a chunk's row, field n of each is at its number plus n.
_FILE, _GROUP, _CHUNK, _META, _STATISTICS, _SIZES, _CRYPTO = -2, -1, 0, 20, 40, 60, 80
_MOST_FIELDS, _LEVELS = 20, 5
ROW_LENGTH = 100

# A row has a number's value, the length of a list or of bytes, 0 for any other field, and -1 for a missing one.
PHYSICAL_TYPE, CODEC, HAS_OWN_KEY = _META + 1, _META + 4, _CRYPTO + 2
OFFSET_INDEX, COLUMN_INDEX = _CHUNK + 4, _CHUNK + 6  # Each is an offset, and its size follows.
EXTREMES = [_STATISTICS + number for number in (1, 2, 5, 6)]
TEXT_BYTES, REPETITION_LEVELS, DEFINITION_LEVELS = _SIZES + 1, _SIZES + 2, _SIZES + 3

# Each has a struct, the id and the type of one of its fields, and the struct that this holds.
_WAYS_IN = (
    (_FILE, 4, LIST, _GROUP),
    (_GROUP, 1, LIST, _CHUNK),
    (_CHUNK, 3, STRUCT, _META),
    (_CHUNK, 8, STRUCT, _CRYPTO),
    (_META, 12, STRUCT, _STATISTICS),
    (_META, 16, STRUCT, _SIZES),
)


@kernel
def list_chunks(footer: Array, at: int, table: Array) -> int:
    """Fills a row of the table, which must hold -1, for each chunk. Returns their number, or -1 if it loses its way."""
    stack = np.empty(2 * MOST_DEPTH, np.int64)
    structs, last_ids, left = np.full(_LEVELS, _FILE), np.zeros(_LEVELS, np.int64), np.ones(_LEVELS, np.int64)
    level = chunks = 0
    while level >= 0:
        struct = structs[level]
        number, kind, at = next_field(footer, at, last_ids[level])
        last_ids[level] = number
        if at < 0 or (struct >= _CHUNK and chunks == len(table)):
            return -1
        if not kind:
            chunks, last_ids[level], left[level] = chunks + (struct == _CHUNK), 0, left[level] - 1
            level -= left[level] == 0
            continue
        if struct >= _CHUNK and 0 < number < _MOST_FIELDS:
            if kind in (I32, I64):
                value = signed(footer, at)[0]
            else:
                value = varint(footer, at)[0] if kind == BINARY else enter(footer, at, kind)[1] * (kind == LIST)
            table[chunks, struct + number] = max(table[chunks, struct + number], value)
        inner = _FILE
        for way in _WAYS_IN:
            inner = way[3] if way[0] == struct and way[1] == number and way[2] == kind else inner
        if inner != _FILE:
            at, count, _ = enter(footer, at, kind)
            if count:
                level += 1
                structs[level], last_ids[level], left[level] = inner, 0, count if kind == LIST else 1
        elif kind > FALSE:
            at = skip(footer, at, kind, stack)
        if at < 0:
            return -1
    return chunks
