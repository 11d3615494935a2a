"""`Frame.join_asof` against pandas, and `Frame.join(validate=)`."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.harness import assert_same_rows, register, rows

import joinshuffle as js

SECOND = pd.Timedelta(seconds=1)


@pytest.mark.parametrize("direction", ["backward", "forward", "nearest"])
@pytest.mark.parametrize(
    ("dtype", "by", "tolerance", "as_pandas"),
    [
        ("int64", None, None, None),
        ("uint8", "k", np.int64(4), 4),
        ("float64", ["k"], 2.5, 2.5),
        ("M8[s]", "k", "3 seconds", 3 * SECOND),
        ("m8[s]", None, dt.timedelta(seconds=1), SECOND),
    ],
)
def test_join_asof_as_pandas(session, direction, dtype, by, tolerance, as_pandas):
    rng = np.random.default_rng(0)
    left = pd.DataFrame({"t": np.arange(200).astype(dtype), "k": rng.integers(0, 3, 200), "a": range(200)})
    right = pd.DataFrame({"t": np.sort(rng.choice(190, 40, replace=False)).astype(dtype), "b": range(40)})
    right = right.assign(k=rng.integers(0, 3, 40)) if by else right
    register(session, {"trades": left, "quotes": right}, partitions=2)
    got = session.table("trades").join_asof(
        session.table("quotes"), on="t", by=by, direction=direction, tolerance=tolerance
    )
    want = pd.merge_asof(left, right, on="t", by=by, direction=direction, tolerance=as_pandas)
    assert got.columns == list(want.columns)
    assert_same_rows(rows(got.to_arrow()), rows(pa.Table.from_pandas(want)))


def test_join_asof_in_a_chain(session):
    days = [dt.date(2026, 1, 31), dt.date(2026, 3, 1), dt.date(2026, 6, 1)]
    session.register("a", pa.table({"day": days, "n": [1, 2, 3]}))
    session.register("b", pa.table({"day": [dt.date(2026, 2, 1), dt.date(2030, 1, 1)], "tags": [["x"], ["y"]]}))
    a, b = session.table("a"), session.table("b")
    wanted = {"inner": [1, 2], "semi": [1, 2], "anti": [3], "right": [1, 2, None], "full": [1, 2, 3, None]}
    for how, numbers in wanted.items():
        joined = a.join(a.select("n"), on="n").join_asof(b, "day", direction="nearest", tolerance="1 month", how=how)
        assert joined.sort("n").to_arrow()["n"].to_pylist() == numbers
    joined = a.join_asof(b, "day", direction="nearest", tolerance=np.timedelta64(1, "D")).hint("LEADING(a b)")
    assert joined.sort("n").to_arrow()["tags"].to_pylist() == [["x"], None, None]
    assert a.join_asof(b, "day", tolerance=28, how="inner").to_arrow()["n"].to_pylist() == [2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on": "missing"}, "missing"),
        ({"on": ["t", "s"]}, "one column"),
        ({"on": "t", "by": "T"}, "both on and by"),
        ({"on": "t", "direction": "up"}, "direction"),
        ({"on": "t", "how": "cross"}, "how"),
        ({"on": "t", "tolerance": -1}, "zero or more"),
        ({"on": "t", "tolerance": float("nan")}, "zero or more"),
        ({"on": "t", "tolerance": [1]}, "A tolerance is"),
        ({"on": "t", "tolerance": "1 day"}, "must be a number"),
        ({"on": "at", "tolerance": 5}, "must be a timedelta"),
        ({"on": "at", "tolerance": "soon"}, "soon"),
        ({"on": "s", "direction": "nearest"}, "numbers or times"),
    ],
)
def test_join_asof_refuses(session, options, message):
    session.register("e", pa.table({"t": [1], "s": ["a"], "at": [dt.datetime(2026, 1, 1)]}))
    with pytest.raises(js.Error, match=message):
        session.table("e").join_asof(session.table("e"), **options)


@pytest.fixture
def one_and_many(session):
    session.register("one", pa.table({"k": [1, 2, None, None], "s": ["a", "b", "c", "c"]}), partitions=2)
    session.register("many", pa.table({"k": [1, 9, 9, 9, 8, 8], "s": ["a", "x", "x", "y", None, None]}), partitions=2)
    return session.table("one"), session.table("many")


def test_validate_names_the_mode_the_side_and_the_keys(one_and_many):
    one, many = one_and_many
    for validate in ("one_to_many", "1:m", "m:m"):
        assert one.join(many, on="k", validate=validate).to_arrow().num_rows == 1
    with pytest.raises(js.Error, match=r"many_to_one.* right side .* k: 9 \(3 rows\), 8 \(2 rows\)"):
        one.join(many, on="k", validate="m:1").to_arrow()
    with pytest.raises(js.Error, match=r"one_to_one.* left side .*: \(9, 'x'\) \(2 rows\)\.$"):
        many.join(one, on=["k", "s"], how="left", validate="1:1").to_arrow()
    with pytest.raises(js.Error, match=r"left side .*: 0 \(2 rows\)"):
        one.join(many, left_on="k // 5", right_on="k", validate="1:m").to_arrow()
    with pytest.raises(js.Error, match="validate must be"):
        one.join(many, on="k", validate="1:2")
    with pytest.raises(js.Error, match="needs keys"):
        one.join(many, how="cross", validate="1:1")


def test_validate_is_checked_however_the_frame_runs(session, one_and_many, tmp_path):
    one, many = one_and_many
    joined = one.join(many, on="k", validate="many_to_one", hint="shuffle").hint("BUILD(many)")
    session.register("joined", joined)
    lazy = joined.to_dask()
    assert "hashJoin" in str(joined.explain())
    for run in (
        joined.filter("k = 1").head,
        one.join(joined, on="k").analyze,
        session.sql("SELECT COUNT(*) FROM joined").to_arrow,
        joined.select("k").persist,
        lambda: joined.select("k").to_parquet(tmp_path / "out"),
        lazy.compute,
    ):
        with pytest.raises(js.Error, match="many_to_one"):
            run()
    assert len(one.join(one, on="k", validate="1:1").select("k").to_dask().compute()) == 2
