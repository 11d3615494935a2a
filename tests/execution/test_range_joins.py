"""Range and ASOF joins search sorted rows."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support.harness import check, configure, register, rows

TYPES = {
    "integer": lambda n: pa.array(n),
    "float": lambda n: pa.array(np.where(n % 97 == 0, np.nan, n / 8 - 20)),
    "text": lambda n: pa.array([f"{value:05}" for value in n]),
    "decimal": lambda n: pa.array([Decimal(int(value)) * 10**20 for value in n], pa.decimal128(30, 2)),
}
CONDITIONS = [
    "t BETWEEN lo AND hi",
    "l.g = r.g AND t > lo AND t <= hi",
    "lo < u AND hi > t AND l.g <> r.g",
]


def tables_of(kind):
    rng = np.random.default_rng(2)

    def column(numbers, convert=TYPES[kind]):
        return convert(numbers).take(pa.array(np.arange(len(numbers)), mask=rng.random(len(numbers)) < 0.05))

    points, starts = rng.integers(0, 900, 500), rng.permutation(800)[:400]
    ends = starts + np.where(rng.random(400) < 0.03, 300, rng.integers(-1, 6, 400))
    left = {
        "a": np.arange(500),
        "g": column(rng.integers(0, 4, 500), pa.array),
        "t": column(points),
        "u": column(points + 2),
    }
    right = {
        "b": np.arange(400),
        "g": column(rng.integers(1, 4, 400), pa.array),
        "lo": column(starts),
        "hi": column(abs(ends)),
    }
    return {"l": pa.table(left), "r": pa.table(right)}


@pytest.mark.parametrize("kind", TYPES)
def test_range_joins(session, kind):
    tables = tables_of(kind)
    register(session, tables, partitions=2)
    for join in ("INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"):
        for on in CONDITIONS + ["t < lo", "hi <= t"] * (join in ("SEMI", "ANTI")):
            columns = "a" if join in ("SEMI", "ANTI") else "a, b"
            profile = check(session, tables, f"SELECT /*+ ordered */ {columns} FROM l {join} JOIN r ON {on}")
            assert profile["joins"][0]["algorithm"] == "range"


@pytest.mark.parametrize("kind", ["integer", "text"])
def test_asof_joins(session, kind):
    tables = tables_of(kind)
    register(session, tables, partitions=2)
    for join in ("ASOF", "ASOF LEFT"):
        for on in ("t >= lo", "l.g = r.g AND t > lo", "lo >= t AND l.g = r.g", "t < lo"):
            profile = check(session, tables, f"SELECT a, b FROM l {join} JOIN r ON {on}")
            assert profile["joins"][0]["algorithm"] == "asof"


@pytest.mark.parametrize("join", ["FULL JOIN r ON t BETWEEN lo AND hi", "ASOF LEFT JOIN r ON l.g = r.g AND t > lo"])
def test_large_sides_in_little_memory(session, join):
    rng, starts = np.random.default_rng(0), np.arange(100_000) * 10
    tables = {
        "l": pa.table({"t": rng.integers(0, 10**6, 200_000), "g": rng.integers(0, 3, 200_000)}),
        "r": pa.table({"lo": starts, "hi": np.where(starts == 0, 10**6, starts + 14), "g": starts % 3}),
    }
    register(session, tables, partitions=2)
    configure(session, {"planner.memory.max_query_memory_per_node": "4MiB"})
    (measured,) = check(session, tables, f"SELECT COUNT(*), COUNT(lo), SUM(t - lo) FROM l {join}")["joins"]
    assert measured["spilled_bytes"] > 0


def test_an_asof_join_takes_the_same_of_tied_rows_under_every_plan(session):
    session.register("l", pa.table({"g": [1], "t": [5]}))
    sql, found = "SELECT z FROM l ASOF JOIN [{}] r ON l.g = r.g AND l.t >= r.t", set()
    for seed, strategy in enumerate(["shuffle", "broadcast", "gather"] * 2):
        tied = {"g": [1] * 9, "t": [3] * 9, "z": np.random.default_rng(seed).permutation(9)}
        session.register("r", pa.table(tied), partitions=3)
        found.update(session.sql(sql.format(strategy)).to_arrow()["z"].to_pylist())
    assert len(found) == 1


def test_an_asof_join_that_is_read_twice_agrees_with_itself(session):
    session.register("l", pa.table({"t": [5]}))
    session.register("r", pa.table({"t": [3] * 20, "z": range(20), "y": range(20)}), partitions=2)
    joined = "SELECT z, y FROM l ASOF JOIN r USING (t)"
    for sql in (
        f"WITH j AS ({joined}) SELECT a.z, b.y FROM j a, j b",
        f"SELECT y, (SELECT COUNT(*) FROM r WHERE r.z < j.z) FROM ({joined}) j",
    ):
        ((first, second),) = rows(session.sql(sql).to_arrow())
        assert first == second


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_of_tied_rows_the_greatest_matches(session, order):
    session.register("l", pa.table({"t": [5]}))
    session.register("r", pa.table({"t": [3, 3], "x": [None, 1], "y": [1, None], "nested": [[7], [7]]}).take(order))
    for selected, expected in {"x, y": (1, None), "COUNT(*)": (1,), "l.t": (5,), "nested": ([7],)}.items():
        assert rows(session.sql(f"SELECT {selected} FROM l ASOF JOIN r USING (t)").to_arrow()) == [expected]
