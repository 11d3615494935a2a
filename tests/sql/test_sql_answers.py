"""The corners of subqueries, set operations and aggregates, on tables small enough to reason about."""

import math

import pyarrow as pa
import pytest
from support.harness import check, register, rows

import joinshuffle as js

TABLES = {
    "l": pa.table({"k": [1, 2, 2, 3, None, 5], "a": [1, None, 4, 3, 3, 0]}),
    "r": pa.table({"k": [1, 2, 2, 4, None, 5], "b": [1, 2, 7, None, 4, None]}),
    "m": pa.table({"c": [1, 3, 4], "s": ["xax", " b ", None]}),
}


def lines(text):
    return text.strip().splitlines()


CORRELATED = """
SELECT k, (SELECT COALESCE(SUM(b), -1) + a FROM r WHERE r.k = l.k) FROM l
SELECT k, (SELECT SUM(a + b) FROM r) FROM l
SELECT k, (SELECT COUNT(DISTINCT b) + COUNT(*) + COUNT(DISTINCT r.k) FROM r WHERE r.k = l.k) FROM l
SELECT k, (SELECT VAR_POP(b) FROM r WHERE r.k <=> l.k AND a > 0) FROM l
SELECT k, (SELECT COUNT(*) FROM r WHERE a > 1) FROM l
SELECT k, (SELECT 1 FROM r WHERE r.k = l.k AND b < 5), (SELECT a + 1 WHERE k > 1) FROM l
SELECT k, (SELECT a FROM m WHERE c = k) FROM l
SELECT k, (SELECT b FROM r WHERE r.k = l.k ORDER BY b DESC LIMIT 1) FROM l
SELECT k, (SELECT COUNT(*) FROM r WHERE r.k = l.k GROUP BY r.k) FROM l
SELECT k FROM l WHERE k <> 2 AND (SELECT b FROM r WHERE r.k = l.k) > 0
SELECT c FROM m WHERE (SELECT b FROM r WHERE k = c) > 0
SELECT k FROM l WHERE 0 = (SELECT COUNT(*) FROM r WHERE r.k = l.k)
SELECT k FROM l WHERE 0 IN (SELECT COUNT(b) FROM r WHERE r.k = l.k)
SELECT k, EXISTS (SELECT MAX(b) FROM r WHERE r.k = l.k HAVING MAX(b) > 1) FROM l
SELECT k, EXISTS (SELECT 1 FROM r WHERE r.k = l.k LIMIT 0), EXISTS (SELECT 1 FROM r OFFSET 6) FROM l
SELECT k, a >= ALL (SELECT b FROM r WHERE r.k = l.k), a <> SOME (SELECT b + a FROM r WHERE r.k = l.k) FROM l
SELECT k, (SELECT COUNT(*) FROM r WHERE EXISTS (SELECT 1 FROM m WHERE c = b AND c > a)) FROM l
SELECT k, (SELECT MAX((SELECT COUNT(*) FROM m WHERE c < a + b)) FROM r WHERE r.k = l.k) FROM l
SELECT k, (SELECT COUNT(*) FROM r WHERE b NOT IN (SELECT c FROM m WHERE c > a)) FROM l
SELECT k, (SELECT COUNT(*) FROM r WHERE a NOT IN (SELECT c FROM m)) FROM l
SELECT k, (SELECT COUNT(c) FROM r LEFT JOIN m ON c = b AND c > a) FROM l
SELECT k, (SELECT COUNT(*) FROM (SELECT b FROM r WHERE b > a) FULL JOIN (SELECT c FROM m WHERE c < k) ON b = c) FROM l
SELECT k, 1 IN (SELECT b FROM r WHERE r.k = l.k UNION SELECT a) FROM l
SELECT k, (WITH w AS (SELECT b FROM r WHERE b > a) SELECT COUNT(*) FROM w WHERE b < (SELECT MAX(b) FROM w)) FROM l
SELECT k, (SELECT SUM(x) FROM (VALUES (a), (k), (1)) v(x)) FROM l
SELECT k, (SELECT COUNT(*) FROM r WHERE b > k + a) FROM (SELECT * FROM l ORDER BY k, a LIMIT 4)
SELECT k, (SELECT COUNT(*) FROM m WHERE c = k) FROM l FULL JOIN r USING (k)
SELECT (SELECT l.a FROM m l WHERE l.c = 1) FROM l
SELECT (SELECT COUNT(*) FROM r WHERE r.k = l.k) AS n, SUM((SELECT c FROM m WHERE c = a)) FROM l WHERE n < 2 GROUP BY n
SELECT k, SUM(a) IN (SELECT c FROM m) FROM l GROUP BY ALL
SELECT (SELECT MAX(c) FROM m) IN (SELECT b FROM r), k IN (SELECT c FROM m) IN (SELECT a > 3) FROM l
SELECT * FROM l JOIN r ON l.k = r.k AND EXISTS (SELECT 1 FROM m WHERE c > a AND c > b)
SELECT * FROM l FULL JOIN r ON l.k = r.k AND a IN (SELECT c FROM m) AND b <= (SELECT MIN(c) FROM m WHERE c >= r.k)
SELECT * FROM l, r JOIN m ON a = c AND b = c
SELECT * FROM l, r RIGHT JOIN m ON a = c AND b = c
SELECT * FROM l LEFT JOIN LATERAL (SELECT b + a AS x FROM r WHERE r.k = l.k) ON x > 2
SELECT * FROM l, LATERAL (SELECT a + 1 AS x) p LEFT JOIN LATERAL (SELECT x * k AS y, 1 AS z) q ON TRUE
SELECT * FROM l LEFT JOIN LATERAL (SELECT a + 1 AS x) ON x > 2 JOIN LATERAL (SELECT x + k AS y) ON y > 6
SELECT k, x FROM l, LATERAL (SELECT a AS x WHERE k > 1)
SELECT k, (SELECT SUM(x) FROM r, LATERAL (SELECT a + b AS x)) FROM l
SELECT k, (SELECT b FROM r WHERE b >= a ORDER BY b DESC LIMIT 1 OFFSET 1) FROM l
SELECT k, (SELECT b FROM r WHERE r.k >= l.k ORDER BY b NULLS FIRST LIMIT 1) FROM l
SELECT k, a IN (SELECT b FROM r WHERE r.k <= l.k ORDER BY b LIMIT 2) FROM l
SELECT k, EXISTS (SELECT 1 FROM r WHERE r.k = l.k OFFSET 1) FROM l
SELECT * FROM l, LATERAL (SELECT b FROM r WHERE a > 1 ORDER BY b LIMIT 2)
SELECT * FROM l, LATERAL (SELECT MAX(b), COUNT(*) FROM r WHERE r.k = l.k LIMIT 1)
SELECT * FROM l, LATERAL (SELECT * FROM (SELECT b FROM r WHERE b > a ORDER BY b LIMIT 2) ORDER BY b DESC LIMIT 1)
SELECT * FROM l, LATERAL (SELECT * FROM (SELECT b FROM r WHERE r.k = l.k ORDER BY b LIMIT 1) WHERE b > a)
SELECT k, (SELECT SUM(b) FROM m, LATERAL (SELECT b FROM r WHERE r.k <= c AND b >= a ORDER BY b LIMIT 2)) FROM l
SELECT s, (SELECT COUNT(*) FROM r WHERE t.s <> 'x' AND b = CAST(t.s AS INT)) FROM (VALUES ('x'), ('2')) t(s)
SELECT a FROM l WHERE NOT EXISTS (SELECT 1 FROM r WHERE a <> 0 AND b = 4 // a)
"""

