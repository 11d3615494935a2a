"""Matches, searches and cuts UTF-8 text."""

import numpy as np

from joinshuffle.kernels.compiler import Array, helper, kernel

_BLOCK = 32
_ANY_TEXT = ord("%")
_ANY_CHARACTER = ord("_")


@helper
def _may_start_in_block(data: Array, start: int, piece: Array) -> bool:
    """Tells whether the piece's first, middle and last bytes match at some position in the block.

    The loop has no branch, so it compiles to vector code.
    """
    last = len(piece) - 1
    middle = last // 2
    hits = np.uint8(0)
    for step in range(_BLOCK):
        # Unsigned indices spare the check for negative ones.
        hits |= np.uint8(
            (data[np.uint64(start + step)] == piece[0])
            & (data[np.uint64(start + step + middle)] == piece[middle])
            & (data[np.uint64(start + step + last)] == piece[last])
        )
    return bool(hits)


@helper
def _find(data: Array, piece: Array, start: int, stop: int) -> int:
    """Returns the first position of the piece that lies within `start` and `stop`, or else `stop`."""
    size = len(piece)
    for block in range(start, stop - size + 1, _BLOCK):
        if block + _BLOCK + size <= len(data) and not _may_start_in_block(data, block, piece):
            continue
        for position in range(block, min(block + _BLOCK, stop - size + 1)):
            matched = 0
            while matched < size and data[position + matched] == piece[matched]:
                matched += 1
            if matched == size:
                return position
    return stop


@kernel
def skip_past(data: Array, piece: Array, starts: Array, stops: Array) -> None:
    """Moves each start to just after the next occurrence of the piece, or beyond its stop if there is none."""
    for row in range(len(starts)):
        starts[row] = _find(data, piece, starts[row], stops[row]) + len(piece)


@helper
def _next_character(data: Array, position: int, stop: int) -> int:
    position += 1
    while position < stop and data[position] & 0xC0 == 0x80:
        position += 1
    return position


@helper
def _matches(data: Array, at: int, stop: int, pattern: Array, escape: int) -> bool:
    # After a mismatch, only the latest % needs to take one more character.
    index, retry_index, retry_at = 0, -1, at
    while at < stop or index < len(pattern):
        if index < len(pattern):
            escaped = pattern[index] == escape
            symbol = pattern[index + escaped]
            if symbol == _ANY_TEXT and not escaped:
                index += 1
                retry_index, retry_at = index, at
                continue
            if at < stop and symbol == _ANY_CHARACTER and not escaped:
                index, at = index + 1, _next_character(data, at, stop)
                continue
            if at < stop and symbol == data[at]:
                index, at = index + 1 + escaped, at + 1
                continue
        if retry_index == len(pattern):
            return True
        if retry_index < 0 or retry_at >= stop:
            return False
        retry_at = _next_character(data, retry_at, stop)
        index, at = retry_index, retry_at
    return True


@kernel
def match_patterns(
    offsets: Array, data: Array, pattern_offsets: Array, patterns: Array, escape: int, out: Array
) -> bool:
    """Computes LIKE for each row into `out`. Returns False if a pattern ends with a lone escape character.

    A single text or pattern serves every row.
    """
    for row in range(len(out)):
        text_row = min(row, len(offsets) - 2)
        pattern_row = min(row, len(pattern_offsets) - 2)
        pattern = patterns[pattern_offsets[pattern_row] : pattern_offsets[pattern_row + 1]]
        escapes = 0
        while escapes < len(pattern) and pattern[len(pattern) - 1 - escapes] == escape:
            escapes += 1
        if escapes % 2:
            return False
        out[row] = _matches(data, offsets[text_row], offsets[text_row + 1], pattern, escape)
    return True


@helper
def _count_characters(data: Array, start: int, stop: int) -> int:
    count = 0
    for position in range(start, stop):
        count += data[np.uint64(position)] & 0xC0 != 0x80
    return count


@helper
def _skip_characters(data: Array, position: int, stop: int, count: int) -> int:
    while count > 0 and position < stop:
        position = _next_character(data, position, stop)
        count -= 1
    return position


