"""Ordered categoricals sort and compare in the order of their categories, as in pandas."""

import operator

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import joinshuffle as js

GRADES = pd.CategoricalDtype(["lo", "mid", "unused", "hi"], ordered=True)
OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@pytest.fixture
def marks(session):
    random = np.random.default_rng(1)
    a, b = (pd.Categorical(random.choice(["lo", "mid", "hi", None], 40), dtype=GRADES) for _ in range(2))
    frame = pd.DataFrame({"id": range(40), "k": random.integers(0, 12, 40), "a": a, "b": b})
    session.register("t", frame, partitions=3)
    return frame


def ids(session, query):
    return session.sql(query).to_pandas()["id"].tolist()


def assert_same(got, expected):
    pd.testing.assert_series_equal(got, expected.reset_index(drop=True), check_names=False)


@pytest.mark.parametrize("source", ["pandas", "dask", "arrow", "parquet", "written", "persisted", "view"])
def test_every_source_keeps_the_order(session, marks, source, tmp_path):
    marks.to_parquet(tmp_path / "t.parquet", row_group_size=3)
    session.table("t").to_parquet(tmp_path / "written")
    sources = {
        "pandas": lambda: marks,
        "dask": lambda: dd.from_pandas(marks, npartitions=3),
        "arrow": lambda: pa.table(marks),
        "parquet": lambda: tmp_path / "t.parquet",
        "written": lambda: tmp_path / "written",
        "persisted": lambda: session.table("t").persist(),
        "view": lambda: session.sql("SELECT * FROM t WHERE k < 5 UNION ALL SELECT * FROM t WHERE k >= 5"),
    }
    session.register("u", sources[source]())
    assert_same(session.table("u").sort("a").to_pandas()["a"], marks["a"].sort_values())
    got = session.sql("SELECT MIN(a) AS low, MAX(a) AS high FROM u GROUP BY k ORDER BY k").to_pandas()
    assert_same(got["low"], marks.groupby("k")["a"].min())
    assert_same(got["high"], marks.groupby("k")["a"].max())


@pytest.mark.parametrize("union", ["UNION", "UNION ALL"])
def test_a_recursion_keeps_the_order(session, marks, union):
    rising = "SELECT t.b FROM r JOIN t ON r.a < t.b AND t.id < 9"
    got = session.sql(
        f"WITH RECURSIVE r AS (SELECT a FROM t WHERE a = 'lo' {union} {rising}) SELECT MAX(a) AS a FROM r"
    )
    assert_same(got.to_pandas()["a"], pd.Series(["hi"], dtype=GRADES))


def test_comparisons(session, marks):
    a, b = marks["a"], marks["b"]
    cases = {"a BETWEEN 'mid' AND 'hi'": a >= "mid", "a > NULL": marks["id"] < 0}
    for word, compare in OPERATORS.items():
        cases |= {f"a {word} b": compare(a, b), f"'unused' {word} a": compare("unused", a)}
    cases |= {
        "COALESCE(a, 'hi') > 'mid'": a.fillna("hi") > "mid",
        "a < (SELECT MAX(b) FROM t)": a < b.max(),
        "a > ANY (SELECT b FROM t)": a > b.min(),
        "a >= ALL (SELECT b FROM t WHERE b IS NOT NULL)": a >= b.max(),
        "EXISTS (SELECT * FROM t u WHERE u.k = t.k AND u.b > t.a)": b.groupby(marks["k"]).transform("max") > a,
        "a = (SELECT b FROM t u WHERE u.k = t.k ORDER BY b DESC LIMIT 1)": b.groupby(marks["k"]).transform("max") == a,
        "CAST(a AS VARCHAR) < 'i'": a == "hi",
        "a = 'other'": marks["id"] < 0,
    }
    tests = ", ".join(f"COALESCE({test}, FALSE)" for test in cases)
    got = session.sql(f"SELECT {tests} FROM t ORDER BY id").to_pandas()
    for position, (test, expected) in enumerate(cases.items()):
        assert got.iloc[:, position].tolist() == expected.tolist(), test


