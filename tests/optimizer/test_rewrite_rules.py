"""Each rule fires where it should and nowhere else, and the rows stay DuckDB's."""

import numpy as np
import pyarrow as pa
import pytest
from support.harness import check, register
from support.logical_plans import Planner

from joinshuffle.plan.nodes import Join, Scan, Shared


def _table(rows, key_type):
    rng = np.random.default_rng(rows)
    columns = {"k": (14, key_type), "x": (5, pa.int64()), "y": (30, pa.int64())}
    return pa.table(
        {n: pa.array(rng.integers(0, top, rows), t, mask=rng.random(rows) < 0.15) for n, (top, t) in columns.items()}
    )


TABLES = {"a": _table(90, pa.int64()), "b": _table(20, pa.int64()), "c": _table(9, pa.int32())}
PLANNER = Planner(TABLES)


@pytest.fixture
def agrees(session):
    register(session, TABLES)
    return lambda sql: check(session, TABLES, sql)


@pytest.mark.parametrize(
    ("rest", "kinds"),
    [
        ("a LEFT JOIN b ON a.k = b.k WHERE b.x > 1", ["INNER"]),
        ("a LEFT JOIN b ON a.k = b.k WHERE b.x > 1 OR a.x > 1", ["LEFT"]),
        ("a LEFT JOIN b ON a.k = b.k WHERE COALESCE(b.x, 2) > 1", ["LEFT"]),
        ("a FULL JOIN b ON a.k = b.k WHERE a.x > 1", ["LEFT"]),
        ("a FULL JOIN b ON a.k = b.k WHERE a.x > b.x", ["INNER"]),
        ("a LEFT JOIN b ON a.k = b.k JOIN c ON b.x = c.x", ["INNER", "INNER"]),
        ("a LEFT JOIN b ON a.k = b.k LEFT JOIN c ON b.x = c.x", ["LEFT", "LEFT"]),
        ("a LEFT JOIN b ON a.k = b.k LEFT JOIN c ON b.x = c.x WHERE c.y > 3", ["INNER", "INNER"]),
        ("a LEFT JOIN b ON a.k = b.k WHERE NOT EXISTS (SELECT 1 FROM c WHERE c.x = b.x)", ["LEFT", "LEFT_ANTI"]),
        (
            "a LEFT JOIN b ON a.k = b.k WHERE b.x NOT IN (SELECT x FROM c WHERE y > 99)",
            ["LEFT", "LEFT_NULL_AWARE_ANTI"],
        ),
        ("a LEFT JOIN b ON a.k = b.k WHERE b.k IS NULL", ["LEFT_ANTI"]),
        ("b RIGHT JOIN a ON a.k = b.k WHERE b.k IS NULL", ["LEFT_ANTI"]),
        ("a LEFT JOIN b ON a.k = b.k WHERE b.x IS NULL", ["LEFT"]),
        ("a LEFT JOIN b ON a.k IS NOT DISTINCT FROM b.k WHERE b.k IS NULL", ["LEFT"]),
        ("a JOIN (SELECT * FROM b WHERE FALSE) b ON a.k = b.k", []),
        ("a LEFT JOIN (SELECT * FROM b WHERE FALSE) b ON a.k = b.k", ["LEFT"]),
        ("a WHERE k NOT IN (SELECT k FROM b WHERE FALSE)", []),
    ],
)
def test_join_kinds(agrees, rest, kinds):
    sql = f"SELECT a.y FROM {rest}"
    assert sorted(join.kind.name for join in PLANNER.nodes(sql, Join)) == kinds
    agrees(sql)


@pytest.mark.parametrize(
    ("rest", "filters"),
    [
        ("a, b, c WHERE a.k = b.k AND b.k = c.k AND c.k < 7", ["(a.k < 7)", "(b.k < 7)", "(c.k < 7)"]),
        ("a LEFT JOIN b ON a.k = b.k WHERE a.k IN (1, 2)", ["(a.k IN (1, 2))", "(b.k IN (1, 2))"]),
        ("a LEFT JOIN b ON a.k = b.k AND b.k < 7", ["(b.k < 7)"]),
        ("(SELECT * FROM a WHERE k < 7) a FULL JOIN b ON a.k = b.k", ["(a.k < 7)"]),
        ("a WHERE k < 7 AND NOT EXISTS (SELECT 1 FROM b WHERE b.k = a.k)", ["(a.k < 7)", "(b.k < 7)"]),
        ("a WHERE k < 7 AND k NOT IN (SELECT k FROM b)", ["(a.k < 7)"]),
        ("a JOIN (SELECT k, COUNT(*) FROM b GROUP BY k) g ON a.k = g.k WHERE a.k = 3", ["(a.k = 3)", "(b.k = 3)"]),
        ("a JOIN (SELECT k FROM b ORDER BY k DESC LIMIT 4) g ON a.k = g.k WHERE a.k < 7", ["(a.k < 7)"]),
        ("a JOIN b ON a.k = b.k WHERE a.k * 2 < 7", ["((a.k * 2) < 7)"]),
        (
            "a, b WHERE (a.k = b.k AND a.x = 1 AND b.x = 2) OR (b.k = a.k AND a.x = 3 AND b.y > 4)",
            ["((a.x = 1) OR (a.x = 3))", "((b.x = 2) OR (b.y > 4))"],
        ),
        ("a, b WHERE (a.k = b.k AND a.x = 1) OR a.k = b.k", []),
        ("a LEFT JOIN b ON (a.k = b.k AND a.x = 1) OR (a.k = b.k AND a.x = 2 AND b.x = 1)", []),
        ("(SELECT k, y FROM a UNION ALL SELECT x, 1 FROM b) a WHERE k < 3", ["(a.k < 3)", "(b.x < 3)"]),
    ],
)
def test_filters_that_reach_the_scans(agrees, rest, filters):
    sql = f"SELECT a.y FROM {rest}"
    assert PLANNER.scan_filters(sql) == filters
    assert all(join["algorithm"] == "hash" for join in agrees(sql)["joins"])


