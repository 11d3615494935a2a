"""Runtime filters thin scans, and never change an answer."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from support.harness import check, register

ROWS = 400_000


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder, ids = tmp_path_factory.mktemp("facts"), np.arange(ROWS)

    def columns(ids):
        return {"id": ids, "sparse": ids * 2654435761 % 2**61, "text": pa.array(ids).cast(pa.string()), "x": ids / 4}

    pq.write_table(pa.table(columns(ids) | {"g": ids % 50}), folder / "0.parquet", row_group_size=ROWS // 8)
    return {
        "facts": str(folder),
        "few": pa.table(columns(np.arange(1000, 9000, 8))),
        "all_g": pa.table({"g": range(50)}),
    }


def facts_scan(profile):
    return next(scan for scan in profile["scans"] if scan["table"] == "facts")


@pytest.mark.parametrize("strategy", ["broadcast", "shuffle", "routed"])
@pytest.mark.parametrize("key", ["id", "sparse", "text", "x"])
def test_absent_keys_are_dropped_before_any_exchange(session, request, tables, strategy, key):
    if strategy == "routed":
        request.getfixturevalue("routed")
    register(session, tables, partitions=2)
    session.set("planner.join_strategy", strategy.replace("routed", "shuffle"))
    profile = check(session, tables, f"SELECT SUM(facts.id) FROM facts JOIN few USING ({key})")
    assert facts_scan(profile)["rows_out"] < 0.03 * ROWS
    assert max(exchange["rows"] for exchange in profile["exchanges"]) < 0.03 * ROWS
    if key == "id":
        assert facts_scan(profile) == {"table": "facts", "rows_read": ROWS // 8, "rows_out": 1000}


def test_filters_pass_through_groups_and_show_in_the_plan(session, tables):
    register(session, tables, partitions=2)
    sql = "SELECT SUM(n) FROM (SELECT id, COUNT(*) AS n FROM facts GROUP BY id) t JOIN few USING (id)"
    plan = str(session.sql(sql).explain())
    assert " build RFs:RF0 id->[id]\n" in plan and "PhysicalOlapScan[facts] apply RFs: RF0\n" in plan
    assert facts_scan(check(session, tables, sql))["rows_out"] == 1000
    session.set("planner.enable_runtime_filter", False)
    assert "RF" not in str(session.sql(sql).explain())


@pytest.mark.parametrize(
    "source",
    [
        "facts LEFT JOIN few USING (id)",
        "facts ANTI JOIN few USING (id)",
        "facts JOIN all_g USING (g)",
        "(SELECT id FROM facts ORDER BY id DESC LIMIT 395000) t JOIN few USING (id)",
        "(SELECT COALESCE(facts.g, 1008) AS id FROM all_g LEFT JOIN facts ON all_g.g = facts.id) t"
        " JOIN [broadcast] few USING (id)",
    ],
)
def test_rows_that_matter_are_kept(session, tables, source):
    register(session, tables, partitions=2)
    scan = facts_scan(check(session, tables, f"SELECT COUNT(*) FROM {source}"))
    assert scan["rows_out"] == ROWS or "COALESCE" in source


@pytest.mark.parametrize("kind", ["parquet", "delta"])
def test_the_row_groups_that_a_filter_leaves_are_shared_out(session, tmp_path, kind):
    days = np.arange(600_000) // 600
    facts = pa.table({"day": days + 20_000, "v": days % 7})
    if kind == "parquet":
        pq.write_table(facts, tmp_path / "0.parquet", row_group_size=20_000)
    for start in range(0, len(facts), 30_000) if kind == "delta" else ():
        write_deltalake(tmp_path, facts.slice(start, 30_000), mode="append")
    calendar = pa.table({"day": np.arange(50_000), "year": np.arange(50_000) // 365})
    register(session, {"facts": str(tmp_path), "calendar": calendar})
    sql = "SELECT SUM(v) FROM facts JOIN calendar USING (day) WHERE year = 55"
    profile = check(session, {"facts": facts, "calendar": calendar}, sql)
    (join,) = profile["joins"]
    assert sum(join["partition_rows"]) > 219_000 and max(join["partition_rows"]) < 0.6 * sum(join["partition_rows"])
    estimated = next(one for one in profile["operators"] if "hashJoin" in one["label"])["estimated_rows"]
    assert 219_000 / 1.5 < estimated < 219_000 * 1.5
