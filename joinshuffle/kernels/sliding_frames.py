"""Move a frame over a partition one row at a time, and keep a tally of the rows inside it."""

import numpy as np

from joinshuffle.kernels.compiler import Array, helper, kernel
from joinshuffle.kernels.machine import popcount

LOW, HIGH, DISTINCT, ANSWERED, CURSOR_WORDS = range(5)  # A cursor has the frame's ends and these two counts.
WORD_BITS = 64
_ONE = np.uint64(1)


@helper
def _flip(bits: Array, tree: Array, rank: int, change: int) -> None:
    """Adds a rank to the set in `bits`, or removes it. `tree` is a Fenwick tree of the counts of those words."""
    word = rank // WORD_BITS
    bits[word] ^= _ONE << np.uint64(rank % WORD_BITS)
    while word < len(tree):
        tree[word] += change
        word |= word + 1


@helper
def _nth(bits: Array, tree: Array, place: int) -> int:
    """Returns the set's rank at that place, from 1, or -1 if it has fewer. The tree's length is a power of two."""
    if place < 1 or place > tree[len(tree) - 1]:
        return -1
    word, step = 0, len(tree) >> 1
    while step:
        if tree[word + step - 1] < place:
            place -= tree[word + step - 1]
            word += step
        step >>= 1
    rest = bits[word]
    for _ in range(place - 1):
        rest &= rest - _ONE
    return word * WORD_BITS + np.int64(popcount(~rest & (rest - _ONE)))  # type: ignore[return-value]


@kernel
def slide(
    cursor: Array,
    near: tuple[tuple[int, Array, Array], tuple[int, Array, Array]],
    starts: Array,
    ends: Array,
    places: Array,
    bits: Array,
    tree: Array,
    answers: Array,
) -> tuple[int, int]:
    """Answers for frame after frame. It returns the end that has run out of rows and the row it needs, or else -1.

    `near` has a block of rows for each end: its position, and two numbers for each row. The first is negative for a row
    that does not count. With `places`, it is the row's rank, and the answer is the frame's rank at each place. Without,
    they are the numbers, from 1, of the row's last and next equal, and the answer is a count of distinct values.
    """
    for frame in range(cursor[ANSWERED], len(starts)):
        cursor[ANSWERED] = frame
        while cursor[LOW] != starts[frame] or cursor[HIGH] != ends[frame]:
            low, high = cursor[LOW], cursor[HIGH]
            if high < ends[frame]:
                end, row, change = HIGH, high, 1
            elif low != starts[frame]:
                end, row, change = (LOW, low, -1) if low < starts[frame] else (LOW, low - 1, 1)
            else:
                end, row, change = HIGH, high - 1, -1
            origin, firsts, seconds = near[end]
            if not origin <= row < origin + len(firsts):
                return end, row
            first = firsts[row - origin]
            if first >= 0 and len(places):
                _flip(bits, tree, first, change)
            elif first >= 0:
                is_only_one = first <= low if end == HIGH else seconds[row - origin] > high
                cursor[DISTINCT] += change * is_only_one
            cursor[end] = row + 1 if (change > 0) == (end == HIGH) else row
        answers[frame] = _nth(bits, tree, places[frame]) if len(places) else cursor[DISTINCT]
    return -1, -1
