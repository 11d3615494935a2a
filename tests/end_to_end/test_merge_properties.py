"""`js.merge` against pandas over random dtypes, objects, indexes, labels and partitionings, with inexact meta."""

import os
import random
import warnings

import dask
import pandas as pd
import pytest
from support.merge_cases import KEY_FAMILIES, PAYLOAD_FAMILIES, described_rows, pandas_merge, random_merge, random_side

import joinshuffle as js

# A longer search: JOINSHUFFLE_SEEDS=2000 pytest tests/end_to_end/test_merge_properties.py
SEEDS = int(os.environ.get("JOINSHUFFLE_SEEDS", "90"))

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def current(client):
    with client.as_current():
        yield


def is_key(label):
    return isinstance(label, str) and label[:1] in ("k", "r") and label[1:2].isdigit()


def computed_partitions(frame):
    """Each by itself, since joining them would make pandas change values."""
    return dask.compute(*frame.to_delayed())


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_merge(seed):
    for attempt in range(100):  # pandas itself fails on some frames.
        left, right, options, with_index = random_merge(f"{seed} {attempt}")
        try:
            with warnings.catch_warnings(action="ignore"):
                want = pandas_merge(left.whole, right.whole, **options)
            break
        except (TypeError, ValueError, NotImplementedError, OverflowError, RecursionError):
            continue
    merged = js.merge(left.given, right.given, **options, broadcast=[None, True, False][seed % 3])
    parts = computed_partitions(merged)
    assert all(list(frame.columns) == list(want.columns) for frame in (merged, *parts))
    assert not with_index or merged._meta.index.names == want.index.names
    assert described_rows(parts, with_index, is_key) == described_rows([want], with_index, is_key), options


@pytest.mark.parametrize("seed", range(SEEDS // 6))
def test_random_chain(seed):
    rng = random.Random(seed)
    keys = KEY_FAMILIES[rng.choice(["numbers", "text", "naive", "zoned"])]
    payloads = list(PAYLOAD_FAMILIES.values())
    sides = [random_side(rng, {"k0": keys, f"v{at}": rng.choice(payloads)}, [], ["k0"]) for at in range(3)]
    got, want = sides[0].given, sides[0].whole
    for side in sides[1:]:
        how = rng.choice(["inner", "left", "right", "outer"])
        got = js.merge(got, side.given, on="k0", how=how)
        want = pd.merge(*(frame.astype({"k0": object}) for frame in (want, side.whole)), on="k0", how=how)
    assert described_rows(computed_partitions(got), False, is_key) == described_rows([want], False, is_key)
