"""Structs, lists, UNNEST and series, against DuckDB."""

import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support.harness import assert_same_rows, check, configure, duck, register, rows

import joinshuffle as js


def tables():
    rng = np.random.default_rng(3)

    def some(count, choices):
        return [choices[n] for n in rng.integers(0, len(choices), count)]

    def table(count, integer):
        places = [{"city": c, "zip": z} for c in ("a", "é", None) for z in (1, -2, None)]
        prices = [None, [], [Decimal("1.50")], [None, Decimal("-2.25")]]
        return pa.table(
            {
                "id": range(count),
                "n": pa.array(some(count, [None, -2, -1, 0, 1, 2, 3]), integer),
                "s": pa.array(some(count, [None, *places]), pa.struct({"city": pa.string(), "zip": integer})),
                "l": pa.array(some(count, [None, [], [1], [1, None], [1, 2], [3, 2, 1], [None]]), pa.list_(integer)),
                "deep": some(count, [None, {"p": None}, {"p": {"q": 1, "r": ["x", None]}}, {"p": {"q": 2, "r": []}}]),
                "items": some(count, [None, [], [{"sku": "a", "k": 1}, None], [{"sku": "b", "k": 2}] * 2]),
                "prices": pa.array(some(count, prices), pa.list_(pa.decimal128(9, 2))),
                "m": pa.array(
                    some(count, [None, [], [("a", 1), ("b", None)], [("b", 2)]]), pa.map_(pa.string(), integer)
                ),
                "csv": pa.array(some(count, [None, "", "a,b", "é;b,,c"])).dictionary_encode(),
                "sep": some(count, [None, "", ",", ";"]),
                "day": some(count, [None, dt.date(2020, 1, 31), dt.date(2020, 3, 30), dt.date(1969, 12, 31)]),
            }
        )

    return {"t": table(120, pa.int64()), "u": table(14, pa.int16())}


TABLES = tables()

EXPRESSIONS = """
s.city, t.s.zip, s['city'], (s).zip, struct_extract(s, 'ZIP'), t.deep.p.q, deep.p.r[1], deep['p'].r, items[1].sku, -l[1]
l[0], l[n], l[-1], l[9], l[2:], l[:-2], l[n:2], l[1:n], l[:], [5, 6, 7][n], [5, 6, 7][n:], prices[-1] * 2, csv[n], NULL[1]
m['a'], m[sep], items[1]['k'], (CASE WHEN n > 0 THEN l END)[1], coalesce(l, [7])[1], [[1], l][2][1], {'a': l}.a[1]
[n, id], ARRAY[1, 2.5], [], [NULL], [csv, 'x',], list_value(s, NULL), [prices[1], 3], [day, '2020-01-01'], [l, []]
{'a': n, b: csv, 'c': NULL}, struct_pack(a := prices[1], n, t.id), {'x': {'y': [1]}}, {'order': 1}.order
len(l), length(items), array_length(l), array_length(l, 1), len(csv), l || [id], list_concat(l, NULL, [1.5]), l || l
list_contains(l, n), array_contains(l, 2), contains(l, 1.5), list_contains([1, NULL], n), list_contains([], n), n IN [1, 2]
n IN l, list_contains(items, {'sku': 'a', 'k': 1}), list_contains(prices, 1.5), list_contains(deep.p.r, 'x'), list_contains(l, NULL)
string_split(csv, ','), string_split(csv, sep), string_split(csv, ''), string_split('a,b', sep), string_split(csv, ',')[2]
array_to_string(l, '-'), array_to_string(deep.p.r, NULL), array_to_string(string_split(csv, ','), '|'), array_to_string([], ',')
CASE WHEN n > 0 THEN l WHEN n < 0 THEN [1.5] ELSE [] END, coalesce(s, {'zip': 0.5, 'city': 'x'}), s IS NULL, nullif(l, [1])
CASE WHEN n > 0 THEN s WHEN n < 0 THEN {'city': 'q', 'more': 1} END, if(n > 0, items, NULL), greatest(l, [1, 2]), least(s, s)
CASE WHEN n > 0 THEN {'a': NULL} END, CASE WHEN n > 0 THEN [] END, coalesce(m, m), [NULL] = [NULL], list_contains([NULL], n)
l = [1, NULL], l <> [1], l < [1, 2], l >= [n], s = {'zip': 1, 'city': 'a'}, s IS DISTINCT FROM {'city': NULL, 'zip': NULL}, m = m
l IN ([1], [], [1, NULL]), l NOT IN ([1], [2], NULL), s IN ({'city': 'a', 'zip': 1}, {'city': 'é', 'zip': -2}), l BETWEEN [1] AND [2]
n = ANY(l), n > ALL(l), n = ANY([1, 2]), CAST(l AS DOUBLE[]), l::VARCHAR[], TRY_CAST(string_split(csv, ',') AS INT[]), []::INT[][]
range(n), generate_series(n, 1, -1), range(0, 5, n), generate_series(day, DATE '2020-06-01', INTERVAL 1 MONTH)[1:5]
""".strip().splitlines()  # noqa: E501

