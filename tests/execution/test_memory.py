"""Operators give the same rows in any amount of memory, and keep to it."""

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support.harness import check, configure, duck, register, rows

import joinshuffle as js
from joinshuffle.columns.batch import Batch
from joinshuffle.execution.driver import collect
from joinshuffle.execution.memory.account import Account, Reservation
from joinshuffle.optimizer.physical.sizing import Sizing

BUDGET = "planner.memory.max_query_memory_per_node"
KINDS = ["INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"]


def padded(keys, seed=0, width=60):
    rng = np.random.default_rng(seed)
    pad = pc.utf8_lpad(pa.array(rng.permutation(len(keys))).cast(pa.string()), width, "0")
    return pa.table(
        {"k": pa.array(keys, mask=rng.random(len(keys)) < 0.02), "v": rng.integers(0, 1000, len(keys)), "pad": pad}
    )


@pytest.fixture(scope="module")
def sides():
    rng = np.random.default_rng(5)
    return {"l": padded(rng.integers(0, 100_000, 150_000), 1), "r": padded(rng.integers(50_000, 150_000, 100_000), 2)}


def totals(kind, on="l.k = r.k AND l.pad < r.pad"):
    right = "0" if kind in ("SEMI", "ANTI") else "r.v"
    return (
        f"SELECT COUNT(*), COUNT(l.v), SUM(l.v), SUM({right}), SUM(l.v * {right}) FROM l {kind} JOIN [gather] r ON {on}"
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_hash_join_degrades_in_order(session, sides, kind):
    register(session, sides)
    seen = []
    for budget in (256 << 20, 12 << 20, 1 << 20):
        session.set(BUDGET, budget)
        (join,) = check(session, sides, totals(kind))["joins"]
        assert 0 < join["peak_bytes"] <= budget
        seen.append(join)
    assert [join["mode"] for join in seen[:2]] == ["in_memory", "grace"]
    assert 0 == seen[0]["spilled_bytes"] < seen[1]["spilled_bytes"] < seen[2]["spilled_bytes"]


def test_parts_that_are_still_too_large_are_split_again(session, sides):
    register(session, sides)
    session.set("exec.max_hash_table_size", 3000)
    assert check(session, sides, totals("FULL"))["joins"][0]["mode"] == "recursive"


@pytest.mark.parametrize("algorithm", ["hash", "merge"])
@pytest.mark.parametrize("kind", KINDS)
def test_one_key_too_large_on_both_sides(session, kind, algorithm):
    keys = np.concatenate([np.zeros(1500, np.int64), np.arange(200)])
    tables = {"l": padded(keys, 1, width=1000), "r": padded(keys * 2, 2, width=1000)}
    register(session, tables)
    configure(session, {BUDGET: "1MiB", "planner.enable_hashjoin": algorithm == "hash"})
    on = "l.k = r.k AND l.v > r.v + 300"
    sql = totals(kind, on).replace("COUNT(*)", "MAX(l.pad)" if kind in ("SEMI", "ANTI") else "MAX(l.pad), MAX(r.pad)")
    if kind in ("SEMI", "ANTI"):
        session.set("exec.max_hash_table_size", 500)
    (join,) = check(session, tables, sql.replace("l.v > r.v + 300", "l.v > r.v + 990"))["joins"]
    assert join["algorithm"] == algorithm
    assert join["mode"] == "bailout" or (algorithm == "merge" and kind in ("SEMI", "ANTI"))


@pytest.mark.parametrize("kind", KINDS)
def test_the_merge_join_spills(session, sides, kind):
    register(session, sides)
    configure(session, {BUDGET: "2MiB", "planner.enable_hashjoin": False})
    (join,) = check(session, sides, totals(kind, "l.k = r.k AND l.v % 2 = r.v % 2 AND l.pad < r.pad"))["joins"]
    assert (join["algorithm"], join["spilled_bytes"] > 0) == ("merge", True)


def test_probe_rows_that_cannot_match_stay_off_the_disk(session, sides):
    tables = {"l": padded(np.arange(10**6, 10**6 + 400_000)), "r": sides["r"]}
    register(session, tables)
    session.set(BUDGET, "4MiB")
    (join,) = check(session, tables, totals("LEFT"))["joins"]
    assert 0 < join["spilled_bytes"] < 1.5 * tables["r"].nbytes


def test_the_smaller_side_of_a_spilled_pair_builds(session, sides):
    tables = {"l": sides["l"].slice(0, 3000), "r": sides["r"]}
    register(session, tables)
    session.set(BUDGET, "2MiB")
    (join,) = check(session, tables, totals("FULL"))["joins"]
    assert join["mode"] == "grace" and "sides reversed" in join["changes"][0]


@pytest.mark.parametrize(
    ("on", "strategy", "note"),
    [("l.k = r.k", "shuffle", "does not fit"), ("l.k + r.k = 99999", "broadcast", "streamed")],
)
def test_memory_wins_over_a_broadcast(session, sides, on, strategy, note):
    tables = {"l": sides["l"].slice(0, 40), "r": sides["r"]}
    register(session, tables, partitions=2)
    configure(session, {BUDGET: "1MiB", "planner.join_strategy": "broadcast"})
    sql = f"SELECT /*+ ordered */ l.v, r.pad FROM l LEFT JOIN r ON {on}"
    assert "Replicated" in str(session.sql(sql).explain())
    (join,) = check(session, tables, sql)["joins"]
    assert join["strategy"] == strategy and note in join["changes"][0]


def test_memory_estimation_replans_with_sorting(session, sides):
    register(session, sides, partitions=2)
    sql = "SELECT l.pad, COUNT(*) FROM l JOIN r ON l.k = r.k AND l.pad < r.pad GROUP BY 1"
    session.set("planner.memory.enable_memory_estimation", True)
    assert "hashJoin" in str(session.sql(sql).explain())
    session.set(BUDGET, "1MiB")
    assert all(name in str(session.sql(sql).explain()) for name in ("mergeJoin", "streamAgg"))
    check(session, sides, sql)


@pytest.mark.parametrize("hashing", [True, False])
@pytest.mark.parametrize("partitions", [1, 3])
def test_groups_spill(session, sides, hashing, partitions):
    register(session, sides, partitions=partitions)
    configure(session, {BUDGET: "1MiB", "planner.enable_hashagg": hashing, "exec.shuffle_partitions": 2})
    frame = session.sql("SELECT k, COUNT(*), SUM(v), MIN(pad) FROM l GROUP BY k")
    check(session, sides, "SELECT k, COUNT(*), SUM(v), MIN(pad) FROM l GROUP BY k")
    assert "spilled" in str(frame.analyze())


@pytest.mark.parametrize("order", ["k DESC NULLS FIRST, pad", "pad", "v, pad LIMIT 60000 OFFSET 5"])
def test_sorts_spill_and_large_ones_are_not_gathered(session, sides, order):
    register(session, sides, partitions=3)
    session.set(BUDGET, "1MiB")
    profile = check(session, sides, f"SELECT * FROM l ORDER BY {order}", ordered=True)
    assert [exchange["kind"] for exchange in profile["exchanges"]] == ["gather" if "LIMIT" in order else "range"]


@pytest.mark.parametrize("estimate", ["right", "too small"])
def test_a_result_too_large_for_task_results_comes_in_parts(session, sides, monkeypatch, estimate):
    monkeypatch.setattr(Sizing, "block_bytes", 1 << 20)
    register(session, sides, partitions=2)
    where = "" if estimate == "right" else "WHERE v + 1 > 0 AND v + 2 > 0 AND v + 3 > 0 AND v + 4 > 0"
    assert session.sql(f"SELECT * FROM l {where}").to_arrow() == sides["l"]


def test_a_result_too_large_for_the_client_is_refused(session, sides, monkeypatch):
    monkeypatch.setattr(collect, "client_room", lambda: 20 << 20)
    register(session, sides, partitions=2)
    with pytest.raises(js.Error, match=r"to_parquet.*to_dask"):
        session.sql("SELECT * FROM l, r").to_arrow()
    assert session.sql("SELECT * FROM l, r WHERE l.k + l.v = l.k + 2000").to_arrow().num_rows == 0


def test_queries_share_one_account():
    account = Account(100)
    first, second = (Reservation(account, [(query, 70)], least=5) for query in "ab")
    assert [first.resize(71), first.resize(70), second.resize(31), second.resize(30)] == [False, True, False, True]
    assert Reservation(account, least=5).resize(5)
    del first
    assert account.used == 30


def test_settings_have_layers(session, client):
    name = "exec.min_hash_table_size"
    with js.connect(client) as other, dask.config.set({"joinshuffle.exec.min-hash-table-size": 1}):
        steps = [
            ("SHOW SETTINGS", 1, 1),
            (f"ALTER SYSTEM SET `{name}` = 2", 2, 2),
            (f"SET {name} TO 3", 3, 2),
            (f"ALTER SESSION SET {name} = '4';", 4, 2),
            (f"RESET {name}", 2, 2),
            ("ALTER SYSTEM RESET ALL", 1, 1),
        ]
        for statement, ours, theirs in steps:
            assert (name, str(ours)) in [row[:2] for row in rows(session.sql(statement).to_arrow())]
            assert (session.settings[name], other.settings[name]) == (ours, theirs)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        (f"SET {BUDGET} = '1KiB'", "at least 1MiB"),
        ("SET exec.max_hash_table_size = -1", "0 to"),
        ("SET x", '"="'),
        ("RESET nope", "nope"),
    ],
)
def test_a_bad_command_is_refused(session, statement, cause):
    with pytest.raises(js.Error, match=cause):
        session.sql(statement)