UNCORRELATED = """
SELECT k <> ANY (SELECT c FROM m WHERE c = 1), k = ALL (SELECT b FROM r), k < ALL (SELECT c FROM m WHERE c > 9) FROM l
SELECT NULL IN (SELECT c FROM m), 1 IN (SELECT NULL FROM m), 7 NOT IN (SELECT b FROM r), (SELECT c FROM m WHERE c > 9)
SELECT k FROM l WHERE 7 NOT IN (SELECT c FROM m) AND k NOT IN (SELECT 1 FROM m)
SELECT k FROM l WHERE (k, a) NOT IN (SELECT k, b FROM r WHERE k < 5)
SELECT k, (k, a) IN (SELECT k, b FROM r) FROM l
SELECT k IN (VALUES (1), (NULL)), k IN ((SELECT 1) UNION (SELECT 2)), k IN ((SELECT 1), 3), EXISTS (VALUES (1)) FROM l
SELECT k FROM l WHERE (k, a) IN ((1, 1), (2, 4)) OR (k, a) IS NOT DISTINCT FROM (NULL, 3)
SELECT k FROM l UNION SELECT 9 INTERSECT SELECT k FROM r UNION ALL VALUES (1.5)
SELECT k, k FROM l EXCEPT SELECT k, b FROM r
SELECT NULL UNION SELECT NULL
SELECT k, MIN(INTERVAL (a - 2) MONTH + INTERVAL 1 HOUR), MAX(INTERVAL (a - 2) DAY) FROM l GROUP BY k
SELECT k FROM (SELECT k FROM l ORDER BY INTERVAL (3 - k) MONTH + INTERVAL (29 * k) DAY DESC LIMIT 3)
SELECT k FROM l UNION SELECT b FROM r ORDER BY b OFFSET 1 ROW FETCH NEXT 2 ROWS ONLY
(SELECT k FROM l ORDER BY k LIMIT 4) ORDER BY k DESC FETCH FIRST ROW ONLY
SELECT * FROM ((SELECT c FROM m) ORDER BY c LIMIT 1) x, (VALUES (2), (1) ORDER BY 1 LIMIT 1) y
WITH v(x) AS (VALUES (1), ((SELECT MAX(c) FROM m))) SELECT * FROM ((VALUES (1)) u(x) NATURAL FULL JOIN v)
SELECT * FROM l NATURAL RIGHT JOIN r
SELECT * FROM l NATURAL ANTI JOIN r
SELECT * FROM l ASOF LEFT JOIN (SELECT k, MAX(b) AS b FROM r GROUP BY k) USING (k)
SELECT * FROM l ASOF JOIN r ON b > a AND r.k = l.k
SELECT COUNT(DISTINCT k), COUNT(DISTINCT a), COUNT(*), SUM(a), STDDEV_POP(a), COUNT_IF(a > 1) FROM l WHERE k > 9
SELECT k, COUNT(DISTINCT 1), VARIANCE(DISTINCT a), COUNT(*) FILTER (WHERE a > 1), BOOL_AND(a > 0) FROM l GROUP BY k
SELECT k, SUM(DISTINCT k), COUNT(DISTINCT a) FILTER (WHERE a < 4), MIN(a), ANY_VALUE(k) FROM l GROUP BY k
SELECT POSITION('a' IN s), TRIM(s), TRIM('x' FROM s), TRIM(LEADING FROM s), TRIM(TRAILING 'x' FROM s || 'x') FROM m
SELECT k FROM l WHERE ((k = 1 OR (k = 2 AND (a = 4 AND k > 0))) OR k = 5) AND ((a > 0 OR k = 1))
SELECT k, (k > 1) BETWEEN FALSE AND (a > 1 AND k > 2), NOT (a > 1 AND k > 2) AND (k = 1 OR a = 4) FROM l
"""