def test_a_hinted_join_keeps_its_hint_and_sides():
    sql = "SELECT a.y FROM b LEFT JOIN [shuffle] a ON a.k = b.k WHERE a.x > 1 AND b.k < 9"
    assert PLANNER.tree(sql) == "(b INNER a)"
    assert [hint.strategy for hint in PLANNER.nodes(sql, Join)[0].hints] == ["shuffle"]


@pytest.mark.parametrize(
    ("sql", "uses"),
    [
        ("WITH t AS (SELECT x, SUM(y) s FROM a GROUP BY x) SELECT p.x FROM t p, t q WHERE p.s < q.s AND q.x = 1", 2),
        ("WITH t AS (SELECT x, SUM(y) s FROM a GROUP BY x) SELECT s FROM t", 0),
        ("WITH t AS (SELECT * FROM a WHERE x = 1) SELECT p.y FROM t p JOIN t q USING (k)", 0),
        ("WITH t AS (SELECT a.y FROM a JOIN b USING (x)) SELECT COUNT(*) FROM t p JOIN t q USING (y)", 0),
        (
            "WITH t AS (SELECT DISTINCT x FROM a), u AS (SELECT MAX(x) m FROM t) "
            "SELECT m FROM u UNION ALL SELECT m FROM u",
            2,
        ),
    ],
)
def test_a_cte_is_shared_where_that_pays(agrees, sql, uses):
    shared = PLANNER.nodes(sql, Shared)
    assert len(shared) == uses
    assert all(use.child.columns == use.outputs for use in shared)
    agrees(sql)


@pytest.mark.parametrize(
    ("items", "scans"),
    [
        ("(SELECT COUNT(*) FROM a WHERE x > 1), (SELECT AVG(y) FROM a z WHERE z.x > 1), (SELECT MAX(y) FROM a)", 2),
        ("(SELECT COUNT(y) FROM a WHERE x > 99), (SELECT SUM(y + 1) FROM a WHERE x > 99)", 1),
        ("(SELECT SUM(y) FROM a), (SELECT SUM(y) FROM a), (SELECT SUM(y) FROM b)", 2),
        ("(SELECT SUM(y) FROM a WHERE x > 1), (SELECT SUM(y) FROM a WHERE k > 1)", 2),
        ("(SELECT SUM(y) FROM a), (SELECT SUM(y) FROM a HAVING SUM(y) < 0)", 2),
        ("y FROM b WHERE y > (SELECT AVG(y) FROM a) AND y < (SELECT MAX(y) FROM a)", 2),
    ],
)
def test_totals_of_the_same_rows_share_a_scan(agrees, items, scans):
    assert len(PLANNER.nodes(f"SELECT {items}", Scan)) == scans
    agrees(f"SELECT {items}")


@pytest.mark.parametrize(
    ("tests", "filters"),
    [
        ("p.k = 1 AND q.k IN (2, 3)", ["((a.k = 1) OR (a.k IN (2, 3)))"] * 2),
        ("p.k = 1 AND q.k IS NULL", ["((a.k = 1) OR (a.k IS NULL))"] * 2),
        ("p.k = 1 AND q.n > 2", []),
    ],
)
def test_a_shared_cte_makes_only_rows_that_some_reader_wants(agrees, tests, filters):
    sql = f"WITH s AS MATERIALIZED (SELECT k, COUNT(*) AS n FROM a GROUP BY k) SELECT * FROM s p, s q WHERE {tests}"
    assert PLANNER.scan_filters(sql) == filters
    agrees(sql)


@pytest.mark.parametrize("how", ["MATERIALIZED", "NOT MATERIALIZED"])
def test_a_test_of_a_column_that_can_fail_stays_above_a_join(session, how):
    register(session, {"a": pa.table({"k": [1, 2, 3], "t": ["1", "2", "bad"]}), "b": pa.table({"k": [1, 2]})})
    cast = "SELECT k, CAST(t AS INT) AS x FROM a JOIN b USING (k)"
    sql = f"WITH s AS {how} ({cast}) SELECT p.k, q.k FROM s p, s q WHERE p.x = 1 AND q.x = 2"
    session.set("planner.enable_runtime_filter", False)
    assert [column.to_pylist() for column in session.sql(sql).to_arrow()] == [[1], [2]]
