"""A Dask DataFrame's meta is a guess, and its first rows say nothing of the others."""

import datetime as dt
import uuid
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.harness import rows
from support.merge_cases import described_rows, partitions, series
from support.versions import needs

import joinshuffle as js

IDS = pd.DataFrame({"id": range(4)})
NOON = dt.datetime(2024, 1, 1, 12)
ZONED = pd.Timestamp("2024-03-31 09:30", tz="Asia/Tokyo")


def column_in_parts(*columns, meta=None):
    """Column v has one partition for each of `columns`, and column id counts the partitions."""
    parts = [pd.DataFrame({"id": at, "v": column}) for at, column in enumerate(columns)]
    return partitions(*parts, meta=None if meta is None else parts[0].iloc[:0].assign(v=series([], meta)))


def objects(*values):
    return series(values, object)


@pytest.mark.parametrize(
    ("columns", "meta", "dtype"),
    [
        ([series([1]), series([2, None], "float64")], None, "float64"),
        ([series([1]), series([0.5])], None, "float64"),
        ([series([2**60 + 1]), series([2**60 + 3, None], "Int64")], None, "Int64"),
        ([series([1], "Int8"), series([2**40, None], "Int64")], None, "Int64"),
        ([series([1], "Float32"), series([0.1], "Float64")], None, "Float64"),
        ([series([True]), objects(False, None)], None, "object"),
        ([series([1]), series([2**60 + 1])], "float64", "int64"),
        ([series([1], "uint8"), series([2], "uint8")], "float64", "uint8"),
        ([series([1]), series([0.5])], "float64", "float64"),
        ([series([True]), series([False])], object, "bool"),
        ([series([0.5, None]), series([2.0])], object, "float64"),
        ([series([2**60 + 1, None], "Int64")], object, "Int64"),
        ([series([ZONED, None])], object, series([ZONED]).dtype),
        ([series([1]), objects("a")], object, "object"),
        ([series([ZONED]), series([ZONED])], "datetime64[ns]", series([ZONED]).dtype),
        ([series(["red"], "category"), series(["tan", "blue"], "category")], None, "category"),
        ([series(["a"], "string").astype("category"), series(["b"], "string").astype("category")], None, "category"),
        ([objects({"lat": 1, "lon": 2}), objects({"lon": 2, "lat": 1, "up": 3})], None, "object"),
        ([objects([7]), objects(["007"], (1, 2))], None, "object"),
        ([objects(dt.date(2024, 1, 1), NOON)], None, "object"),
    ],
)
@pytest.mark.parametrize("broadcast", [True, False])
def test_a_merge_gives_the_values_and_the_dtype_of_the_partitions(columns, meta, dtype, broadcast):
    frame = column_in_parts(*columns, meta=meta)
    got = js.merge(frame, IDS, on="id", broadcast=broadcast).compute()
    assert described_rows([got]) == described_rows(dask.compute(*frame.to_delayed()))
    assert got["v"].dtype == dtype


@pytest.mark.parametrize("how", ["inner", "left", "right"])
def test_integers_that_dask_takes_for_floats_match_exactly(how):
    events = pd.DataFrame({"id": [2**60, 2**60 + 1, 2**60 + 2], "paid": [True, False, True], "at": "2024-01-01"})
    users = pd.DataFrame({"id": [2**60 + 1, 2**60 + 2], "name": ["a", "b"]})
    frame = dd.from_pandas(events, npartitions=2)
    frame = frame.assign(at=dd.to_datetime(frame["at"]))
    got, expected = js.merge(frame, users, how=how, validate="1:1").compute(), frame.compute().merge(users, how=how)
    assert described_rows([got]) == described_rows([expected])
    assert (got["id"].dtype, got["paid"].dtype) == ("int64", "boolean" if how == "right" else "bool")


@pytest.mark.parametrize("how", ["inner", "outer"])
def test_integers_meet_real_floats_as_floats(how):
    floats = pd.DataFrame({"id": [2.0**60, 3.0, None], "v": [1, 2, 3]})
    users = pd.DataFrame({"id": [2**60 + 1, 7], "name": ["a", "b"]})
    got = js.merge(partitions(floats), users, how=how).compute()
    assert described_rows([got[["v", "name"]]]) == described_rows([floats.merge(users, how=how)[["v", "name"]]])


