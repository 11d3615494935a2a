"""Piles give the order of a stable sort by id."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from joinshuffle.columns.encodings import decoded
from joinshuffle.columns.piles import Piles


@pytest.mark.parametrize("kind", [pa.int32(), pa.float64(), pa.large_string(), "coded", "some NULLs"], ids=str)
@pytest.mark.parametrize("cuts", [[0, 600_000], [0, 500], [0, 5, 5, 9000, 20_000]], ids=str)
def test_rows_keep_their_order_within_a_pile(kind, cuts):
    ids = np.random.default_rng(0).integers(-1, 30, cuts[-1]).astype(np.int32)
    numbers = np.arange(-3, cuts[-1])
    array = pa.array(numbers, mask=(numbers > 10) & (numbers % 7 == 0) if kind == "some NULLs" else None).slice(3)
    array = array if kind == "some NULLs" else array.cast(pa.large_string() if kind == "coded" else kind)
    parts = [array[start:stop] for start, stop in pairwise(cuts)]
    parts = [part.dictionary_encode() for part in parts] if kind == "coded" else parts
    piles, order = Piles(np.split(ids, cuts[1:-1]), 30), np.argsort(ids % 31, kind="stable")
    assert np.array_equal(piles.order, order)
    assert np.array_equal(np.diff(piles.starts), np.bincount(ids % 31, minlength=31))
    assert decoded(piles.of_column(parts)).equals(array.take(order))
