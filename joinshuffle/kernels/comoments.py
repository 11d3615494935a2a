"""Folds pairs of numbers into the sums that a covariance and a correlation need."""

from typing import Any

import numpy as np

from joinshuffle.kernels.compiler import Array, kernel

U: Any = np.uint64


@kernel
def add_comoments(ids: Array, given: Array, totals: Array) -> None:
    """Merges each row of `given` into its group's row of `totals`.

    A row has a count, the means of x and y, and the sums of the products of their deviations: xx, yy and xy.
    """
    for i in range(len(ids)):
        group = U(ids[i])
        count = totals[group, 0] + given[i, 0]
        share = given[i, 0] / count
        weight = totals[group, 0] * share
        x_gap, y_gap = given[i, 1] - totals[group, 1], given[i, 2] - totals[group, 2]
        totals[group, 0] = count
        totals[group, 1] += x_gap * share
        totals[group, 2] += y_gap * share
        totals[group, 3] += given[i, 3] + x_gap * weight * x_gap
        totals[group, 4] += given[i, 4] + y_gap * weight * y_gap
        totals[group, 5] += given[i, 5] + x_gap * weight * y_gap