def test_files_sort_in_row_order_and_replace_only_when_asked(session, sides, tmp_path):
    register(session, sides, partitions=3)
    out = tmp_path / "new" / "out"
    session.sql("SELECT * FROM r WHERE FALSE").to_parquet(out)
    assert pq.read_table(out) == sides["r"].slice(0, 0)
    with pytest.raises(js.Error, match="overwrite"):
        session.table("l").to_parquet(out)
    session.sql("SELECT * FROM l ORDER BY pad").to_parquet(out, overwrite=True)
    assert len(list(out.iterdir())) > 1
    assert pa.concat_tables(map(pq.read_table, sorted(out.iterdir()))) == sides["l"].sort_by("pad")
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT CAST(pad || 'x' AS INT) AS n FROM l", "cast"),
        ("SELECT k, k FROM l", "Two columns"),
        ("SELECT k FROM l", "notes"),
    ],
)
def test_a_failed_write_leaves_what_was_there(session, sides, tmp_path, sql, cause):
    register(session, sides, partitions=3)
    session.table("r").to_parquet(tmp_path / "out")
    if cause == "notes":
        (tmp_path / "out" / "notes.txt").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(js.Error, match=f"(?i){cause}"):
        session.sql(sql).to_parquet(tmp_path / "out", overwrite=True)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_long_chain_of_joins_is_cut(session):
    keys = np.arange(100_000)
    tables = {"m": pa.table({"k": keys * 7, "v": keys[::-1] * 7})}
    register(session, tables, partitions=2)
    configure(session, {BUDGET: "32MiB", "planner.join_strategy": "broadcast"})
    joins = " ".join(f"LEFT JOIN m t{n + 1} ON t{n + 1}.k = t{n}.v" for n in range(6))
    profile = check(session, tables, f"SELECT SUM(t6.v - t0.k) FROM m t0 {joins}")
    assert "materialized" in [exchange["kind"] for exchange in profile["exchanges"]]
    assert {join["mode"] for join in profile["joins"]} == {"in_memory"}


