"""WITH RECURSIVE gives DuckDB's rows, under every plan and budget."""

import os
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.harness import check, configure, register, rows

import joinshuffle as js
from joinshuffle.optimizer.rules import recursive_terms

TABLES = {"e": pa.table({"a": [1, 1, 2, 3, 4, 4, None, 6], "b": [2, 3, 4, 4, 1, 5, 1, None], "s": list("pqrstuvw")})}
COUNTER = "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < {}) "
REACH = "WITH RECURSIVE t(n) AS (SELECT 1 UNION SELECT b FROM t JOIN e ON a = n) "
TINY = {"planner.memory.max_query_memory_per_node": "1MiB", "exec.max_hash_table_size": 3}

QUERIES = [
    COUNTER.format(19) + "SELECT n FROM t",
    COUNTER.format(3) + "SELECT COUNT(*) FROM t x, t y WHERE x.n < y.n AND y.n IN (SELECT n + 1 FROM t)",
    REACH + "SELECT a, (SELECT COUNT(*) FROM t WHERE n < a) FROM e",
    REACH + "SELECT n FROM t WHERE n = 5",
    "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1.6 FROM t WHERE n < 5) FROM t",
    "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT 2.5) FROM t",
    "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT x.n + y.n FROM t x, t y WHERE x.n < 5) FROM t",
    "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n FROM t WHERE FALSE) FROM t",
    "WITH RECURSIVE t(n) AS (SELECT 1 WHERE FALSE UNION SELECT 5 FROM (SELECT COUNT(*) c FROM t) WHERE c = 0) FROM t",
    "WITH RECURSIVE t(n, m) AS (SELECT a, a FROM e UNION SELECT m, m FROM t) FROM t",
    "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t) SELECT n * 2 FROM t LIMIT 3 OFFSET 1",
    "WITH RECURSIVE e AS (SELECT a FROM e WHERE a = 6 UNION ALL SELECT a + 1 FROM e WHERE a < 8) FROM e",
    "WITH RECURSIVE t(n) AS ((WITH u AS (SELECT 3 m) SELECT 1 UNION ALL SELECT n + 1 FROM t, u WHERE n < m)) FROM t",
    """WITH RECURSIVE up AS (FROM e WHERE a < b), t(n, path) AS (SELECT 1, '' UNION ALL SELECT b, path || s FROM t
       JOIN up ON a = n), u(m) AS (SELECT MAX(n) FROM t UNION SELECT m - 2 FROM u WHERE m IN (SELECT n FROM t))
       FROM t FULL JOIN u ON n = m""",
    """WITH RECURSIVE t(n) AS (SELECT 1 UNION (WITH RECURSIVE u(m) AS (SELECT n FROM t UNION
       SELECT m + 1 FROM u WHERE m % 3 > 0) SELECT m + 1 FROM u WHERE m < 5)) FROM t""",
]


@pytest.mark.parametrize("sql", QUERIES, ids=range(len(QUERIES)))
def test_as_duckdb(session, sql):
    register(session, TABLES, partitions=2)
    check(session, TABLES, sql)


TERMS = [
    "SELECT b, {next} FROM t JOIN e ON a = n WHERE {go}",
    "SELECT b, {next} FROM t LEFT JOIN (FROM e WHERE b % 3 > 0) ON a = n WHERE {go}",
    "SELECT m, {next} FROM t JOIN (SELECT a, MAX(b) m FROM e GROUP BY a) ON a = n WHERE {go}",
    "SELECT y.b, {next} FROM e x JOIN e y ON x.b = y.a JOIN t ON x.a = n WHERE {go}",
    "SELECT b, MIN({next}) FROM t JOIN e ON a = n WHERE {go} GROUP BY b",
    "SELECT (SELECT MIN(b) FROM e WHERE a > n), {next} FROM t WHERE {go}",
    "SELECT b, 3 FROM e WHERE a IN (SELECT n FROM t WHERE d < 3 AND {go})",
    "(SELECT b, {next} FROM t JOIN e ON a = n WHERE {go} UNION ALL SELECT a, {next} FROM t JOIN e ON b = n WHERE {go})",
]
READERS = ["FROM t", "SELECT d, COUNT(*) FROM t GROUP BY d", "SELECT COUNT(*) FROM t x JOIN t y USING (n)"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("JOINSHUFFLE_SEEDS", len(TERMS)))))
def test_random_recursions(session, monkeypatch, seed):
    rng = random.Random(seed)
    nodes = [None, *range(rng.randint(4, 9))]
    tables = {"e": pa.table({name: pa.array(rng.choices(nodes, k=14), pa.int64()) for name in "ab"})}
    register(session, tables, partitions=rng.randint(1, 3))
    configure(session, TINY if seed % 2 else {})
    session.set("planner.join_strategy", rng.choice(["auto", "shuffle", "broadcast", "gather"]))
    if rng.random() < 0.5:  # The table is then scanned in its partitions in each round, as a large one is.
        monkeypatch.setattr(recursive_terms, "_GATHERED_ROWS", 0)
    session.set("planner.enable_hashjoin", rng.random() < 0.8)
    union, step, go = rng.choice([("UNION", "d", "TRUE"), ("UNION", "d + 1", "d < 2"), ("UNION ALL", "d + 1", "d < 3")])
    term = TERMS[seed % len(TERMS)].format(next=step, go=go)
    anchor = f"SELECT a, 0 FROM e WHERE a < {rng.randint(1, 4)}"
    check(session, tables, f"WITH RECURSIVE t(n, d) AS ({anchor} {union} {term}) {rng.choice(READERS)}")


