"""The placement hash, bit for bit against the xxhash package."""

import datetime as dt
import struct
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from xxhash import xxh64_intdigest

from joinshuffle.columns.boundary import to_engine
from joinshuffle.keys.placement import partitions_of, row_hashes
from joinshuffle.plan.types import engine_type


def hashes(*arrays):
    types = [engine_type(array.type) for array in arrays]
    return row_hashes(list(map(to_engine, arrays, types)), types, len(arrays[0])).tolist()


def word(number):
    return struct.pack("<q", number)


def scaled(digits, scale):
    return digits.to_bytes(16, "little", signed=True) + word(scale)


def test_bytes_of_every_length():
    rng = np.random.default_rng(0)
    blobs = [rng.bytes(length) for length in range(140)]
    assert hashes(pa.array(blobs)) == [xxh64_intdigest(blob) for blob in blobs]


@pytest.mark.parametrize(
    ("value", "kind", "canonical"),
    [
        (-7, pa.int8(), word(-7)),
        (2**32 - 1, pa.uint32(), word(2**32 - 1)),
        (2**63 - 1, pa.uint64(), word(2**63 - 1)),
        (2**63, pa.uint64(), scaled(2**63, 0)),
        (True, pa.bool_(), word(1)),
        (Decimal("-7.00"), pa.decimal128(9, 2), word(-7)),
        (Decimal(-(2**63)), pa.decimal128(38, 10), word(-(2**63))),
        (Decimal("-1.50"), pa.decimal128(38, 30), scaled(-15, 1)),
        (Decimal(10**30), pa.decimal128(38, 2), scaled(10**30, 0)),
        (-0.0, pa.float64(), struct.pack("<d", 0.0)),
        (1.5, pa.float32(), struct.pack("<d", 1.5)),
        (-float("nan"), pa.float64(), word(0x7FF8 << 48)),
        (dt.date(1970, 1, 3), pa.date32(), word(172_800)),
        (dt.datetime(1970, 1, 3), pa.timestamp("ns"), word(172_800)),
        (1_500, pa.timestamp("ms", "Asia/Tokyo"), scaled(15, 1)),
        ("é", pa.dictionary(pa.int8(), pa.string()), "é".encode()),
    ],
)
def test_canonical_form(value, kind, canonical):
    assert hashes(pa.array([value, None], kind)) == [xxh64_intdigest(canonical), 0]


def test_each_column_seeds_the_next():
    expected = xxh64_intdigest(b"x", seed=xxh64_intdigest(word(5)))
    assert hashes(pa.array([5]), pa.nulls(1), pa.array(["x"])) == [expected]


def test_partitions_are_even():
    ids = partitions_of(np.array(hashes(pa.array(np.arange(70_000) << 20)), np.uint64), 7)
    assert np.abs(np.bincount(ids) - 10_000).max() < 400
