"""Connecting, registering, collecting, and what bad input says."""

import json
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.harness import check, register, rows, shop

import joinshuffle as js
from joinshuffle.execution.driver.run import Run


def test_sessions_keep_apart_and_leave_the_client_running(client):
    with js.connect(client) as one, js.connect(client.scheduler.address) as other:
        one.register("t", pa.table({"k": [1]}))
        one.set("planner.join_strategy", "GATHER")
        assert (one.settings["planner.join_strategy"], other.settings["planner.join_strategy"]) == ("gather", "auto")
        with pytest.raises(js.Error, match='"t"'):
            other.table("t")
        frame = one.table("T")
    assert (client.status, other.client.status) == ("running", "closed")
    with pytest.raises(js.Error, match="closed"):
        frame.to_arrow()


def test_a_frame_keeps_its_table_when_the_name_is_registered_again(session):
    session.register("t", pa.table({"k": [1]}))
    old = session.table("t")
    session.register("t", pa.table({"k": ["new"]}))
    assert (rows(old.to_arrow()), rows(session.table("t").to_arrow())) == ([(1,)], [("new",)])


def test_each_run_sees_the_files_as_they_are(session, tmp_path):
    pq.write_table(pa.table({"k": [1]}), tmp_path / "a.parquet")
    session.register("t", tmp_path)
    frame = session.sql("SELECT SUM(k) FROM t")
    assert rows(frame.to_arrow()) == [(1,)]
    pq.write_table(pa.table({"k": [10]}), tmp_path / "b.parquet")
    assert rows(frame.to_arrow()) == [(11,)]


def test_a_first_run_sees_what_has_changed_since_the_frame_was_made(session, tmp_path):
    pd.DataFrame({"k": [1]}).to_parquet(tmp_path / "a.parquet")
    session.register("t", tmp_path)
    session.register("v", session.sql("FROM t"))
    frames = [session.sql(f"SELECT {what} AS n FROM {name}") for what, name in [("SUM(k)", "t"), ("SUM(k)", "v")]]
    frames.append(session.sql("SELECT HASHAMP() AS n"))
    pd.DataFrame({"k": [5]}).to_parquet(tmp_path / "b.parquet")
    session.set("exec.shuffle_partitions", 7)
    assert [frame.to_arrow()["n"].to_pylist() for frame in frames] == [[6]] * 3


def test_integers_with_nulls_stay_exact_in_pandas(session):
    register(session, {"l": pd.DataFrame({"k": [1, 2]}), "r": pd.DataFrame({"k": [1], "n": [2**60 + 1]})})
    result = session.sql("SELECT n FROM l LEFT JOIN r USING (k) ORDER BY k").to_pandas()
    assert result["n"].tolist() == [2**60 + 1, pd.NA]


@pytest.mark.parametrize("stored", [False, True])
def test_a_categorical_keeps_its_categories(session, tmp_path, stored):
    grades = pd.Categorical(["high", "low", "mid"], ["low", "mid", "high", "max"], ordered=True)
    frame = pd.DataFrame({"k": [1, 2, 3], "grade": grades})
    frame.to_parquet(tmp_path / "t.parquet")
    session.register("t", tmp_path if stored else frame, partitions=2)
    result = session.sql("SELECT a.grade FROM t a JOIN [shuffle] t b USING (k) ORDER BY k").to_pandas()
    pd.testing.assert_series_equal(result["grade"], frame["grade"])


def test_a_local_table_is_sent_once(session, monkeypatch):
    sends, scatter = [], session.client.scatter
    monkeypatch.setattr(session.client, "scatter", lambda data, **how: sends.extend(data) or scatter(data, **how))
    session.register("t", pa.table({"k": range(1000)}), partitions=3)
    for _ in range(2):
        assert rows(session.sql("SELECT COUNT(*) FROM t a JOIN t b USING (k)").to_arrow()) == [(1000,)]
    assert len(sends) == 3


