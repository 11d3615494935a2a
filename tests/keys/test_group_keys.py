"""Groups are numbered in the order first seen, however the keys' range, order and encoding change between batches."""

import numpy as np
import pyarrow as pa
import pytest

from joinshuffle.keys.group_keys import GroupNumbers

KINDS = [pa.int64(), pa.int32(), pa.float64(), pa.large_string(), pa.decimal128(38, 0)]


def column(rng, kind, start):
    rows, top = 300, 2 ** int(rng.choice([1, 5, 20, 30 if kind == pa.int32() else 62]))
    numbers = rng.integers(-top, top, rows) if start is None else start + np.sort(rng.integers(0, 100, rows))
    array = pa.array(numbers, mask=rng.random(rows) < (0 if start is not None else rng.choice([0, 0, 0.2, 1])))
    array = array.cast(kind, safe=False)
    return array.dictionary_encode() if kind == pa.large_string() and array.null_count < rows and top > 9 else array


@pytest.mark.parametrize("seed", range(40))
def test_random_batches(seed):
    rng = np.random.default_rng(seed)
    kinds = [KINDS[at] for at in rng.integers(len(KINDS), size=rng.choice([1, 1, 2, 5]))]
    numbers, known, ascending = GroupNumbers(kinds, 8), {}, rng.choice([0, 3, 8])
    for turn in range(8):
        arrays = [column(rng, kind, 99 * turn if turn < ascending else None) for kind in kinds]
        before, (ids, firsts) = len(known), numbers.add(arrays)
        want = [known.setdefault(key, len(known)) for key in zip(*(a.to_pylist() for a in arrays), strict=True)]
        assert ids.tolist() == want and numbers.count == len(known)
        assert firsts.tolist() == [want.index(new) for new in range(before, len(known))]