@pytest.fixture
def tables(session):
    register(session, TABLES, partitions=2)
    return TABLES


@pytest.mark.parametrize("sql", lines(CORRELATED) + lines(UNCORRELATED))
def test_answers_are_duckdbs(session, tables, sql):
    check(session, tables, sql, sql.replace("<=>", "IS NOT DISTINCT FROM"))


@pytest.mark.parametrize(
    "subquery", ["SELECT c FROM m", "SELECT b FROM r WHERE r.k = l.k", "SELECT NULL FROM m WHERE c > a"]
)
def test_a_second_row_is_an_error(session, tables, subquery):
    with pytest.raises(js.Error, match=r"(?i)more than one row"):
        session.sql(f"SELECT ({subquery}) FROM l").to_arrow()


def test_null_in_a_row_value_matches_nothing(session):
    answer = session.sql("SELECT (1, NULL) = (1, NULL), (1, NULL) = (2, NULL), (1, NULL) <> (1, 2)").to_arrow()
    assert rows(answer) == [(None, False, None)]


MESSY = {
    "a": pa.table({"i": [1, 2, 3, None, 2], "j": [1, None, 3, 4, 0]}),
    "b": pa.table({"i": [2, 3, 4, None, 3], "j": [2, None, 1, None, 3]}),
    "c": pa.table({"i": [0, 1, 3], "j": [3, 1, 1]}),
    "s": pa.table({"i": [1, 2, 3, None], "v": ["1", "x", "", None]}),
}

