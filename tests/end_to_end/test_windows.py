"""Where windows run, how they settle ties, and what they refuse."""

import numpy as np
import pyarrow as pa
import pytest
from support.harness import CONFIGURATIONS, check, configure, register, rows, shop

import joinshuffle as js


def events(size, keys):
    rng = np.random.default_rng(5)
    return {"t": pa.table({"k": keys(rng, size), "time": rng.permutation(size), "v": rng.integers(0, 100, size)})}


def test_a_window_uses_the_partitions_of_a_join(session):
    register(session, shop(), partitions=3)
    sql = """SELECT RANK() OVER (PARTITION BY customer, paid ORDER BY day), SUM(total) OVER (PARTITION BY c.id)
        FROM orders JOIN [shuffle] customers c ON c.id = customer"""
    plan = str(session.sql(sql).explain())
    assert plan.count("PhysicalWindow") == 2 and plan.count("PhysicalDistribute") == 2


@pytest.mark.parametrize("function", ["ROW_NUMBER", "RANK"])
def test_only_the_top_rows_are_exchanged(session, function):
    tables = events(400_000, lambda rng, size: rng.integers(0, 5000, size))
    register(session, tables, partitions=2)
    profile = check(session, tables, f"SELECT * FROM t QUALIFY {function}() OVER (PARTITION BY k ORDER BY time) <= 2")
    assert [exchange["rows"] for exchange in profile["exchanges"]] == [2 * 2 * 5000]


def mostly_one(rng, size):
    return np.where(rng.random(size) < 0.8, 7, rng.integers(0, 50_000, size))


@pytest.mark.parametrize("partition", ["", "PARTITION BY k", "PARTITION BY v % 2"])
def test_a_long_partition_is_spread(session, partition):
    tables = events(600_000, mostly_one)
    register(session, tables, partitions=4)
    frame = session.sql(
        sql := f"""SELECT SUM(n % 7 * v), SUM(s), SUM(d * v) FROM (SELECT v, ROW_NUMBER() OVER w AS n,
        SUM(v) OVER w AS s, LAG(v) OVER w AS d FROM t WINDOW w AS ({partition} ORDER BY time))"""
    )
    assert "PhysicalWindow[SPREAD]  [600,000 rows" in str(frame.analyze())
    check(session, tables, sql)


def test_a_total_of_all_rows_needs_no_exchange(session):
    register(session, events(1000, mostly_one), partitions=3)
    session.set("exec.shuffle_partitions", 2)
    frame = session.sql("SELECT COUNT(*) OVER () FROM t")
    assert rows(frame.to_arrow()) == [(1000,)] * 1000 and not frame.profile.to_dict()["exchanges"]


def test_a_long_partition_spills(session):
    tables = events(60_000, mostly_one)
    register(session, tables)
    session.set("planner.memory.max_query_memory_per_node", "1MiB")
    sql = """SELECT time, MAX(v) OVER (ORDER BY time ROWS BETWEEN 40000 PRECEDING AND 9 PRECEDING),
        COUNT(time) OVER (ORDER BY time RANGE 30000 PRECEDING) FROM t"""
    (finding,) = check(session, tables, sql)["findings"]
    assert finding["kind"] == "spill" and "window" in finding["message"]


def test_ties_are_settled_by_value(client):
    found = []
    for partitions, settings in CONFIGURATIONS.values():
        with js.connect(client) as session:
            register(session, shop(), partitions=partitions)
            configure(session, settings)
            sql = "SELECT price, ROW_NUMBER() OVER (ORDER BY sku), LAG(sku) OVER (PARTITION BY quantity) FROM items"
            first = session.sql("SELECT DISTINCT ON (quantity) quantity, sku FROM items ORDER BY quantity")
            found.append((sorted(rows(session.sql(sql).to_arrow()), key=str), rows(first.to_arrow())))
    assert all(each == found[0] for each in found)
    assert found[0][1] == rows(shop()["items"].group_by("quantity").aggregate([("sku", "min")]).sort_by("quantity"))


def test_a_frame_keeps_its_order_through_a_window(session):
    session.register("t", pa.table({"k": [1, 2, 1], "v": [3, 1, 2]}))
    frame = session.table("t").sort("v").select("v", "SUM(v) OVER (PARTITION BY k)")
    assert rows(frame.to_arrow()) == [(1, 1), (2, 5), (3, 5)]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT id FROM orders WHERE RANK() OVER () = 1", "not allowed in WHERE"),
        ("SELECT RANK() OVER () AS n FROM orders WHERE n = 1", "not allowed in WHERE"),
        ("SELECT RANK() OVER () AS n FROM orders GROUP BY n", "not allowed in GROUP BY"),
        ("SELECT SUM(RANK() OVER ()) FROM orders", "not allowed in another aggregate"),
        ("SELECT RANK() OVER () AS n, MEDIAN(n) OVER () FROM orders", "not allowed in another window function"),
        ("SELECT LAG(RANK() OVER ()) OVER () FROM orders", "not allowed in another window function"),
        ("SELECT RANK() OVER (ORDER BY id) FROM orders GROUP BY region", "must be in GROUP BY"),
        ("SELECT RANK() FROM orders", "needs OVER"),
        ("SELECT RANK() OVER w FROM orders", 'unknown window "w"'),
        ("SELECT id FROM orders QUALIFY id > 1", "QUALIFY needs a window function"),
        ("SELECT NTILE(0) OVER () FROM orders", "above 0"),
        ("SELECT ABS(id) OVER () FROM orders", "ABS with OVER is not supported"),
        ("SELECT SUM(id) OVER (ROWS -1 PRECEDING) FROM orders", "at least 0"),
        ("SELECT SUM(id) OVER (ROWS id PRECEDING) FROM orders", "not a constant, is not supported"),
        ("SELECT SUM(id) OVER (ROWS 1) FROM orders", "the start of a window frame"),
        ("SELECT SUM(id) OVER (ROWS 1 FOLLOWING) FROM orders", "cannot start after"),
        ("SELECT SUM(id) OVER (RANGE 1 PRECEDING) FROM orders", "exactly one ORDER BY"),
        ("SELECT SUM(id) OVER (ORDER BY region RANGE 1 PRECEDING) FROM orders", "a number or a time"),
        ("SELECT SUM(id) OVER (ROWS 1 PRECEDING EXCLUDE TIES) FROM orders", "EXCLUDE in a window frame"),
    ],
)
def test_refusals(session, sql, message):
    register(session, shop())
    with pytest.raises(js.Error, match=message):
        session.sql(sql).to_arrow()
