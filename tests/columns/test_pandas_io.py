import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.source_samples import collected, every_type

import joinshuffle as js
from joinshuffle.columns.pandas_io import from_pandas, to_pandas
from joinshuffle.sources import open_table

pytestmark = pytest.mark.filterwarnings("error")


def test_nan_is_null_unless_arrow_holds_it():
    frame = pd.DataFrame({"numpy": [np.nan], "arrow": pd.arrays.ArrowExtensionArray(pa.array([np.nan]))})
    assert [column.null_count for column in from_pandas(frame).columns] == [1, 0]


def test_named_index_levels_become_columns_and_labels_text():
    frame = pd.DataFrame({0: [1, 2], "k": [3, 4]}, pd.MultiIndex.from_arrays([["a", "b"], [5, 6]], names=["i", None]))
    assert from_pandas(frame).to_pydict() == {"i": ["a", "b"], "0": [1, 2], "k": [3, 4]}
    assert from_pandas(frame.set_index("k", drop=False)).column_names == ["0", "k"]


def test_later_changes_do_not_reach_the_table():
    frame = pd.DataFrame(
        {"n": [1, 2], "m": pd.array([1, 2]), "c": pd.Categorical([1, 2]), "t": np.array([1, 2], "M8[s]")}
    )
    table = from_pandas(frame)
    before = table.to_pydict()
    for position in range(4):
        frame.iloc[0, position] = frame.iloc[1, position]
    assert table.to_pydict() == before


@pytest.mark.parametrize("values", [[1, "a"], [object()], [2**70], [1j]])
def test_an_unconvertible_column_is_named(values):
    with pytest.raises(js.Error, match="odd"):
        from_pandas(pd.DataFrame({"odd": values}))


def test_a_frame_comes_back():
    frame = pd.DataFrame(
        {
            "int": pd.array([2**60 + 1, None]),
            "unsigned": pd.array([2**64 - 1, None], "UInt64"),
            "plain": [1, 2],
            "flag": pd.array([True, None]),
            "text": ["a", None],
            "category": pd.Categorical(["a", "b"], ordered=True),
            "zoned": pd.date_range("2020", periods=2, tz="Asia/Tokyo"),
            "period": pd.period_range("2020", periods=2, freq="M"),
            "interval": pd.interval_range(0, 2),
        }
    )
    result = to_pandas(collected(open_table(frame, partitions=2)))
    pd.testing.assert_frame_equal(result, frame)
    result.loc[0, "plain"] = 5


def test_sums_become_integers_and_names_may_repeat():
    sums = [pa.array(values, pa.decimal128(38, 0)) for values in ([1, -2], [2**62 + 1, None], [2**64, 1])]
    frame = to_pandas(pa.table(sums, names=["s"] * 3))
    assert list(frame.columns) == ["s"] * 3
    assert list(map(str, frame.dtypes)) == ["int64", "Int64", "object"]
    assert list(frame.iloc[0]) == [1, 2**62 + 1, Decimal(2**64)]


def test_integers_in_lists_stay_exact():
    assert list(to_pandas(pa.table({"x": [[2**60 + 1, None]]})).x[0]) == [2**60 + 1, None]


def test_chunks_with_more_categories_than_their_codes_count():
    kind = pa.dictionary(pa.int8(), pa.string())
    chunks = [pa.array([str(start + n) for n in range(100)], kind) for start in (0, 100)]
    assert list(to_pandas(pa.table({"x": pa.chunked_array(chunks)})).x) == [str(n) for n in range(200)]


@every_type
def test_any_type_reaches_pandas(array):
    table = collected(open_table(pa.table({"x": array}), partitions=2))
    assert to_pandas(table).shape == (6, 1)
    assert to_pandas(table.slice(0, 0)).shape == (0, 1)


NOON = dt.datetime(2024, 1, 1, 12)


@pytest.mark.parametrize(
    ("values", "want"),
    [
        ([NOON.date(), NOON, np.nan], [dt.datetime(2024, 1, 1), NOON, None]),
        ([NOON, pd.Timestamp(1)], [NOON, pd.Timestamp(1)]),
        ([pd.Timedelta(1), None], [pd.Timedelta(1), None]),
        ([1, np.float32(0.5), pd.NA], [1, 0.5, None]),
        ([np.int8(1), 300], [1, 300]),
        ([1, Decimal("0.25")], [1, Decimal("0.25")]),
        ([{"a": 1}, {"b": [], "a": 0.5}], [{"a": 1, "b": None}, {"a": 0.5, "b": []}]),
        ([np.array([1]), np.array([0.5]), (2,)], [[1], [0.5], [2]]),
    ],
)
def test_mixed_objects_take_a_type_that_holds_them_all(values, want):
    assert from_pandas(pd.DataFrame({"x": pd.Series(values, dtype=object)}))["x"].to_pylist() == want


@pytest.mark.parametrize(
    "values",
    [
        [NOON.date(), 5],
        [NOON, 5],
        [NOON, NOON.replace(tzinfo=dt.UTC)],
        [NOON.replace(tzinfo=dt.UTC), NOON.date()],
        [dt.time(1, tzinfo=dt.UTC)],
        [dt.timedelta(1), 5],
        [1.5, True],
        [0.5, 2**60 + 1],
        ["a", b"a"],
        [[NOON.date()], [5]],
        [[NOON.date()], [NOON]],
        [[1], "12"],
        [{"a": NOON.date()}, {"a": 5}],
        [{1: 2}],
    ],
    ids=repr,
)
@pytest.mark.parametrize("wrap", [lambda objects: objects, lambda objects: objects[::-1]])
def test_mixed_objects_are_never_coerced(values, wrap):
    with pytest.raises(js.Error, match="odd"):
        from_pandas(pd.DataFrame({"odd": pd.Series(wrap(values), dtype=object)}))


@pytest.mark.parametrize(
    "categories",
    [
        pd.date_range("2024-03-31", periods=2, tz="Asia/Tokyo"),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.interval_range(0, 2),
        pd.to_timedelta([1, 2], "s"),
    ],
)
def test_categories_keep_their_meaning(categories):
    frame = pd.DataFrame({"x": pd.Categorical.from_codes([1, -1, 0], categories)})
    got = to_pandas(collected(open_table(frame, partitions=2)))
    pd.testing.assert_frame_equal(got, frame, check_categorical=False)
    assert got["x"].cat.categories.dtype == categories.dtype