QUERIES = """
SELECT s.*, id FROM t
SELECT unnest(s), id FROM t
SELECT s.city, COUNT(*) FROM t WHERE l[1] = 1 AND s <> {'city': 'a', 'zip': 1} GROUP BY s.city
SELECT {'a': n} AS x FROM t WHERE l = [1, 2] OR l IN ([], [1])
SELECT * FROM (VALUES ([1], {'a': 1}), ([2.5, NULL], {'a': NULL}), ([], NULL), (NULL, {'a': 3000000000})) v(l, s)
SELECT l, s FROM t UNION SELECT l, s FROM u
SELECT m FROM u UNION ALL SELECT m FROM t
SELECT l FROM t EXCEPT SELECT l FROM u WHERE id < 4
SELECT DISTINCT deep, items, m, prices FROM t
SELECT n % 2, MIN(s), MAX(l), MAX(items), COUNT(DISTINCT l), COUNT(s) FROM t GROUP BY ALL
SELECT id, COUNT(*) OVER (PARTITION BY s), RANK() OVER (ORDER BY l DESC), MAX(l) OVER (PARTITION BY n ORDER BY id) FROM t
SELECT id, LAG(s) OVER (ORDER BY id), MIN(s) OVER (ORDER BY id ROWS 2 PRECEDING), MAX(l) OVER () FROM t
SELECT t.id, u.id, s FROM t FULL JOIN [shuffle] u USING (s)
SELECT t.id, u.id FROM t JOIN [broadcast] u ON t.l = u.l AND t.s.zip = u.s.zip
SELECT t.id, u.id FROM t JOIN u ON t.l < u.l AND t.n = u.n
SELECT t.id, u.id FROM t JOIN u ON list_contains(u.l, t.n)
SELECT t.id, u.l FROM t ASOF JOIN u ON t.l >= u.l
SELECT id, l IN (SELECT l FROM u WHERE id < 5), l > ANY (SELECT l FROM u) FROM t WHERE s NOT IN (SELECT s FROM u WHERE s.zip = 1)
SELECT id, (SELECT s FROM u WHERE u.id = t.id), (SELECT MAX(id) FROM u WHERE u.l > t.l OR u.n = t.s.zip) FROM t
SELECT id, unnest(l), unnest(items).sku, unnest(range(n)) + 1, unnest(['a']) FROM t
SELECT unnest(NULL), 1
SELECT unnest(prices) AS p, p * 2 FROM t
SELECT unnest(l) AS x, COUNT(*), SUM(id) FROM t WHERE id > 3 GROUP BY x
SELECT unnest(l), COUNT(*), SUM(COUNT(*)) OVER () FROM t GROUP BY l
SELECT DISTINCT unnest(string_split(csv, ',')) FROM t
SELECT id, unnest(generate_series(day, day + CAST(n AS INT), INTERVAL 1 DAY)) FROM t
SELECT id, unnest((SELECT MAX(l) FROM u WHERE u.n = t.n)) FROM t
SELECT id, x FROM t, UNNEST(t.l) AS v(x) WHERE x > 1 OR n = 1
SELECT id, i.sku, x, y FROM t CROSS JOIN LATERAL UNNEST(items) i CROSS JOIN UNNEST(l) WITH ORDINALITY v(x, y)
SELECT id, v.* FROM t LEFT JOIN LATERAL UNNEST(l) WITH ORDINALITY v ON TRUE
SELECT id, x FROM t LEFT JOIN UNNEST(l) v(x) ON x > n
SELECT id, x FROM t JOIN UNNEST(l) v(x) ON x > n
SELECT id, x, y FROM t LEFT JOIN LATERAL (SELECT unnest(l) AS x, 1 AS y) ON TRUE
SELECT id, x, y FROM t, LATERAL (SELECT unnest(l) + n AS x, 1 AS y WHERE id > 5)
SELECT t.id, u.id, y FROM t, UNNEST(t.l) v(x) LEFT JOIN u ON u.n = x AND u.id < t.id LEFT JOIN range(t.n) r(y) ON TRUE
SELECT t.id, u.id, x FROM t, UNNEST(t.l) v(x) JOIN range(t.n) r(y) ON x > y JOIN u ON u.n = x
SELECT id, (SELECT SUM(x) FROM UNNEST(l) v(x)), (SELECT COUNT(*) FROM range(n)) FROM t
SELECT id FROM t WHERE EXISTS (SELECT 1 FROM u, UNNEST(u.l) v(x) WHERE x = t.n) AND 1 IN (SELECT unnest(l))
WITH c AS (SELECT id, unnest(l) AS x FROM u) SELECT a.id, b.id FROM c a JOIN c b USING (x)
SELECT * FROM UNNEST([1, NULL]), range(2), generate_series(3, 1, -2) g
SELECT r, range, r.range, unnest FROM range(2) r, UNNEST([5]) v
SELECT * FROM range(5, 50, 7) WITH ORDINALITY v(a, b) JOIN u ON id = b
SELECT * FROM range(NULL) UNION ALL SELECT * FROM range(3, 1) UNION ALL SELECT * FROM range((SELECT MAX(n) FROM u))
SELECT * FROM generate_series(-9223372036854775807, 9223372036854775807, 4611686018427387904)
SELECT * FROM generate_series(DATE '2020-02-27', '2020-03-02', INTERVAL 12 HOUR)
SELECT * FROM range(DATE '1895-01-31', DATE '2105-01-01', INTERVAL '5 months 1 day 3 hours')
SELECT * FROM generate_series(DATE '2020-05-31', DATE '2020-01-29', INTERVAL '-1 month')
SELECT id, d FROM u LEFT JOIN generate_series(day, DATE '2020-07-30', INTERVAL (n * n + 1) MONTH) g(d) ON TRUE
SELECT * FROM range(TIMESTAMPTZ '2020-01-01 00:00:00+02', DATE '2020-01-03', INTERVAL 1 DAY)
""".strip().splitlines()  # noqa: E501


