"""Folds a column into one value per group."""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, helper, kernel

U: Any = np.uint64


@kernel
def count_rows(ids: Array, counts: Array) -> None:
    for i in range(len(ids)):
        counts[U(ids[i])] += 1


@kernel
def mark(ids: Array, seen: Array) -> None:
    for i in range(len(ids)):
        seen[U(ids[i])] = True


@kernel
def add(ids: Array, values: Array, sums: Array) -> None:
    for i in range(len(ids)):
        sums[U(ids[i])] += values[i]


@helper
def _combined(one: Any, other: Any, is_sum: bool) -> Any:
    return one + other if is_sum else max(one, other)


@helper
def _slide(values: Array, starts: Array, ends: Array, suffixes: Array, out: Array, nothing: Any, is_sum: bool) -> None:
    """Combines the values from each start to its end. Neither may ever move back.

    Nothing is subtracted, which would lose digits. A span is cut at a middle that moves only when the start has passed
    it: `suffixes` has the results from each row up to the middle, and `tail` the result from there on.
    """
    middle, at, tail = 0, 0, nothing
    for i in range(len(starts)):
        start, end = starts[i], ends[i]
        if start >= middle:
            middle, at, tail = end, end, nothing
            suffixes[U(end)] = nothing
            for row in range(end - 1, start - 1, -1):
                suffixes[U(row)] = _combined(values[U(row)], suffixes[U(row + 1)], is_sum)
        while at < end:
            tail = _combined(tail, values[U(at)], is_sum)
            at += 1
        out[i] = _combined(suffixes[U(start)], tail, is_sum)


@kernel
def sliding_sums(values: Array, starts: Array, ends: Array, suffixes: Array, sums: Array) -> None:
    _slide(values, starts, ends, suffixes, sums, values.dtype.type(0), True)


@kernel
def sliding_largest(values: Array, starts: Array, ends: Array, suffixes: Array, largest: Array) -> None:
    _slide(values, starts, ends, suffixes, largest, np.int64(-(2**63)), False)


@kernel
def add_with_carry(ids: Array, values: Array, sums: Array, carries: Array) -> bool:
    """Adds each value to its group's 128-bit total, and tells whether anything carried.

    A total is its carries times 2 ** 64, plus its signed sum.
    """
    carried = False
    for i in range(len(ids)):
        group, value = U(ids[i]), values[i]
        before = sums[group]
        after = np.int64(U(before) + U(value))
        sums[group] = after
        if (before ^ after) & (value ^ after) < 0:
            carries[group] += 1 if value > 0 else -1
            carried = True
    return carried


@kernel
def add_moments(
    ids: Array, weights: Array, values: Array, spreads: Array, counts: Array, means: Array, squares: Array
) -> None:
    """Merges rows into each group's count, mean and squared deviations. Each row is itself such a summary."""
    for i in range(len(ids)):
        group = U(ids[i])
        total, gap = counts[group] + weights[i], values[i] - means[group]
        means[group] += gap * (weights[i] / total)
        squares[group] += spreads[i] + gap * (values[i] - means[group]) * weights[i]
        counts[group] = total


@kernel
def keep_largest(ids: Array, values: Array, best: Array) -> None:
    for i in range(len(ids)):
        best[U(ids[i])] = max(best[U(ids[i])], values[i])


@kernel
def reach_bars(ids: Array, scores: Array, bars: Array, raises: bool, passes: Array) -> None:
    """Marks the scores that reach their group's bar. If it `raises` the bar, each such score becomes the new one."""
    for i in range(len(ids)):
        bar = bars[U(ids[i])]
        passes[i] = scores[i] >= bar
        if raises:
            bars[U(ids[i])] = max(bar, scores[i])


@kernel
def best_bytes(ids: Array, offsets: Array, data: Array, sign: int, best: Array) -> None:
    """Writes to `best` each group's row with the largest bytes, or the smallest if `sign` is -1.

    The caller fills `best` with -1.
    """
    for i in range(len(ids)):
        rival = best[U(ids[i])]
        if rival >= 0:
            mine, theirs = offsets[i], offsets[U(rival)]
            my_length, their_length = offsets[i + 1] - mine, offsets[U(rival + 1)] - theirs
            order = my_length - their_length
            for j in range(min(my_length, their_length)):
                if data[U(mine + j)] != data[U(theirs + j)]:
                    order = np.int64(data[U(mine + j)]) - np.int64(data[U(theirs + j)])
                    break
            if order * sign <= 0:
                continue
        best[U(ids[i])] = i