@pytest.mark.parametrize("labels", [[False, True], [np.nan, 1.5], ["a", np.nan]])
def test_the_labels_that_a_pivot_makes_find_their_columns(session, labels):
    frame = partitions(pd.DataFrame([[1, 2]], columns=labels))
    session.register("t", frame)
    assert [session.sql(f'SELECT "{label}" FROM t').to_pandas().iloc[0, 0] for label in labels] == [1, 2]
    assert js.merge(frame, IDS[:1], how="cross").compute().to_numpy().tolist() == [[1, 2, 0]]


def test_missing_labels_may_repeat():
    frame = pd.DataFrame([[1, 2, 3]], columns=["id", np.nan, np.nan])
    assert js.merge(frame, IDS, on="id").compute().to_numpy().tolist() == [[1, 2, 3]]


def test_a_merge_computes_nothing_until_asked(tmp_path):
    def load(number):
        (tmp_path / str(number)).touch()
        return pd.DataFrame({"id": [number], "v": objects([number])})

    with dask.config.set({"dataframe.convert-string": False}):
        merged = js.merge(dd.from_map(load, [0, 1], meta={"id": "int64", "v": object}), IDS)
    assert not list(tmp_path.iterdir())
    assert sorted(merged.compute()["v"]) == [[0], [1]]


def test_unknown_categories_keep_their_order_where_no_row_has_one(tmp_path):
    grades = pd.Categorical(["mid", "lo", "hi"], ["lo", "mid", "hi"], ordered=True)
    pd.DataFrame({"id": [0, 1, 2], "grade": grades}).to_parquet(tmp_path / "a.parquet")
    left = dd.from_pandas(pd.DataFrame({"id": [8, 9, 0, 1]}), 2)
    got = js.merge(left, dd.read_parquet(tmp_path), how="left", broadcast=True).compute()
    assert got["grade"].dtype == grades.dtype and got["grade"].max() == "mid"


def test_columns_are_found_by_label_in_each_partition():
    frame = partitions(pd.DataFrame({"id": [0], "v": [10]}), pd.DataFrame({"v": [11], "id": [1]}))
    assert sorted(js.merge(frame, IDS).compute().itertuples(index=False, name=None)) == [(0, 10), (1, 11)]
    with pytest.raises(js.Error, match="has no column 'v'"):
        js.merge(partitions(pd.DataFrame({"id": [0], "v": [10]}), IDS), IDS).compute()


def test_rows_do_not_share_a_list():
    got = js.merge(pd.DataFrame({"id": [0, 1], "v": [[], []]}), IDS).compute()
    got["v"].iloc[0].append(1)
    assert sorted(got["v"]) == [[], [1]]


@pytest.mark.parametrize("other", [lambda frame: frame.compute(), lambda frame: frame])
def test_zoned_keys_match_although_the_meta_says_naive(other):
    frame = column_in_parts(series([ZONED]), meta="datetime64[ns]")
    assert list(js.merge(frame, other(frame), on="v").compute()["v"]) == [ZONED]


@pytest.mark.parametrize("wrap", [lambda frame: frame, partitions])
@pytest.mark.parametrize(
    ("ours", "meta", "theirs", "cause"),
    [
        (objects("1"), None, series([1]), "text never equal numbers|numbers never equal text"),
        (series([ZONED]), "datetime64[ns]", series([NOON]), "zone never equal times"),
        (objects([1]), None, objects(1), "unhashable"),
        (objects(object()), None, objects(1), "object objects"),
    ],
)
def test_keys_that_could_never_match_are_refused_when_they_show(ours, meta, theirs, cause, wrap):
    with pytest.raises(js.Error, match=cause):
        js.merge(column_in_parts(ours, meta=meta), wrap(pd.DataFrame({"v": theirs})), on="v").compute()


def test_validate_shows_repeated_objects():
    right = pd.DataFrame({"k": objects((1, "a"), (1.0, "a"), "b", None, np.nan), "n": 1})
    with pytest.raises(js.Error, match=r"repeats \(1(\.0)?, 'a'\) \(2 rows\), NULL \(2 rows\)\.$"):
        js.merge(right[:1], partitions(right), on="k", validate="m:1")