GUARDED = """
SELECT (SELECT COUNT(*) FROM a WHERE a.i < v::INT) FROM s WHERE i IN (SELECT j FROM c WHERE j = 1)
SELECT (SELECT COUNT(*) FROM a WHERE a.i <= v::INT) FROM s WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.i = s.i)
SELECT * FROM (VALUES (1)) z(k), LATERAL (SELECT v::INT FROM s WHERE s.i = k)
SELECT * FROM (VALUES (1)) z(k) WHERE k IN (SELECT v::INT FROM s WHERE s.i = k)
SELECT k, k NOT IN (SELECT v::INT FROM s WHERE s.i = k) FROM (VALUES (1), (7)) z(k)
SELECT (SELECT SUM(v::INT) FROM s WHERE s.i = k), (SELECT v::INT FROM s WHERE s.i = k) FROM (VALUES (1), (7)) z(k)
SELECT * FROM (VALUES (1), (3)) z(k), LATERAL (SELECT 6 // j FROM a WHERE a.i = k)
SELECT * FROM (VALUES (2)) z(k), LATERAL (SELECT (SELECT j FROM b WHERE b.i = a.i) FROM a WHERE a.i = k)
"""

SPELLINGS = """
SELECT i, i > ALL ((SELECT 1) UNION (SELECT 2)), i > ALL ((SELECT i FROM c)), i <> ALL (VALUES (1), (2)) FROM a
SELECT i, i > SOME ((SELECT 1) UNION (SELECT 2)), i = SOME (VALUES (1), (2)) FROM a
SELECT i IN (SELECT i FROM b), COUNT(*) FROM a GROUP BY i IN (SELECT i FROM b)
SELECT (SELECT MAX(j) FROM b WHERE b.i = a.i) + 1, COUNT(*) FROM a GROUP BY (SELECT MAX(j) FROM b WHERE b.i = a.i)
SELECT DISTINCT i IN (SELECT i FROM b) FROM a ORDER BY i IN (SELECT i FROM b)
SELECT (SELECT 'x'), (SELECT 'X'), i IN (SELECT i FROM b), j IN (SELECT i FROM b) FROM a
SELECT i IN (SELECT i FROM b), SUM((SELECT 2)) + (SELECT 2) FROM a WHERE i IN (SELECT i FROM b) GROUP BY i
SELECT * FROM a WHERE EXISTS (SELECT a.* FROM b WHERE b.i = a.i)
SELECT * FROM a, LATERAL (SELECT a.* EXCLUDE (j) FROM b WHERE b.i = a.i)
SELECT TRIM(CASE WHEN i IS DISTINCT FROM 1 THEN ' x ' END), TRIM(BOTH ('1') FROM v), TRIM(FROM v), TRIM(v, '1') FROM s
SELECT TRIM(LEADING CASE WHEN i IS NOT DISTINCT FROM 1 THEN '1' END FROM v || (SELECT MAX(v) FROM s)) FROM s
SELECT SUBSTRING(CASE WHEN i IS DISTINCT FROM 1 THEN 'abc' END FROM CASE WHEN i IS DISTINCT FROM 2 THEN 2 END) FROM s
SELECT SUBSTRING('abcd', CASE WHEN i IS DISTINCT FROM 1 THEN 2 END), SUBSTRING('abcd' FROM 2 FOR i) FROM s
SELECT SUBSTRING('abcd' FOR i), POSITION(CASE WHEN i IN (1, 2) THEN 'b' END IN 'ab' || v), POSITION(v IN (v)) FROM s
SELECT EXTRACT('month' FROM CASE WHEN i IS DISTINCT FROM 1 THEN DATE '2024-03-04' END) FROM s
SELECT if + 1, map, connect_by_root - 1 FROM (SELECT 1 AS if, 2 AS map, 3 AS connect_by_root, 4 AS order)
WITH t(a, b, c) AS (SELECT 1, 2, 3) SELECT * FROM t, (VALUES (1, 2, 3)) position(d, e, f)
SELECT i FROM s ORDER BY i OFFSET (1 + 1) ROWS
SELECT filter, SUBSTRING('abc' FOR update) FROM (SELECT 1 AS filter, 2 AS update) GROUP BY filter, update
SELECT * FROM (SELECT 1 AS ignore, 2 AS left UNION SELECT 3, 4) ORDER BY ignore NULLS FIRST
"""

