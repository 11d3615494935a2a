"""Our kernels take the rows that Arrow takes."""

import numpy as np
import pyarrow as pa
import pytest

from joinshuffle.columns.taking import taken

KINDS = [pa.int32(), pa.float64(), pa.timestamp("us", "UTC"), pa.int8(), pa.large_string(), "coded"]


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize(("size", "null_share"), [(3, 0), (5000, 0.3), (1_100_000, 0.01)])
def test_any_rows_of_a_slice(kind, size, null_share):
    rng = np.random.default_rng(size)
    array = pa.array(rng.integers(0, 100, size + 5), mask=rng.random(size + 5) < null_share)
    if kind in (pa.large_string(), "coded"):
        array = pa.array(["é" * (n % 37) for n in range(100)], pa.large_string()).take(array)
    array = (array.dictionary_encode() if kind == "coded" else array.cast(kind)).slice(5)
    for rows in (rng.integers(0, size, 20_003), np.sort(rng.integers(0, size, 9000)), np.full(4096, size - 1)):
        numbers = pa.array([0, *rows], pa.int32()).slice(1)
        got = taken(array, numbers)
        got.validate(full=True)
        assert got.equals(array.take(numbers))
