"""Grouping sets, set operations and aggregates: the cases that the random tests do not reach."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support.harness import assert_same_rows, check, configure, duck, register, rows, shop

import joinshuffle as js
from joinshuffle.expressions.aggregates.interpolation import between

SHOP = shop()
TINY = {"planner.memory.max_query_memory_per_node": "1MiB"}


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT region, COUNT(*), COUNT(DISTINCT day), COUNT(DISTINCT paid), LIST(id) FROM nothing"
        " GROUP BY GROUPING SETS ((), region, ())",
        "SELECT COUNT(*), MEDIAN(total), CORR(id, total), APPROX_COUNT_DISTINCT(id) FROM nothing"
        " GROUP BY GROUPING SETS ((), ())",
        "SELECT 0::BIGINT, GROUPING(), VAR_POP(total) FROM orders GROUP BY ROLLUP (1)",
        "SELECT 'x' AS c, c || 'y', COUNT(*) FROM orders WHERE c = 'x' GROUP BY ROLLUP (c) HAVING c IS NULL",
        "SELECT region, paid, RANK() OVER (PARTITION BY GROUPING(region) + GROUPING_ID(paid) ORDER BY SUM(total))"
        " FROM orders GROUP BY CUBE (region, paid) HAVING region IS NULL OR GROUPING(paid) = 1",
        "SELECT sku, QUANTILE_CONT(shipped, 0.123), MEDIAN(shipped - TIMESTAMP '2024-03-01'), MEDIAN(shipped::TIME),"
        " MODE() WITHIN GROUP (ORDER BY quantity DESC), MEDIAN(price::FLOAT) FROM items GROUP BY sku",
        "SELECT LIST(NULL), STRING_AGG(region, NULL), MEDIAN(NULL), ARG_MAX(NULL, NULL), ARG_MAX_NULL(total, id),"
        " MEDIAN(weight), SUM(total ORDER BY id), COUNT(ORDER BY id) FROM orders GROUP BY customer",
        "SELECT ARG_MAX(l, n), LIST(l ORDER BY n), ARG_MIN(INTERVAL (n) DAY, n)"
        " FROM (SELECT customer AS n, LIST(id ORDER BY id) AS l FROM orders GROUP BY n)",
        "SELECT id, ARG_MAX(region, id) OVER w, COVAR_POP(total, customer) OVER w FROM orders"
        " WINDOW w AS (PARTITION BY paid ORDER BY id ROWS BETWEEN 4 PRECEDING AND 1 PRECEDING)",
        "SELECT id, (SELECT COUNT(*) FROM (SELECT paid FROM orders WHERE customer = c.id"
        " EXCEPT ALL SELECT credit > 100 FROM customers d WHERE d.id < c.id)) FROM customers c",
        "SELECT (SELECT SUM(o.total)), (SELECT MAX(o.customer) + COUNT(*) FROM customers) FROM orders o",
        "SELECT region, (SELECT GROUPING(o.region)), (SELECT (SELECT MIN(o.day))) FROM orders o"
        " GROUP BY ROLLUP (region) HAVING EXISTS (SELECT 1 FROM customers WHERE credit > AVG(o.total))",
        "SELECT (SELECT SUM(o.total) OVER ()) FROM orders o",
    ],
)
def test_as_duckdb(session, sql):
    register(session, SHOP, partitions=3)
    check(session, SHOP, sql)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT GROUPING(id) FROM orders", "GROUPING needs a GROUP BY"),
        ("SELECT GROUPING(id) FROM orders GROUP BY ROLLUP (day)", "must be a key of GROUP BY"),
        ("SELECT SUM(GROUPING(id)) FROM orders GROUP BY id", "not allowed in another aggregate"),
        ("SELECT GROUPING(id) OVER () FROM orders GROUP BY id", "takes no DISTINCT, ORDER BY, FILTER or OVER"),
        (f"SELECT 1 FROM orders GROUP BY CUBE ({', '.join(['id'] * 40)})", "more than 65,535 grouping sets"),
        ("SELECT LIST(DISTINCT id ORDER BY day) FROM orders", "ordered by its arguments"),
        ("SELECT LIST(id ORDER BY MAX(id)) FROM orders", "not allowed in another aggregate"),
        ("SELECT STRING_AGG(region, region) FROM orders", "needs a constant"),
        ("SELECT QUANTILE(id, 1.5) FROM orders", "fractions from 0 to 1"),
        ("SELECT QUANTILE(id, NULL) FROM orders", "needs a number"),
        ("SELECT QUANTILE_CONT(region, 0.5) FROM orders", "needs a number or a time"),
        ("SELECT PERCENTILE_CONT(id, 0.5) FROM orders", "WITHIN GROUP"),
        ("SELECT ARG_MAX(id, day, 2) FROM orders", "ARG_MAX with 3 arguments is not supported"),
        ("SELECT id FROM orders o WHERE (SELECT SUM(o.total)) > 1", "not allowed in WHERE"),
        ("SELECT id, (SELECT SUM(o.total)) FROM orders o", "must be in GROUP BY"),
        ("SELECT 1 AS a, 2 AS A UNION BY NAME SELECT 3 AS a", "two columns named"),
        ("SELECT 1 AS a EXCEPT BY NAME SELECT 3 AS a", "BY NAME goes with UNION"),
    ],
)
def test_mistakes(session, sql, message):
    register(session, SHOP)
    with pytest.raises(js.Error, match=message):
        session.sql(sql).explain()


def test_a_rollup_reads_once_and_repeats_only_the_finest_groups(session):
    register(session, SHOP, partitions=3)
    profile = check(session, SHOP, "SELECT region, paid, AVG(total) FROM orders GROUP BY ROLLUP (region, paid)")
    assert [scan["rows_read"] for scan in profile["scans"]] == [700]
    assert [join["output_rows"] for join in profile["joins"]] == [3 * 12]


def test_one_group_that_is_larger_than_memory(session):
    numbers = np.random.default_rng(0).permutation(150_000)
    tables = {"t": pa.table({"n": numbers, "same": numbers * 0})}
    register(session, tables, partitions=3)

    ((estimate,),) = rows(session.sql("SELECT APPROX_COUNT_DISTINCT(n) FROM t").to_arrow())
    assert estimate == pytest.approx(len(numbers), rel=0.03)
    configure(session, TINY)
    assert rows(session.sql("SELECT APPROX_COUNT_DISTINCT(n) FROM t").to_arrow()) == [(estimate,)]
    check(session, tables, "SELECT MEDIAN(n), QUANTILE_DISC(n, 0.55), ARG_MAX(n, -n) FROM t")
    check(session, tables, "SELECT COUNT(*) FROM (SELECT same FROM t EXCEPT ALL SELECT same FROM t WHERE n < 999)")


def test_values_keep_their_meaning(session):
    sizes = pa.DictionaryArray.from_arrays([2, 0, 1], ["small", "medium", "large"], ordered=True)
    ids = [uuid.UUID(int=n) for n in (3, 1, 2)]
    table = {
        "size": sizes,
        "id": pa.array([each.bytes for each in ids], pa.uuid()),
        "pair": [{"a": n} for n in (2, 1, 3)],
    }
    session.register("t", pa.table(table), partitions=3)
    query = "SELECT LIST(size), MEDIAN(size), ARG_MAX(id, size), LIST(id), ARG_MIN(pair, 0) FROM t"
    expected = (["small", "medium", "large"], "medium", ids[0], sorted(ids), {"a": 1})
    assert rows(session.sql(query).to_arrow()) == [expected]
    ordered = session.sql("SELECT size FROM t GROUP BY ROLLUP (size) ORDER BY size")
    assert ordered.to_arrow()["size"].to_pylist() == ["small", "medium", "large", None]


@pytest.mark.parametrize(
    ("kind", "low", "high", "middle"),
    [
        (pa.timestamp("ns"), 2**62 + 1, 2**62 + 5, 2**62 + 3),
        (pa.timestamp("ns"), 2**62 + 5, 2**62 + 1, 2**62 + 3),
        (pa.timestamp("ns"), -(2**62), 3 * 2**61, 2**60),
        (pa.duration("us"), dt.timedelta(-1), dt.timedelta(2), dt.timedelta(hours=12)),
        (pa.decimal128(38, 1), Decimal(10**36 + 1), Decimal(10**36 + 2), Decimal(f"{10**36 + 1}.5")),
    ],
)
def test_interpolation_loses_no_digits(kind, low, high, middle):
    result = between(pa.array([low, None], kind), pa.array([high, None], kind), np.array([0.5, 0.5]))
    assert result == pa.array([middle, None], kind)


def test_frame_methods(session):
    register(session, SHOP, partitions=3)
    calls = {"middle": "MEDIAN(total)", "days": "LIST(day ORDER BY id)", "latest": "ARG_MAX(day, id)"}
    got = session.table("orders").group_by("region").agg(**calls).to_arrow()
    want = duck(SHOP).sql(f"SELECT region, {', '.join(calls.values())} FROM orders GROUP BY region")
    assert_same_rows(rows(got), want.fetchall())
