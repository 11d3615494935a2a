"""`js.merge` against `pandas.merge`."""

import datetime as dt
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.harness import assert_same_rows

import joinshuffle as js


def cells(frame, with_index):
    frame = frame.reset_index(allow_duplicates=True) if with_index else frame
    return list(frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None))


def assert_like_pandas(left, right, partitions=(2, 0), **options):
    sides = [
        dd.from_pandas(side, n, sort=False) if n else side for side, n in zip((left, right), partitions, strict=True)
    ]
    lazy, want = (
        js.merge(*sides, **options),
        left.merge(right, **{k: v for k, v in options.items() if k != "broadcast"}),
    )
    got = lazy.compute()
    assert list(got.columns) == list(lazy.columns) == list(want.columns)
    with_index = bool(options.get("left_index") or options.get("right_index") or "id" in options.get("on", ()))
    assert_same_rows(cells(got, with_index and len(want)), cells(want, with_index and len(want)), note=str(options))
    return lazy, got


@pytest.mark.parametrize("partitions", [(0, 0), (2, 2)])
def test_dtypes_survive(partitions):
    right = pd.DataFrame(
        {
            "k": [1, 2],
            "grade": pd.Categorical(["lo", "hi"], ["lo", "mid", "hi"], ordered=True),
            "count": pd.array([2**60 + 1, None], "Int64"),
            "arrow": pd.array([Decimal("1.5"), None], pd.ArrowDtype(pa.decimal128(5, 1))),
            "when": pd.to_datetime(["2024-03-01", None]).tz_localize("Asia/Tokyo"),
            "month": pd.period_range("2024-01", periods=2, freq="M"),
            "text": pd.array(["a", None], "string[pyarrow]"),
            ("a", 1): np.float32([1, 2]),
        }
    )
    lazy, got = assert_like_pandas(pd.DataFrame({"k": [1, 2, 3]}), right, partitions, how="left", on="k")
    assert list(got.dtypes) == list(lazy.dtypes) == list(right.dtypes)


def test_padded_integers_stay_exact_and_objects_keep_their_type():
    right = pd.DataFrame({"k": [1], "n": [2**60 + 1], "day": [dt.date(2024, 1, 2)]})
    got = js.merge(pd.DataFrame({"k": [1, 2]}), right, how="left").compute().sort_values("k")
    assert cells(got, False) == [(1, 2**60 + 1, dt.date(2024, 1, 2)), (2, None, None)]


def test_cross_semi_and_levels():
    left, right = pd.DataFrame({"k": [1, 1, 2], "v": [1, 2, 3]}), pd.DataFrame({"k": [1, 1], "v": [1, 1]})
    assert_like_pandas(left, right, how="cross")
    assert sorted(cells(js.merge(left, right, how="leftsemi", on="k").compute(), False)) == [(1, 1), (1, 2)]
    indexed = [side.assign(x=5).set_index(["k", "v"]) for side in (left, right)]
    assert_like_pandas(*indexed, (0, 0), how="outer", left_index=True, right_index=True)


