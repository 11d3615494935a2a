"""ASOF joins with further conditions, with hot keys, and in little memory."""

import numpy as np
import pyarrow as pa
import pytest
from support.harness import check, configure, register

import joinshuffle as js
from joinshuffle.optimizer.asof_conditions import asof_terms
from joinshuffle.plan.nodes import Join

TOTALS = "SELECT COUNT(*), COUNT(l.t), COUNT(r.t), SUM(l.t - r.t), SUM(r.v)"


def sides(left, right, left_share=0.0, right_share=0.0):
    """Key 7 has these shares of the rows. No two rows of a side have the same time."""
    rng = np.random.default_rng(0)

    def side(count, share):
        keys = np.where(rng.random(count) < share, 7, rng.integers(0, 200, count))
        return pa.table({"k": keys, "t": rng.choice(10**6, count, replace=False), "v": rng.integers(0, 4, count)})

    return {"l": side(left, left_share), "r": side(right, right_share)}


@pytest.mark.parametrize(
    ("join", "right_share"),
    [
        ("LEFT JOIN r ON l.k = r.k AND l.t >= r.t", 0.9),
        ("FULL JOIN r ON l.k = r.k AND l.t < r.t", 0.0),
        ("RIGHT JOIN r ON l.t > r.t", 0.0),
    ],
)
def test_a_hot_key_is_split_by_time(session, join, right_share):
    tables = sides(60_000, 30_000, 0.9, right_share)
    register(session, tables, partitions=2)
    configure(session, {"planner.join_strategy": "shuffle", "exec.shuffle_partitions": 4})
    profile = check(session, tables, f"{TOTALS} FROM l ASOF {join}")
    spread = profile["joins"][0]["partition_rows"]
    assert len(spread) == 4 and max(spread) < 1.3 * 90_000 / 4 and sum(spread) <= 90_003
    assert sorted(each["rows"] for each in profile["exchanges"] if each["kind"] == "range") == [30_000, 60_000]


def test_a_key_with_one_right_row_is_split_too(session):
    tables = sides(40_000, 1, 1.0, 1.0)
    register(session, tables, partitions=2)
    configure(session, {"planner.join_strategy": "shuffle", "exec.shuffle_partitions": 4})
    (join,) = check(session, tables, f"{TOTALS} FROM l ASOF LEFT JOIN r USING (k, t)")["joins"]
    assert max(join["partition_rows"]) < 12_000


def test_a_condition_looks_back_past_rows_that_have_spilled(session):
    tables = sides(300, 40_000, 0.5, 0.5)
    register(session, tables, partitions=1)
    configure(session, {"planner.memory.max_query_memory_per_node": "1MiB"})
    on = "l.k = r.k AND l.t > r.t AND (l.t + r.t) % 4000 = 0"
    pairs = f"SELECT l.t AS a, MAX(r.t) AS b FROM l JOIN r ON {on} GROUP BY a"
    plain = f"{TOTALS} FROM l LEFT JOIN ({pairs}) ON l.t = a FULL JOIN r ON r.t = b"
    (join,) = check(session, tables, f"{TOTALS} FROM l ASOF FULL JOIN r ON {on}", plain)["joins"]
    assert join["spilled_bytes"] > 0


@pytest.mark.parametrize(
    ("condition", "is_tolerance"),
    [
        ("l.t - r.t <= 5", True),
        ("l.v > ABS(r.t - l.t)", True),
        ("r.t - l.t > -5", True),
        ("l.t - r.t > 5", False),
        ("l.t - r.t < r.v", False),
        ("l.t - CASE WHEN r.v > 0 THEN r.t END < 5", False),
    ],
)
def test_the_search_ends_at_a_tolerance(session, condition, is_tolerance):
    register(session, sides(5, 5))
    plan = session.sql(f"SELECT 1 FROM l ASOF JOIN r ON l.t >= r.t AND {condition}").explain().plan
    (join,) = (node for node in plan.walk() if isinstance(node, Join))
    assert bool(asof_terms(join).tolerances) == is_tolerance


def test_an_interval_is_a_tolerance(session):
    session.register("e", pa.table({"t": pa.array([1], pa.timestamp("ns"))}))
    sql = "SELECT 1 FROM e l ASOF JOIN e r ON l.t >= r.t AND l.t - r.t < INTERVAL 5 MINUTE"
    (join,) = (node for node in session.sql(sql).explain().plan.walk() if isinstance(node, Join))
    assert asof_terms(join).tolerances


def test_as_duckdb(session):
    tables = sides(60, 50, 0.5, 0.5) | {"o": pa.table({"n": [0, 1, 2, None]})}
    register(session, tables, partitions=2)
    # DuckDB can lose the right rows of a key that the left side lacks, so those are left out.
    known = "(SELECT * FROM r WHERE k IN (SELECT k FROM l))"
    for sql in [
        f"SELECT * FROM l ASOF FULL JOIN {known} USING (k, t)",
        f"SELECT * FROM l ASOF RIGHT JOIN {known} USING (k, t)",
        "SELECT * FROM l ASOF ANTI JOIN r USING (k, t)",
        "SELECT * FROM l ASOF LEFT JOIN r ON l.k = r.k AND l.t >= r.t AND l.v > 0 AND r.v IN (SELECT n FROM o)",
        "SELECT /*+ LEADING(l r o) */ * FROM l ASOF JOIN r ON l.t >= r.t AND r.v > 0 AND l.v > 0 JOIN o ON n = l.v",
        "SELECT /*+ BROADCAST(r) */ * FROM l ASOF JOIN r ON l.t >= r.t AND r.v > 0 AND l.v <> r.v",
    ]:
        check(session, tables, sql)


@pytest.mark.parametrize("kind", ["", "RIGHT", "FULL"])
def test_in_a_correlated_subquery(session, kind):
    tables = sides(60, 50, 1.0, 1.0) | {"o": pa.table({"n": [0, 1, 3]})}
    register(session, tables, partitions=2)
    total = "SELECT COUNT(*) + SUM(r.t) FROM {} ASOF {} JOIN {} ON l.k = r.k AND l.t >= r.t"
    sql = f"SELECT n, ({total.format('(SELECT * FROM l WHERE v >= n) l', kind, 'r')} AND r.v <= n) FROM o"
    left, right = "(SELECT * FROM l WHERE v >= {0}) l", "(SELECT k, IF(v <= {0}, t, -1) AS u, t FROM r) r"
    each = total.format(left, kind, right).replace("l.t >= r.t", "l.t >= NULLIF(u, -1)")
    check(session, tables, sql, " UNION ALL ".join(f"SELECT {n}, ({each.format(n)})" for n in (0, 1, 3)))


def test_what_cannot_be_searched_is_refused(session):
    register(session, sides(5, 5))
    with pytest.raises(js.Error, match="one inequality between its sides, not 2"):
        session.sql("SELECT 1 FROM l ASOF JOIN r ON l.t >= r.t AND l.v > r.v")