FIRST_ROWS = """
SELECT i, (SELECT j FROM c WHERE c.i >= a.j ORDER BY i LIMIT 1) FROM a
SELECT i, (SELECT j FROM b WHERE b.i > a.i ORDER BY i, j DESC LIMIT 1) FROM a
SELECT i, (SELECT j FROM b WHERE b.i > a.i ORDER BY i DESC LIMIT 1) FROM a
SELECT i, (SELECT i + 1 FROM b WHERE b.i = a.i ORDER BY j DESC, -i LIMIT 1) FROM a
"""


@pytest.mark.parametrize("sql", lines(GUARDED) + lines(SPELLINGS) + lines(FIRST_ROWS))
def test_answers_on_messy_tables_are_duckdbs(session, sql):
    register(session, MESSY, partitions=2)
    check(session, MESSY, sql)


def test_a_subquery_tells_the_two_zeros_apart(session):
    session.register("f", pa.table({"x": [-0.0, 0.0]}))
    sql = "SELECT x::VARCHAR, (SELECT MAX(y / x) FROM (VALUES (1), (2)) v(y)) FROM f"
    assert sorted(rows(session.sql(sql).to_arrow())) == [("-0.0", float("-inf")), ("0.0", float("inf"))]


def test_expressions_that_differ_in_the_sign_of_a_zero_are_both_computed(session):
    """DuckDB is no oracle here, since it computes the first of them for both."""
    session.register("f", pa.table({"x": [1.0]}))
    plus, minus = "x * 0.0::DOUBLE", "x * '-0.0'::DOUBLE"
    assert rows(session.sql(f"SELECT 1 / ({plus}), 1 / ({minus}) FROM f").to_arrow()) == [(math.inf, -math.inf)]
    totals = f"SELECT MAX(({plus})::VARCHAR), MAX(({minus})::VARCHAR) FROM f"
    assert rows(session.sql(totals).to_arrow()) == [("0.0", "-0.0")]


def test_laterals_that_name_expressions_read_the_table_once(session, tables):
    steps = "".join(f", LATERAL (SELECT t{n}.k + 1 AS k) t{n + 1}" for n in range(20))
    assert len(check(session, tables, f"SELECT t20.k FROM l t0{steps}")["scans"]) == 1
