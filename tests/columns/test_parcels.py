import pickle

import numpy as np
import pyarrow as pa
import pytest

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import decoded
from joinshuffle.columns.parcels import Unpacker, packed

ROWS = 3000


def batch_of(seed):
    rng = np.random.default_rng(seed)

    def holes(values, kind=None):
        return pa.array([None if rng.random() < 0.1 else value for value in values], kind)

    numbers = rng.integers(0, 1000, ROWS).tolist()
    columns = [
        holes(numbers),
        holes([n % 2 == 0 for n in numbers]),
        holes(["é" * (n % 30) for n in numbers]),
        holes([f"few {seed % 2} {n % 3}" for n in numbers]).dictionary_encode(),
        holes([f"many {n}" for n in numbers]).dictionary_encode(),
        holes([[n] * (n % 4) for n in numbers]),
        holes([{"a": n, "b": [str(n)]} for n in numbers]),
        holes([[(str(n), n)] for n in numbers], pa.map_(pa.string(), pa.int32())),
        pa.nulls(ROWS),
    ]
    return Batch({key: column.slice(7) for key, column in enumerate(columns)}, ROWS - 7)


def values_of(batches):
    return [row for one in batches for row in zip(*(decoded(a).to_pylist() for a in one.arrays.values()), strict=True)]


@pytest.mark.parametrize("pieces", [1, 5, 40])
def test_each_piece_comes_back_from_the_wire(pieces):
    rng, batches = np.random.default_rng(pieces), [batch_of(seed) for seed in (0, 2, 1)]
    cuts = [[0, *sorted(rng.integers(0, 30, pieces - 1) * 100), batch.rows] for batch in batches]
    parcels = [pickle.loads(pickle.dumps(packed(*pair), 5)) for pair in zip(batches, cuts, strict=True)]
    whole = [values_of([batch]) for batch in batches]
    for piece in range(pieces):
        want = [row for rows, at in zip(whole, cuts, strict=True) for row in rows[at[piece] : at[piece + 1]]]
        assert values_of(Unpacker().batches(parcels, piece)) == want


def test_pieces_cost_little_more_than_their_rows():
    batch = batch_of(0)
    sizes = [packed(batch, np.linspace(0, batch.rows, pieces + 1, dtype=int).tolist()).nbytes for pieces in (1, 20)]
    assert sizes[1] < 1.3 * sizes[0]