def test_a_chain_is_one_query_unless_a_link_was_changed():
    sizes = [(1200, 20), (12, 2), (120, 20)]
    fact, dim, other = (dd.from_pandas(pd.DataFrame({"k": np.arange(n) % min(n, 12)}), parts) for n, parts in sizes)
    first = js.merge(fact, dim, on="k")
    chain = js.merge(first, other, on="k")
    assert not any(first._name in str(key) for key in chain.__dask_graph__())
    assert len(chain.compute()) == 12_000
    first["k"] = first["k"] + 6
    assert len(js.merge(first, other, on="k")) == 6_000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"on": "k", "validate": "m:1"}, r"right side repeats 42 \(2 rows\)"),
        ({"on": "nope"}, "nope"),
        ({"on": "k", "left_on": "k"}, "left_on"),
        ({"left_on": "k", "right_on": "s"}, "astype"),
        ({"how": "sideways"}, "sideways"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(js.Error, match=cause):
        js.merge(pd.DataFrame({"k": [1, 42]}), pd.DataFrame({"k": [42, 42], "s": ["a", "b"]}), **options)


@pytest.mark.parametrize("frequency", ["D", "M"])
def test_period_keys_of_an_outer_merge(frequency):
    periods = pd.PeriodIndex(["2024-01-01", "2024-02-01", None], freq=frequency)
    left, right = pd.DataFrame({"k": periods, "v": [1, 2, 3]}), pd.DataFrame({"k": periods + 1})
    _, got = assert_like_pandas(left, right, how="outer")
    assert got["k"].dtype == periods.dtype


def test_periods_of_two_frequencies_are_refused():
    days, months = (pd.DataFrame({"k": pd.PeriodIndex.from_ordinals([1], freq=unit)}) for unit in "DM")
    with pytest.raises(js.Error, match=r"period\[D\] never equal .* period\[M\]"):
        js.merge(days, months)


@pytest.mark.parametrize("partitions", [(0, 0), (2, 0)])
@pytest.mark.parametrize(
    "values",
    [
        pd.interval_range(0, 3),
        pd.cut([1, 5, 9], [0, 3, 6]),
        pd.cut([1, 5, 9], 2),
        pd.Categorical(pd.period_range("2024-01", periods=3, freq="M")),
    ],
)
def test_intervals_and_bins_pass_through(values, partitions):
    left, right = pd.DataFrame({"k": [1, 2, 3], "v": values}), pd.DataFrame({"k": [1, 2, 4]})
    got = js.merge(dd.from_pandas(left, 2) if partitions[0] else left, right, how="outer").compute()
    pd.testing.assert_frame_equal(got.sort_values("k", ignore_index=True), left.merge(right, how="outer"))


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_a_key_named_by_its_first_column_level():
    left, right = (pd.DataFrame({("k", ""): [1, 2], (name, "sum"): [3, 4]}) for name in "vw")
    got = js.merge(left, right, on=[("k", "")]).compute()
    assert list(got.columns) == [("k", ""), ("v", "sum"), ("w", "sum")]
    assert sorted(cells(js.merge(left, right, on="k").compute(), False)) == [(1, 3, 3), (2, 4, 4)]
    with pytest.raises(js.Error, match="no column"):
        js.merge(left, right, on="v")


@pytest.mark.parametrize("options", [{"on": []}, {"how": ["left"]}, {"validate": ["1:1"]}])
def test_lists_in_the_wrong_place_are_refused(options):
    with pytest.raises(js.Error):
        js.merge(pd.DataFrame({"k": [1]}), pd.DataFrame({"k": [1]}), **options)


@pytest.mark.parametrize("keys", [[1, 2, 2, 3], ["a", "b", "b", "c"]])
def test_unknown_categories_keep_their_type(keys):
    left, right = pd.DataFrame({"k": keys, "v": range(4)}), pd.DataFrame({"k": keys[1:], "w": range(3)})
    lazy = dd.from_pandas(left, npartitions=2).astype({"k": "category", "v": "category"})
    merged = js.merge(lazy, right, on="k", sort=False).compute()
    assert_same_rows(cells(merged, False), cells(left.merge(right, on="k"), False))


def test_sorting_is_refused():
    with pytest.raises(js.Error, match="sort_values"):
        js.merge(pd.DataFrame({"k": [1]}), pd.DataFrame({"k": [1]}), sort=True)


@pytest.mark.parametrize("wrap", [lambda frame: frame, lambda frame: dd.from_pandas(frame, 2)])
def test_keys_that_cannot_be_compared_are_named(wrap):
    left, right = pd.DataFrame({"v": [0.5], "id": [1]}), pd.DataFrame({"w": [1]}, index=pd.to_datetime(["2020-01-01"]))
    with pytest.raises(
        js.Error, match=r"left key 'id' \(int64\) with the right key index level 0 \(datetime64.*astype"
    ):
        js.merge(wrap(left), wrap(right), left_on="id", right_index=True)


def test_labels_that_differ_only_in_case_or_type_stay_apart():
    left, right = pd.DataFrame([[1, 2, 3, 4, 5]], columns=["k", "K", 1, "1", "'k'"]), pd.DataFrame({"K": [2]})
    pd.testing.assert_frame_equal(js.merge(left, right).compute(), pd.merge(left, right))


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
@pytest.mark.parametrize("flat_side", [0, 1])
def test_a_flat_index_meets_the_level_of_its_name(how, flat_side):
    sales = pd.DataFrame({"shop": [1, 2, 3], "item": [2, 1, 9], "sold": [5, 6, 7]}).set_index(["shop", "item"])
    prices = pd.DataFrame({"item": [1, 2, 3], "price": [10, 20, 30]}).set_index("item")
    sides = (sales, prices) if flat_side else (prices, sales)
    assert_like_pandas(*sides, (0, 0), how=how, left_index=True, right_index=True)


@pytest.mark.parametrize("partitions", [0, 2])
@pytest.mark.parametrize("how", ["left_anti", "right_anti"])
def test_the_absent_side_of_an_anti_merge_keeps_its_dtypes(how, partitions):
    kept = pd.DataFrame({"k": [1, 2]})
    absent = pd.DataFrame({"id": [1], "when": pd.to_datetime(["2024-01-02"]), "grade": pd.Categorical(["a"])})
    sides = [kept, dd.from_pandas(absent, partitions) if partitions else absent][:: 1 if how == "left_anti" else -1]
    got = js.merge(*sides, how=how, left_on=sides[0].columns[0], right_on=sides[1].columns[0]).compute()
    assert cells(got[["k", "id", "when", "grade"]], False) == [(2, None, None, None)]
    assert list(map(str, got[["id", "when", "grade"]].dtypes)) == ["Int64", str(absent["when"].dtype), "category"]