def test_a_wide_file_is_read_in_bands(session, tmp_path):
    table = pa.table({f"c{n}": np.arange(140_000) + n for n in range(40)})
    pq.write_table(table, tmp_path / "t.parquet")
    session.register("t", tmp_path)
    session.set(BUDGET, "64MiB")
    frame = session.table("t")
    assert frame.to_arrow() == table and "spilled" in str(frame.profile)


def test_slices_are_not_charged_for_their_whole_dictionary():
    entries = pa.array([f"{n:0100}" for n in range(3000)], pa.large_string())
    batch = Batch({0: pa.DictionaryArray.from_arrays(np.arange(6000, dtype=np.int32) // 2, entries)}, 6000)
    assert 3 <= len(list(batch.pieces(100_000))) <= 10


@pytest.mark.parametrize("groups", [3, 50_000])
def test_a_limit_for_each_row_spills(session, sides, groups):
    register(session, sides, partitions=2)
    session.set(BUDGET, "1MiB")
    sql = f"""SELECT g.k, v, pad FROM (SELECT DISTINCT k % {groups} AS k FROM r) g,
              LATERAL (SELECT v, pad FROM l WHERE l.k % {groups} = g.k ORDER BY v, pad LIMIT 9000 OFFSET 2)"""
    assert "spill" in [finding["kind"] for finding in check(session, sides, sql)["findings"]]


@pytest.mark.parametrize("order", ["real DESC, id", "whole NULLS FIRST, real, id", "rare DESC, word, id"])
def test_a_sort_of_more_rows_than_the_cache_holds(session, order):
    rng, size = np.random.default_rng(2), 700_000
    columns = {
        "id": rng.permutation(size),
        "real": rng.choice([-0.0, 0.0, np.nan, -np.inf, *rng.normal(0, 1e9, 400)], size),
        "whole": pa.array(rng.integers(-(2**63), 2**63, size), mask=rng.random(size) < 0.3),
        "rare": rng.random(size) < 0.001,
        "word": rng.choice(["b", "a", ""], size),
    }
    tables, sql = {"t": pa.table(columns)}, f"SELECT id FROM t ORDER BY {order}"
    register(session, tables, partitions=1)
    session.set("exec.shuffle_partitions", 1)
    assert session.sql(sql).to_arrow().equals(duck(tables).sql(sql).to_arrow_table())