@pytest.fixture(scope="module")
def oracle():
    connection = duck(TABLES)
    connection.sql("SET TimeZone = 'UTC'")
    return connection


def agrees(session, oracle, sql, ordered=False):
    got = session.sql(sql).to_arrow()
    got.validate(full=True)
    want = oracle.sql(sql.replace("[shuffle]", "").replace("[broadcast]", "")).to_arrow_table()
    assert_same_rows(rows(got), rows(want), ordered, note=sql)


@pytest.mark.parametrize("items", EXPRESSIONS, ids=range(len(EXPRESSIONS)))
def test_expressions(session, oracle, items):
    register(session, TABLES)
    agrees(session, oracle, f"SELECT id, {items} FROM t")


@pytest.mark.parametrize("sql", QUERIES, ids=range(len(QUERIES)))
def test_queries(session, oracle, sql):
    register(session, TABLES, partitions=2)
    agrees(session, oracle, sql)


@pytest.mark.parametrize("order", ["[n, 1] DESC, l NULLS FIRST, id", "s DESC NULLS FIRST, id LIMIT 30"])
def test_order(session, oracle, order):
    register(session, TABLES, partitions=2)
    agrees(session, oracle, f"SELECT id FROM t ORDER BY {order}", ordered=True)


def test_zeros_and_nans_inside_keys_are_equal(session):
    session.register("f", pa.table({"l": [[0.0], [-0.0], [math.nan], [-math.nan], [math.inf]]}), partitions=2)
    assert rows(session.sql("SELECT COUNT(*) FROM f GROUP BY l ORDER BY l").to_arrow()) == [(2,), (1,), (2,)]


def test_parquet_tables_are_filtered_and_joined_on_nested_columns(session, tmp_path):
    register(session, TABLES)
    session.table("t").to_parquet(path := str(tmp_path / "t"))
    session.register("t", path)
    check(session, TABLES, "SELECT t.id, u.id FROM t JOIN u USING (s) WHERE t.l IN ([1], [1, 2]) AND t.l >= [1]")


def test_names_and_types(session):
    register(session, TABLES)
    frame = session.sql("SELECT t.s.zip, l[1], * EXCLUDE (s, l) FROM (SELECT s, l FROM u) t, range(1), UNNEST(l) v")
    assert frame.schema == pa.schema({"zip": pa.int16(), "l[1]": pa.int16(), "range": pa.int64(), "v": pa.int16()})