@pytest.mark.parametrize(
    ("columns", "meta", "want"),
    [
        ([series([1]), series([2, None], "float64")], None, pa.array([1, 2, None])),
        ([series([1]), series([0.5])], None, pa.array([1, 0.5])),
        ([series([True]), objects(False, None)], None, pa.array([True, False, None])),
        ([series([ZONED]).dt.as_unit("us")], "datetime64[ns]", pa.array([ZONED])),
        ([series([np.nan]), objects("x")], None, pa.array([None, "x"])),
        ([objects(*[None] * 1500), objects(NOON.date())], None, pa.array([None] * 1500 + [NOON.date()])),
        ([objects(NOON.date()), objects(NOON)], None, pa.array([dt.datetime(2024, 1, 1), NOON])),
        ([objects(Decimal("1.5")), objects(Decimal("10.25"))], None, pa.array([Decimal("1.50"), Decimal("10.25")])),
        ([series(["red"], "category"), series(["tan"], "category")], None, pa.array(["red", "tan"])),
        ([series([ZONED], "category")], None, pa.array([ZONED])),
        (
            [objects({"lat": 1, "lon": 2}), objects({"lon": 4, "lat": 3, "up": "x"})],
            None,
            pa.array([{"lat": 1, "lon": 2, "up": None}, {"lat": 3, "lon": 4, "up": "x"}]),
        ),
    ],
)
def test_a_table_takes_its_types_from_all_partitions(session, columns, meta, want):
    session.register("t", column_in_parts(*columns, meta=meta))
    frame = session.sql("SELECT v FROM t")
    assert frame.to_arrow()["v"].to_pylist() == want.to_pylist()
    assert pa.types.is_integer(frame.schema.types[0]) == pa.types.is_integer(want.type)
    assert list(frame.to_pandas()["v"].dropna().map(str)) == [str(v) for v in want.drop_null().to_pylist()]


@pytest.mark.parametrize(
    "columns", [[objects([7]), objects(["007"])], [series([NOON]), series([ZONED])], [series([1]), objects("1")]]
)
def test_a_table_with_no_one_type_is_refused(session, columns):
    with pytest.raises(js.Error, match=r"column v of the Dask DataFrame is .* in one partition"):
        session.register("t", column_in_parts(*columns))


def test_a_frame_that_changes_after_it_is_registered_is_not_misread(session, tmp_path):
    pq.write_table(pa.table({"v": [1]}), tmp_path / "a.parquet")
    session.register("t", dd.from_map(pd.read_parquet, [tmp_path / "a.parquet"], enforce_metadata=False))
    for value in (0.5, "007"):
        pq.write_table(pa.table({"v": [value]}), tmp_path / "a.parquet")
        with pytest.raises(js.Error, match="column v of a partition of the Dask DataFrame does not fit int64"):
            session.table("t").to_arrow()


@pytest.mark.parametrize(
    "values",
    [
        pa.array([NOON.date(), None]),
        pa.array([NOON.time(), None]),
        pa.array([Decimal("1.50"), None]),
        pa.array([b"\xff", None]),
        pa.array([[1, None], None]),
        pa.array([{"a": 1}, None]),
        pa.array([uuid.UUID(int=5).bytes, None], pa.uuid()),
        pa.array([ZONED, None]),
        pytest.param(pa.array([ZONED, None]).dictionary_encode(), marks=needs(pa, 27, "for Dask to write the zone")),
        pa.array(["a", None]).dictionary_encode(),
        pa.array([7, None]).dictionary_encode(),
        pa.array([None, None]),
    ],
    ids=lambda values: str(values.type),
)
def test_dask_can_write_and_compute_what_to_dask_gives(session, tmp_path, values):
    session.register("t", pa.table({"v": values}), partitions=2)
    frame = session.table("t").to_dask()
    assert list(frame.compute()["v"].isna()) == values.is_null().to_pylist()
    frame.to_parquet(tmp_path, write_index=False)
    assert rows(pq.read_table(tmp_path)) == rows(pa.table({"v": values}))
