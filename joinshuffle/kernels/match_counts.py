"""Counts the matches of a join's rows. A count is one byte and stops at 2, which stands for two or more."""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, kernel

U: Any = np.uint64


@kernel
def add_one(counts: Array, rows: Array) -> None:
    for i in range(len(rows)):
        counts[U(rows[i])] = min(counts[U(rows[i])] + 1, 2)


@kernel
def add_lengths(counts: Array, rows: Array, begins: Array, ends: Array) -> None:
    """Gives each of `rows` as many matches as its range is long."""
    for i in range(len(rows)):
        counts[U(rows[i])] = min(counts[U(rows[i])] + ends[i] - begins[i], 2)


@kernel
def add_one_to_ranges(counts: Array, begins: Array, ends: Array) -> None:
    """Gives a match to every row of each range. Ranges are equal or disjoint, so a range's first row speaks for it."""
    for i in range(len(begins)):
        if counts[U(begins[i])] < 2:
            for row in range(begins[i], ends[i]):
                counts[U(row)] += 1