def test_frame_methods(session, oracle):
    register(session, TABLES, partitions=2)
    frame = session.table("t").filter("s.zip = 1").sort("s", "id").select("id", x="unnest(l) + [1, 2][2]")
    want = oracle.sql("SELECT id, unnest(l) + 2 FROM t WHERE s.zip = 1").to_arrow_table()
    assert_same_rows(rows(frame.to_arrow()), rows(want))
    counts = session.table("t").group_by("unnest(l) AS x").agg(n="COUNT(*)").to_arrow()
    assert_same_rows(rows(counts), oracle.sql("SELECT unnest(l) AS x, COUNT(*) FROM t GROUP BY x").fetchall())


def test_a_lateral_unnest_needs_no_join(session):
    register(session, TABLES)
    for join in (", UNNEST(l) v(x)", " LEFT JOIN UNNEST(l) v(x) ON TRUE", ", UNNEST(l) v(x) CROSS JOIN range(n)"):
        plan = str(session.sql(f"SELECT id, x FROM t{join}").explain())
        assert "PhysicalGenerate" in plan and "Join" not in plan


def test_long_series_stream(session):
    assert rows(session.sql("SELECT * FROM range(1000000000000) LIMIT 2").to_arrow()) == [(0,), (1,)]
    assert rows(session.sql("SELECT unnest(range(1000000000000)) LIMIT 2").to_arrow()) == [(0,), (1,)]
    frame = session.sql("SELECT SUM(range), COUNT(*) FROM range(1000000)")
    assert rows(frame.to_arrow()) == [(499_999_500_000, 1_000_000)]
    assert "PhysicalDistribute" in str(frame.explain())


def test_long_lists_under_a_tiny_budget(session):
    long = {"t": pa.table({"text": ["x" * 3000, "", "y"], "l": [list(range(3000)), None, list(range(150_000))]})}
    register(session, long)
    configure(session, {"planner.memory.max_query_memory_per_node": "1MiB"})
    check(session, long, "SELECT MAX(text), SUM(x * n), COUNT(*) FROM t, UNNEST(l) WITH ORDINALITY v(x, n)")


@pytest.mark.parametrize(
    ("sql", "error", "words"),
    [
        ("SELECT s.zipp FROM t", js.Error, 'no field "zipp"'),
        ("SELECT n.a FROM t", js.Error, "not a struct"),
        ("SELECT n[1] FROM t", js.Error, "LIST_EXTRACT"),
        ("SELECT l[1.5] FROM t", js.Error, "LIST_EXTRACT"),
        ("SELECT l[] FROM t", js.Error, "syntax error"),
        ("SELECT [1, 2", js.Error, 'expected "]"'),
        ("SELECT [1, 2)", js.Error, 'expected "]"'),
        ("SELECT {1}", js.Error, "syntax error"),
        ("SELECT {'a': 1, 'A': 2}", js.Error, "two fields"),
        ("SELECT l = s FROM t", js.Error, r"BIGINT\[\] and STRUCT"),
        ("SELECT CAST([300] AS TINYINT[])", js.Error, "out of range"),
        ("SELECT unnest(n) FROM t", js.Error, "takes a list"),
        ("SELECT 1 FROM t WHERE unnest(l) > 1", js.Error, "not allowed in WHERE"),
        ("SELECT unnest(l) AS x FROM t WHERE x > 1", js.Error, "UNNEST is not allowed"),
        ("SELECT SUM(unnest(l)) FROM t", js.Error, "UNNEST is not allowed"),
        ("SELECT RANK() OVER (ORDER BY unnest(l)) FROM t", js.Error, "UNNEST is not allowed"),
        ("SELECT unnest(MAX(l)) AS x FROM t GROUP BY x", js.Error, "UNNEST of an aggregate"),
        ("SELECT unnest(unnest([l])) FROM t", js.Error, "cannot read another"),
        ("SELECT * FROM range(1, 5, 0)", js.Error, "cannot be 0"),
        ("SELECT * FROM range(DATE '2020-01-01', DATE '2020-01-05')", js.Error, "INTERVAL"),
        ("SELECT range(1000000000000)", js.Error, "inside UNNEST"),
        ("SELECT * FROM read_csv('x')", js.UnsupportedError, "READ_CSV"),
        ("SELECT l[1:2:1] FROM t", js.UnsupportedError, "slice with a step"),
        ("SELECT [x FOR x IN l] FROM t", js.UnsupportedError, "comprehension"),
        ("SELECT l::INT[2] FROM t", js.UnsupportedError, "fixed size"),
        ("SELECT DISTINCT [INTERVAL (n) DAY] FROM t", js.UnsupportedError, r"INTERVAL\[\]"),
    ],
)
def test_refusals(session, sql, error, words):
    register(session, TABLES)
    with pytest.raises(error, match=words):
        session.sql(sql).to_arrow()
