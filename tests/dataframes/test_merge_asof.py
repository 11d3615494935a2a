"""`js.merge_asof` against `pandas.merge_asof`."""

import random

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support.merge_cases import partitions

import joinshuffle as js

TIMES = {
    "int64": (lambda ticks: ticks + 2**50, 3),
    "uint8": (lambda ticks: ticks.astype("uint8"), 3),
    "float64": (lambda ticks: ticks / 4, 0.5),
    "naive": (lambda ticks: pd.to_datetime(ticks, unit="s"), pd.Timedelta("2s")),
    "zoned": (lambda ticks: pd.to_datetime(ticks, unit="s", utc=True).tz_convert("Asia/Tokyo"), pd.Timedelta("2s")),
    "spans": (lambda ticks: pd.to_timedelta(ticks, unit="s"), pd.Timedelta(0)),
}


def cells(frame):
    return list(frame.astype(object).where(frame.notna(), None).itertuples(name=None))


@pytest.mark.parametrize("seed", range(36))
def test_random_merges_have_the_rows_of_pandas(seed):
    rng, draw = random.Random(seed), np.random.default_rng(seed)
    times, tolerance = TIMES[list(TIMES)[seed % 6]]

    def side(rows, name):
        columns = {"t": times(draw.integers(0, 40, rows)), "g": draw.choice(["a", "b", "c"], rows)}
        return pd.DataFrame(columns | {"n": draw.integers(0, 2, rows), name: np.arange(rows), "v": draw.random(rows)})

    left, right = side(60, "id"), side(rng.choice([1, 10, 80]), "partner")
    options = {
        "direction": ["backward", "forward", "nearest"][seed // 6 % 3],
        "allow_exact_matches": rng.random() < 0.7,
    }
    options |= rng.choice([{}, {"tolerance": tolerance}]) | rng.choice([{}, {"by": "g"}, {"by": ["n", "g"]}])
    style = rng.choice(["on", "on", "names", "right_index", "left_index", "indexes"])
    if style == "names":
        right = right.rename(columns={"t": "u"})
    keys = {"left_on": "t", "right_on": "u" if style == "names" else "t"}
    ordered = [frame.sort_values(key, kind="stable") for frame, key in zip((left, right), keys.values(), strict=True)]
    given = [left, right]
    for at, name in enumerate(["left", "right"]):
        if style in (f"{name}_index", "indexes"):
            keys = {k: v for k, v in keys.items() if k != f"{name}_on"} | {f"{name}_index": True}
            given[at], ordered[at] = given[at].set_index("t"), ordered[at].set_index("t")
    want = pd.merge_asof(*ordered, **keys, **options)
    got = js.merge_asof(*(dd.from_pandas(frame, 3, sort=False) for frame in given), **keys, **options).compute()
    assert list(got.columns) == list(want.columns) and list(got["id"]) == list(range(60))
    if style in ("on", "names"):
        got, want = got.set_index("id"), want.set_index("id")
    assert sorted(cells(got), key=str) == sorted(cells(want.astype({"partner": "Int64"}).astype(got.dtypes)), key=str)


def test_a_sorted_index_keeps_its_divisions():
    seconds = pd.date_range("2024-01-01", periods=50, freq="s", name="t")
    left, right = pd.DataFrame({"a": range(50)}, seconds), pd.DataFrame({"b": np.arange(7.0)}, seconds[::8])
    lazy = dd.from_pandas(left, 4)
    got = js.merge_asof(lazy, right, left_index=True, right_index=True)
    assert got.divisions == lazy.divisions
    want = pd.merge_asof(left, right, left_index=True, right_index=True)
    pd.testing.assert_frame_equal(got.cumsum().compute(), want.cumsum(), check_freq=False, check_dtype=False)


def test_an_empty_side_needs_no_real_dtype():
    left = pd.DataFrame({"t": [1, 2]})
    got = js.merge_asof(left, pd.DataFrame(columns=["t", "v"]), on="t").compute()
    assert cells(got) == [(0, 1, None), (1, 2, None)]


@pytest.mark.parametrize(
    ("left", "right", "options", "cause"),
    [
        ([1.0, None], [1.0], {}, "left key 't' has missing values"),
        ([1.0], [None, 1.0], {}, "right key 't' has missing values"),
        (["a"], ["b"], {}, "numbers, times or durations"),
        ([1], pd.to_datetime([1]), {}, "never equal"),
        ([1], [1], {"direction": "up"}, "direction"),
        ([1], [1], {"tolerance": -1}, "zero or more"),
        ([1], [1], {"tolerance": pd.Timedelta("1s")}, "must be a number"),
        ([1], [1], {"left_by": "t"}, "right_by"),
        ([1], [1], {"by": "nope"}, "nope"),
    ],
)
def test_refusals(left, right, options, cause):
    with pytest.raises(js.Error, match=cause):
        js.merge_asof(partitions(pd.DataFrame({"t": left})), pd.DataFrame({"t": right}), on="t", **options).compute()