def test_explain_moves_no_data_and_the_statement_prints_the_same(session, monkeypatch):
    register(session, shop(), partitions=3)
    sql = "SELECT name FROM orders JOIN /+shuffle/ customers c ON c.id = customer"
    with monkeypatch.context() as patched:
        patched.delattr(Run, "finish")
        explanation = session.sql(sql).explain()
    assert explanation.hint_log.used == ["[shuffle]_1"]
    assert session.sql(f"EXPLAIN SHAPE PLAN {sql}").to_arrow()[0].to_pylist() == str(explanation).splitlines()


def test_the_profile_is_measured(session, tmp_path):
    pq.write_table(pa.table({"k": range(10_000)}), tmp_path / "t.parquet", row_group_size=1000)
    tables = {"big": str(tmp_path), "small": pa.table({"k": [2, 2, 3, 9]})}
    register(session, tables, partitions=2)
    profile = check(session, tables, "SELECT big.k FROM big LEFT JOIN [broadcast] small USING (k) WHERE big.k < 1500")
    assert json.loads(json.dumps(profile)) == profile
    assert profile["scans"][0] == {"table": "big", "rows_read": 2000, "rows_out": 1500}
    assert [(exchange["kind"], exchange["rows"]) for exchange in profile["exchanges"]] == [("replicated", 4)]
    (join,) = profile["joins"]
    assert (join["build_tables"], join["output_rows"], join["partition_rows"]) == (["small"], 1501, [1504, 4])
    assert join["skew"] == pytest.approx(100 * (1 - 754 / 1504))


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT k * k FROM t", "(?i)overflow"),
        ("SELECT SUM(d) FROM t", "(?i)overflow"),
        ("SELECT COUNT(*) FROM t a JOIN [shuffle] t b ON CAST(a.s AS INT) = b.k", "x9"),
        ("SELECT COUNT(*) FROM t a JOIN t b ON a.s = b.k", "CAST"),
    ],
)
@pytest.mark.parametrize("transport", ["blocks", "routed"])
def test_a_failure_on_a_worker_names_its_cause(session, request, transport, sql, cause):
    if transport == "routed":
        request.getfixturevalue("routed")
    table = pa.table({"k": [1, 2**62], "s": ["1", "x9"], "d": pa.array([9 * 10**37] * 2, pa.decimal128(38, 0))})
    session.register("t", table, partitions=2)
    with pytest.raises(js.Error, match=cause):
        session.sql(sql).to_arrow()
    assert rows(session.sql("SELECT COUNT(*) FROM t").to_arrow()) == [(2,)]


@pytest.mark.parametrize(("name", "value"), [("planner.join_stratgy", "auto"), ("exec.shuffle_partitions", 0)])
def test_a_bad_setting_is_refused(session, name, value):
    with pytest.raises(js.Error, match=name[:12]):
        session.set(name, value)


def test_a_script_without_a_main_guard_is_silent_and_on_loopback(tmp_path):
    (tmp_path / "job.py").write_text("""
import joinshuffle as js, numpy as np, psutil, pyarrow as pa
session = js.connect()
session.register("t", pa.table({"k": np.arange(3_000_000)}))
assert session.sql("SELECT COUNT(*) AS n FROM t a JOIN [shuffle] t b USING (k)").to_pandas().n[0] == 3_000_000
assert {c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
frame = session.sql("SELECT 1 AS k").to_pandas()
merged = js.merge(frame, frame)  # which outlives the session
session.close()
assert len(merged.compute()) == 1
""")
    done = subprocess.run([sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_null_interval_is_missing_in_pandas(session):
    frame = session.sql("SELECT * FROM (VALUES (1, INTERVAL 2 DAY), (2, NULL)) t(k, span) ORDER BY k").to_pandas()
    assert frame.span.isna().tolist() == [False, True] and frame.span[0].days == 2


def test_options_of_files_are_refused_for_a_frame(session):
    with pytest.raises(js.Error, match="for files"):
        session.register("t", session.sql("SELECT 1 AS a"), csv={"header": False})
