"""Joins on an OR, or through a subquery, are planned without comparing every pair, and obey their hints."""

import numpy as np
import pyarrow as pa
import pytest
from support.harness import check, register

EITHER = "l.a = r.a OR l.b = r.b"
LINKED = "EXISTS (SELECT 1 FROM m WHERE m.a = l.a AND m.b = r.b)"


@pytest.fixture
def tables(session):
    n = np.arange(600)
    hot = np.where(n % 2, 0, n)
    made = {
        "l": pa.table({"a": n, "b": n * 3 % 50, "id": n, "hot": hot, "s": [str(x) if x % 5 else "x" for x in n]}),
        "r": pa.table({"a": n * 2 + 30, "b": n * 7, "id": n, "hot": hot}),
        "m": pa.table({"a": n % 200, "b": n % 200 * 14}),
    }
    register(session, made, partitions=2)
    return made


@pytest.mark.parametrize(
    ("sql", "joins"),
    [
        (f"FROM l, r WHERE {EITHER}", 2),
        (f"FROM l FULL JOIN r ON {EITHER}", 6),
        (f"FROM l WHERE NOT EXISTS (SELECT 1 FROM r WHERE {EITHER})", 2),
        ("FROM l JOIN r ON l.a IN (r.a, r.b, r.id)", 3),
        ("FROM l JOIN r ON CAST(l.a AS VARCHAR) = CAST(r.a AS VARCHAR) OR l.b = r.b", 2),
        ("FROM l JOIN r ON l.a = r.a OR (r.a IS NULL AND l.a IS NULL)", 1),
        (f"FROM l JOIN r ON l.id = r.id AND ({EITHER})", 1),
        (f"FROM l JOIN r ON l.hot = r.hot AND ({EITHER})", 2),
        (f"FROM l, r WHERE l.a > 3 AND l.b NOT IN (SELECT a + 40 FROM m) AND {LINKED}", 3),
    ],
)
def test_every_join_has_a_key(session, tables, sql, joins):
    assert [join["algorithm"] for join in check(session, tables, f"SELECT l.a {sql}")["joins"]] == ["hash"] * joins


def test_an_outer_join_through_a_subquery_has_keys(session, tables):
    plain = "SELECT l.a, r.b FROM l LEFT JOIN r ON l.a < 200 AND r.b = l.a * 14"
    profile = check(session, tables, f"SELECT l.a, r.b FROM l LEFT JOIN r ON {LINKED}", plain)
    assert {join["algorithm"] for join in profile["joins"]} == {"hash"}


@pytest.mark.parametrize(
    "on", ["l.s <> 'x' AND CAST(l.s AS INT) = r.a OR l.b = r.b", "l.s = 'x' OR l.a = r.a AND CAST(l.s AS INT) > r.id"]
)
@pytest.mark.parametrize("kind", ["LEFT", "SEMI"])
def test_a_cast_stays_behind_its_guard(session, tables, kind, on):
    sql = f"SELECT COUNT(*) FROM l {kind} JOIN r ON {on}"
    check(session, tables, sql, sql.replace("CAST", "TRY_CAST"))


def test_a_side_that_does_more_than_read_runs_once(session, tables):
    sql = f"SELECT l.a, r.b FROM (SELECT b, MAX(a) AS a FROM l GROUP BY b) l LEFT JOIN r ON {EITHER}"
    check(session, tables, sql)
    assert str(session.sql(sql).explain()).count("PhysicalOlapScan[l]") == 1


@pytest.mark.parametrize(
    ("hint", "join", "used", "unused", "methods"),
    [
        ("", "FULL JOIN [gather]", ["[gather]_1"], [], {("gather", "hash")}),
        ("/*+ broadcast(l) */", "RIGHT JOIN", ["BROADCAST(l)"], [], {("broadcast", "hash")}),
        ("", "LEFT LOOP JOIN", ["LOOP(r)"], [], {("broadcast", "nested_loop")}),
        ("/*+ broadcast(r) */", "JOIN [shuffle]", ["BROADCAST(r)"], ["[shuffle]_1"], {("broadcast", "hash")}),
    ],
)
def test_a_hint_is_logged_once_and_holds_for_every_branch(session, tables, hint, join, used, unused, methods):
    sql = f"SELECT {hint} l.a, r.b FROM l {join} r ON {EITHER}"
    log = session.sql(sql).explain().hint_log
    assert (log.used, log.unused) == (used, unused)
    profile = check(session, tables, sql, sql.replace(join, join.split(" [")[0].replace(" LOOP", "")))
    assert {(made["strategy"], made["algorithm"]) for made in profile["joins"]} == methods
