"""All samples share this size and seed, and this estimate of distinct values."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.errors import Error
from joinshuffle.kernels.compiler import Array

SAMPLE_ROWS = 1 << 15
MAX_SAMPLED_WIDTH = 256  # bytes per row; wider columns are not sampled

_Result = TypeVar("_Result")


def generator(seed: int = 0) -> np.random.Generator:
    """Return a seeded random generator, so that the same table always gives the same plan."""
    return np.random.default_rng(seed)


def sampled_positions(rows: int) -> Array:
    """Return the rows to sample, ascending. They are random, since even steps could align with periodic data."""
    if rows <= SAMPLE_ROWS:
        return np.arange(rows)
    return np.sort(generator().choice(rows, SAMPLE_ROWS, replace=False, shuffle=False))


def unless_unreadable(read: Callable[[], _Result]) -> _Result | None:
    """Return what `read` gives, or None if the rows cannot be read.

    Statistics never raise. If the query needs these rows, its scan reports what is wrong with them.
    """
    try:
        return read()
    except (Error, pa.ArrowException):
        return None


def distinct_from(sightings: pa.Array, share: float, cut_short: int = 0) -> float:
    """Estimate a column's distinct values from a `share` of its rows, by Chao and Lin's formula.

    `sightings` has each value once for every independent draw in which it came up. Many values seen once beside those
    seen twice means many unseen. `cut_short` of them may be rare only because a run of rows ended.
    """
    counts = pc.value_counts(sightings.drop_null()).field("counts").to_numpy()
    once, twice = max(int((counts == 1).sum()) - cut_short, 0), int((counts == 2).sum())
    if share >= 1 or not once:
        return len(counts)
    return len(counts) + once**2 / (2 * twice + once * share / (1 - share))