def test_extremes_groups_and_joins(session, marks):
    got = session.sql("SELECT GREATEST(a, b) AS high, LEAST(a, 'mid') AS low FROM t ORDER BY id").to_pandas()
    a, b = marks["a"], marks["b"]
    assert_same(got["high"], a.where((a > b) | b.isna(), b))
    assert_same(got["low"], a.where(a < "mid", "mid"))
    for query in (
        "SELECT a FROM t GROUP BY a ORDER BY a",
        "SELECT DISTINCT a FROM t FULL JOIN (SELECT b AS a FROM t) USING (a) ORDER BY 1",
        "SELECT DISTINCT m AS a FROM (SELECT MAX(a) AS m FROM t GROUP BY id) ORDER BY a",
    ):
        assert_same(session.sql(query).to_pandas()["a"], a.drop_duplicates().sort_values())
    session.register("names", pd.DataFrame({"name": ["hi", "lo", "other"]}))
    joined = ids(session, "SELECT id FROM t JOIN names ON a = name WHERE a > 'lo' ORDER BY id")
    assert joined == marks["id"][a == "hi"].tolist()
    latest = session.sql("SELECT u.a FROM t ASOF JOIN (SELECT * FROM t WHERE a = 'mid') u USING (a)").to_pandas()
    assert len(latest) == (a >= "mid").sum()


def test_bins_and_numbers(session, marks):
    frame = marks.assign(bin=pd.cut(marks["id"], [0, 5, 10, 30]), n=pd.Categorical(marks["k"] % 3, [2, 0, 1], True))
    session.register("u", frame)
    got = session.sql("SELECT bin, COUNT(*) AS n FROM u WHERE bin IS NOT NULL GROUP BY bin ORDER BY bin").to_pandas()
    expected = frame.groupby("bin", observed=True).size()
    assert (got["bin"].tolist(), got["n"].tolist()) == (expected.index.tolist(), expected.tolist())
    assert session.sql("SELECT MAX(bin), MAX(n) FROM u").to_pandas().iloc[0].tolist() == [frame["bin"].max(), 1]
    assert ids(session, "SELECT * FROM u WHERE n < 0 ORDER BY id") == frame["id"][frame["n"] < 0].tolist()


def test_other_categoricals_go_by_value(session, marks):
    rating = pd.Categorical(marks["k"], ordered=True)
    session.register("u", marks.assign(a=marks["a"].cat.as_unordered(), rating=rating))
    assert session.sql("SELECT MAX(a) FROM u").to_pandas().iloc[0, 0] == "mid"
    assert ids(session, "SELECT * FROM u WHERE rating > 2.5 ORDER BY id") == marks["id"][marks["k"] > 2.5].tolist()


def test_an_order_that_cannot_be_followed_is_refused(session, marks, tmp_path):
    other = marks.assign(a=marks["a"].cat.reorder_categories(["hi", "lo", "mid", "unused"]))
    session.register("other", other)
    (tmp_path / "files").mkdir()
    marks.to_parquet(tmp_path / "files" / "1.parquet")
    other.to_parquet(tmp_path / "files" / "2.parquet")
    pq.write_table(pa.table(marks), tmp_path / "plain.parquet", use_dictionary=False)
    (tmp_path / "mixed").mkdir()
    marks.to_parquet(tmp_path / "mixed" / "1.parquet")
    marks.astype({"a": object}).to_parquet(tmp_path / "mixed" / "2.parquet")
    session.register("mixed", tmp_path / "mixed")
    assert len(session.sql("SELECT a FROM mixed WHERE a = 'hi'").to_pandas()) == 2 * (marks["a"] == "hi").sum()
    session.register("files", tmp_path / "files")
    session.register("plain", tmp_path / "plain.parquet")
    session.register("chunks", pa.concat_tables([pa.table(marks), pa.table(other)]))
    for query in (
        "SELECT * FROM t WHERE a < 'top'",
        "SELECT * FROM t WHERE a < lower(b)",
        "SELECT * FROM t JOIN other o ON t.a < o.a",
        "SELECT * FROM t UNION ALL SELECT * FROM other ORDER BY a",
        "SELECT * FROM t ORDER BY COALESCE(a, 'none')",
        *(f"SELECT MAX(a) FROM {table}" for table in ("files", "mixed", "plain", "chunks")),
    ):
        with pytest.raises(js.Error, match=r"ordered categorical.*CAST\(... AS VARCHAR\)"):
            session.sql(query)
    got = session.sql("SELECT a FROM files WHERE a IS NOT NULL ORDER BY CAST(a AS VARCHAR)").to_pandas()["a"]
    assert got.tolist() == sorted(marks["a"].dropna().tolist() * 2)
    assert not got.cat.ordered