@kernel
def locate_substrings(
    offsets: Array, data: Array, positions: Array, lengths: Array, starts: Array, stops: Array
) -> None:
    """Writes the byte range of each row's SUBSTRING to `starts` and `stops`."""
    bits = np.uint8(0)
    for index in range(offsets[0], offsets[-1]):
        bits |= data[np.uint64(index)]
    is_ascii = bits < 0x80
    for row in range(len(starts)):
        start, stop = offsets[row], offsets[row + 1]
        anchor = positions[row] - 1
        if positions[row] < 0:
            anchor += 1 + (stop - start if is_ascii else _count_characters(data, start, stop))
        first = max(anchor + min(lengths[row], 0), 0)
        last = max(anchor + max(lengths[row], 0), 0)
        if is_ascii:
            starts[row], stops[row] = min(start + first, stop), min(start + last, stop)
        else:
            starts[row] = _skip_characters(data, start, stop, first)
            stops[row] = _skip_characters(data, starts[row], stop, last - first)


@helper
def _copy(data: Array, start: int, stop: int, out: Array, at: int) -> int:
    for step in range(stop - start):
        out[np.uint64(at + step)] = data[np.uint64(start + step)]
    return at + stop - start


@kernel
def copy_ranges(data: Array, starts: Array, stops: Array, out_offsets: Array, out: Array) -> None:
    out_offsets[0] = 0
    for row in range(len(starts)):
        out_offsets[row + 1] = _copy(data, starts[row], stops[row], out, out_offsets[row])


@helper
def _bounds(offsets: Array, row: int) -> tuple[int, int]:
    """Returns the byte range of a row's value. A single value serves every row."""
    row = min(row, len(offsets) - 2)
    return offsets[row], offsets[row + 1]


@helper
def _span(offsets: Array, row: int) -> slice:
    start, stop = _bounds(offsets, row)
    return slice(start, stop)


@kernel
def find_positions(offsets: Array, data: Array, piece_offsets: Array, pieces: Array, out: Array) -> None:
    """Writes to `out` the character, counted from 1, at which each row's piece first occurs, or else 0."""
    for row in range(len(out)):
        start, stop = offsets[row], offsets[row + 1]
        piece = pieces[_span(piece_offsets, row)]
        found = _find(data, piece, start, stop) if len(piece) else start
        out[row] = 0 if len(piece) and found == stop else 1 + _count_characters(data, start, found)


@helper
def _end_of_field(data: Array, separator: Array, start: int, stop: int) -> int:
    return _find(data, separator, start, stop) if len(separator) else _next_character(data, start, stop)


@kernel
def locate_fields(
    offsets: Array,
    data: Array,
    separator_offsets: Array,
    separators: Array,
    numbers: Array,
    starts: Array,
    stops: Array,
) -> None:
    """Writes the byte range of each row's SPLIT_PART to `starts` and `stops`."""
    for row in range(len(starts)):
        separator, number, stop = separators[_span(separator_offsets, row)], numbers[row], offsets[row + 1]
        starts[row] = stops[row] = stop
        for _ in range(2):  # For a number that counts from the end, the first pass only counts the fields.
            start, field = offsets[row], 1
            end = _end_of_field(data, separator, start, stop)
            while field != number and end < stop:
                start, field = end + len(separator), field + 1
                end = _end_of_field(data, separator, start, stop)
            if field == number:
                starts[row], stops[row] = start, min(end, stop)
            if number >= 0:
                break
            number += field + 1


@kernel
def locate_trimmed(
    offsets: Array, data: Array, set_offsets: Array, sets: Array, left: bool, right: bool, starts: Array, stops: Array
) -> None:
    """Writes the byte range that remains of each row once the characters of its set are trimmed from the ends."""
    for row in range(len(starts)):
        start, stop = offsets[row], offsets[row + 1]
        first, last = _bounds(set_offsets, row)
        while left and start < stop:
            after = _next_character(data, start, stop)
            if _find(sets, data[start:after], first, last) == last:
                break
            start = after
        while right and start < stop:
            before = stop - 1
            while before > start and data[before] & 0xC0 == 0x80:
                before -= 1
            if _find(sets, data[before:stop], first, last) == last:
                break
            stop = before
        starts[row], stops[row] = start, stop


@kernel
def replace_pieces(
    offsets: Array,
    data: Array,
    old_offsets: Array,
    olds: Array,
    new_offsets: Array,
    news: Array,
    out_offsets: Array,
    out: Array,
) -> None:
    """Computes REPLACE. With an empty `out` it writes only the offsets, the last of which is the size needed."""
    at = out_offsets[0] = 0
    for row in range(len(out_offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        old = olds[_span(old_offsets, row)]
        first, last = _bounds(new_offsets, row)
        while start < stop:
            found = _find(data, old, start, stop) if len(old) else stop
            at = _copy(data, start, found, out, at) if len(out) else at + found - start
            if found < stop:
                at = _copy(news, first, last, out, at) if len(out) else at + last - first
            start = found + len(old)
        out_offsets[row + 1] = at
