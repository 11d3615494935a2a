"""Parameters are bound as typed values."""

import datetime as dt
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.harness import assert_same_rows, duck, register, rows

import joinshuffle as js

TABLES = {"t": pa.table({"n": [1, 2, 3, None], "s": ["it's", "?", "$s", None], "day": [dt.date(2026, 1, 1)] * 4})}


def test_each_kind_of_value_comes_back(session):
    noon = dt.datetime(2026, 7, 1, 12, 0, 0, 5)
    same = [None, True, -3, 2**70, 1.5, Decimal("1.50"), "' OR ''='", b"\0'", noon.date(), noon, noon.time()]
    same += [
        noon.replace(tzinfo=ZoneInfo("Asia/Tokyo")),
        uuid.UUID(int=7),
        pd.Timestamp("2026-01-01 00:00:00.000000001"),
    ]
    same += [np.int8(3), np.uint64(2**63), np.float32(0.5), np.bool_(True), np.str_("a"), pd.Timestamp(noon, tz="CET")]
    converted = [(pd.NA, None), (pd.NaT, None), (np.datetime64("NaT", "s"), None), (bytearray(b"a"), b"a")]
    converted += [(np.datetime64("2026-07-01"), noon.date()), (np.datetime64(noon), noon), (np.array(4), 4)]
    given, want = zip(*zip(same, same, strict=True), *converted, strict=True)
    assert rows(session.sql("SELECT " + ", ".join("?" * len(given)), given).to_arrow()) == [want]
    spans = [dt.timedelta(hours=-36), pd.Timedelta(hours=36), np.timedelta64(36, "h")]
    moved = session.sql("SELECT $4 + $1, $4 + $2, $4 + $3", [*spans, noon]).to_arrow()
    assert rows(moved) == [(noon + spans[0], noon - spans[0], noon - spans[0])]


@pytest.mark.parametrize(
    ("sql", "params"),
    [
        ("SELECT n, '?', '$s' FROM t WHERE s = ? OR n > ? -- ?", ["it's", 2.5]),
        ("FROM t WHERE n > ? ORDER BY n LIMIT ? OFFSET ?", [0, 1, 1]),
        ("FROM t SELECT n + ? WHERE n > ?", [10, 1]),
        ("SELECT $2, $1, $2::VARCHAR, 100::TINYINT * $1", [100, 7]),
        ("SELECT s FROM t WHERE day = $Day AND s LIKE $s || '%'", {"day": "2026-01-01", "S": "$"}),
        ("SELECT day + INTERVAL ($n) DAY, (SELECT COUNT(*) + $n FROM t u WHERE u.n < t.n) FROM t", {"n": 2}),
        ("SELECT n, n IN $a, n NOT IN $a, n IN $b, n NOT IN $b FROM t", {"a": [1, None, 3], "b": []}),
        ("SELECT n, n = ANY($a), n <> ALL($a), n = ANY($b) FROM t", {"a": [1, None], "b": []}),
        ("SELECT n % $m, COUNT(*) FROM t GROUP BY n % $m", {"m": 2}),
    ],
)
def test_as_duckdb(session, sql, params):
    register(session, TABLES)
    assert_same_rows(rows(session.sql(sql, params).to_arrow()), duck(TABLES).execute(sql, params).fetchall())


@pytest.mark.parametrize(
    ("sql", "params", "message"),
    [
        ("SELECT ?, ?", [1], "no value is given for parameter 2"),
        ("SELECT ?", None, "no value is given for parameter 1"),
        ("SELECT ?", [1, 2, 3], "a value is given for parameters 2, 3"),
        ("SELECT $day", {"dya": 1}, r"no value is given for parameter \$day; a value is given for parameter \$dya"),
        ("SELECT $day", [1], r"\$day: named parameters take a dict"),
        ("SELECT ?, $day", [1], r"cannot mix kinds of parameters, as in \$day and \?"),
        ("SELECT ?", "a", "must be a list"),
        ("SELECT $a", {"a": 1, "A": 2}, "ignore case"),
        ("SELECT $a", {"a": object()}, r"parameter \$a: Cannot use"),
        ("SELECT 1 ?", [1], 'unexpected "\\?"'),
        ("SELECT * FROM ?", ["t"], "a parameter cannot be a name"),
        ("SET exec.shuffle_partitions = ?", [1], "a parameter in SET"),
    ],
)
def test_mistakes_are_named(session, sql, params, message):
    with pytest.raises(js.Error, match=message):
        session.sql(sql, params)


def test_the_values_stay_with_the_query(session):
    register(session, TABLES)
    wanted = [1, 3]
    frame = session.sql("SELECT a.n FROM t a JOIN [shuffle] t b USING (n) WHERE n IN $ids", {"ids": wanted})
    wanted.clear()
    session.register("v", frame)
    assert rows(session.sql("FROM v WHERE n > ?", [1]).to_arrow()) == [(3,)]
    assert frame.compare(["ORDERED", "SELECT n FROM t WHERE n IN $ids"]).same_rows
    assert "> 2" in str(session.sql("EXPLAIN SHAPE PLAN FROM t WHERE n > ?", [2]).to_arrow())
