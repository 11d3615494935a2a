"""Implements binary search among sorted texts or blobs."""

import numpy as np

from joinshuffle.kernels.compiler import Array, helper, kernel


@helper
def _compare(left: Array, start: int, stop: int, right: Array, right_start: int, right_stop: int) -> int:
    """Returns a negative number, zero or a positive one as the left bytes sort before, with or after the right."""
    for step in range(min(stop - start, right_stop - right_start)):
        ours, theirs = left[np.uint64(start + step)], right[np.uint64(right_start + step)]
        if ours != theirs:
            return -1 if ours < theirs else 1
    return (stop - start) - (right_stop - right_start)


@kernel
def count_below(
    sorted_offsets: Array, sorted_data: Array, offsets: Array, data: Array, or_equal: bool, out: Array
) -> None:
    """Counts for each row the sorted values that are below it, and with `or_equal` also those that equal it."""
    for row in range(len(out)):
        low, high = 0, len(sorted_offsets) - 1
        while low < high:
            middle = (low + high) >> 1
            start, stop = sorted_offsets[middle], sorted_offsets[middle + 1]
            order = _compare(sorted_data, start, stop, data, offsets[row], offsets[row + 1])
            if order < 0 or (or_equal and order == 0):
                low = middle + 1
            else:
                high = middle
        out[row] = low