def test_rounds_larger_than_the_budget_stay_on_the_cluster(session):
    ids = np.arange(1, 300_000)
    tables = {"e": pa.table({"a": ids // 100, "b": ids})}
    register(session, tables, partitions=2)
    session.set("planner.memory.max_query_memory_per_node", "1MiB")
    sql = "WITH RECURSIVE t(n) AS (SELECT 0 UNION SELECT b FROM t JOIN e ON a = n) SELECT COUNT(*), SUM(n) FROM t"
    (recursion,) = check(session, tables, sql)["recursions"]
    assert recursion["round_rows"] == [99, 9_900, 290_000, 0]


def test_the_limit_on_rounds(session):
    session.set("exec.max_recursion_rounds", 3)
    assert session.sql(COUNTER.format(4) + "FROM t").to_arrow().num_rows == 4
    with pytest.raises(js.Error, match=r'"t" still gave new rows after 3 rounds.*exec.max_recursion_rounds'):
        session.sql(COUNTER.format(5) + "FROM t").to_arrow()


def test_the_plan_and_the_profile(session, tmp_path):
    pq.write_table(TABLES["e"], tmp_path / "e.parquet")
    session.register("e", str(tmp_path / "e.parquet"))
    frame = session.sql(REACH + "FROM t UNION ALL FROM t")
    for text in (str(frame.explain()), frame.explain().details(), str(frame.analyze())):
        for label in ("RecursiveUnion[t]", "UnionAnchor", "UnionProducer", "Materialize", "CTEConsumer[t]"):
            assert text.count(label) == 1
        assert text.count("PhysicalWorkTableReference[t]") == 2
    profile = frame.profile.to_dict()
    assert [(r["rounds"], r["rows"], r["round_rows"]) for r in profile["recursions"]] == [(4, 5, [2, 1, 1, 0])]
    assert [scan["rows_read"] for scan in profile["scans"]] == [8]
    assert "4 rounds" in str(frame.profile)


def test_every_way_to_take_the_rows(session, tmp_path):
    register(session, TABLES)
    frame, want = session.sql(REACH + "FROM t"), [1, 2, 3, 4, 5]
    assert sorted(frame.to_dask().compute()["n"]) == want
    frame.to_parquet(tmp_path / "out")
    assert sorted(pq.read_table(tmp_path / "out")["n"].to_pylist()) == want
    assert sorted(frame.persist().to_arrow()["n"].to_pylist()) == want
    session.register("v", frame)
    assert rows(session.sql("SELECT COUNT(*) FROM v x JOIN v y USING (n)").to_arrow()) == [(5,)]
    assert session.table("e").filter(f"b IN ({REACH} FROM t)").to_arrow().num_rows == 7


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("SELECT n FROM t", "must have the form"),
        ("SELECT n FROM t UNION ALL SELECT 1", "must have the form"),
        ("SELECT 1 EXCEPT SELECT n FROM t", "must have the form"),
        ("SELECT 1 UNION ALL SELECT n FROM t LIMIT 3", "no ORDER BY or LIMIT"),
        ("SELECT 1 UNION ALL SELECT n, n FROM t", "1 and 2 columns"),
        ("SELECT NULL UNION ALL SELECT 1 FROM t", r"CAST\(NULL AS"),
        ("SELECT a UNION SELECT n FROM t", "WITH RECURSIVE that reads a column of an enclosing query"),
    ],
)
def test_refusals(session, body, message):
    register(session, TABLES)
    with pytest.raises(js.Error, match=message):
        session.sql(f"SELECT (WITH RECURSIVE t(n) AS ({body}) SELECT MAX(n) FROM t) FROM e")
