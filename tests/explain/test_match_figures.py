"""A profile says what became of each join's probe rows, and which keys made it explode."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.harness import configure, register
from support.match_counts import assert_matches_counted

KINDS = ["INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"]
SETTINGS = [
    {},
    {"planner.join_strategy": "shuffle", "planner.enable_hashjoin": False},
    {"planner.join_strategy": "broadcast", "exec.max_hash_table_size": 300},
    {"planner.join_strategy": "shuffle", "exec.max_hash_table_size": 100},
    {"planner.memory.max_query_memory_per_node": "1MiB", "planner.enable_runtime_filter": False},
]


def only_join(session, sql):
    (join,) = session.sql(sql).analyze().to_dict()["joins"]
    return join


def side(rng, rows, value):
    keys = np.where(rng.random(rows) < 0.05, 7, rng.integers(0, 900, rows))
    return pa.table({"k": pa.array(keys, mask=rng.random(rows) < 0.05), value: rng.integers(0, 50, rows)})


@pytest.mark.parametrize("seed", range(int(os.environ.get("JOINSHUFFLE_SEEDS", len(SETTINGS)))))
def test_the_counts_are_exact_under_every_plan(session, seed):
    rng = np.random.default_rng(seed)
    tables = {"l": side(rng, 1200, "v"), "r": side(rng, 700, "w")}
    register(session, tables, partitions=2)
    configure(session, SETTINGS[seed % len(SETTINGS)])
    for kind in KINDS:
        on = rng.choice(["l.k = r.k", "l.k = r.k AND v < w", "l.k BETWEEN r.k AND r.k + 1", "l.k + r.k = 800"])
        join = only_join(session, f"SELECT /*+ BUILD({rng.choice(['l', 'r'])}) */ * FROM l {kind} JOIN r ON {on}")
        assert_matches_counted(join, tables, on, may_stop_early=kind in ("SEMI", "ANTI") and on != "l.k = r.k")


@pytest.mark.parametrize(
    ("kind", "build", "entries"),
    [("FULL", "r", 500), ("SEMI", "r", 2**30), ("ANTI", "l", 2**30), ("SEMI", "l", 500)],
)
def test_rows_of_split_keys_count_once(session, routed, kind, build, entries):
    ids = np.arange(30_000)
    tables = {
        "l": pa.table({"k": np.r_[np.where(ids % 2, -1, ids), [-2] * 3]}),
        "r": pa.table({"k": np.r_[np.where(ids % 3, ids // 2, -2), [-1] * 2]}),
    }
    register(session, tables, partitions=2)
    session.set("planner.join_strategy", "shuffle")
    configure(session, {"exec.shuffle_partitions": 4, "exec.max_hash_table_size": entries})
    session.set("planner.enable_runtime_filter", False)
    join = only_join(session, f"SELECT /*+ BUILD({build}) */ COUNT(*) FROM l {kind} JOIN r ON l.k = r.k")
    assert {key["side"] for key in join["hot_keys"] if key["split"]} == {"probe", "build"}
    assert_matches_counted(join, tables, "l.k = r.k")


@pytest.mark.parametrize("entries", [2, 2**30])
def test_an_asof_join_matches_at_most_once(session, entries):
    register(session, {"l": pa.table({"t": [1, 5, 9, None]}), "r": pa.table({"t": [2, 3, 3, 8]})})
    session.set("exec.max_hash_table_size", entries)
    join = only_join(session, "SELECT * FROM l ASOF JOIN r ON l.t >= r.t")
    assert (join["probe_rows"], join["unmatched_probe_rows"], join["multiply_matched_probe_rows"]) == (4, 2, 0)


def test_rows_that_never_reach_the_join_are_shown(session, tmp_path):
    pq.write_table(pa.table({"k": np.arange(10_000)}), tmp_path / "l.parquet", row_group_size=1000)
    register(session, {"l": str(tmp_path / "l.parquet"), "r": pa.table({"k": np.r_[0:3000:2, 0:20:2]})})
    profile = session.sql("SELECT * FROM l JOIN [broadcast] r USING (k)").analyze()
    said = (
        "probed 1,500 (0 of them unmatched, 10 matched more than once) after its runtime filters removed "
        "1,500 rows without a match and scans skipped 7,000 rows unread"
    )
    assert said in str(profile) and said in profile._repr_html_()

    session.set("planner.enable_runtime_filter", False)
    join = only_join(session, "SELECT * FROM l JOIN [broadcast] r USING (k) WHERE r.k % 2 = 1 AND r.k * r.k < 0")
    assert join["unmatched_probe_rows"] + join["unread_rows"] == 10_000


def test_a_join_that_was_stopped_gives_no_counts(session):
    session.register("t", pa.table({"k": np.arange(3000) % 5}), partitions=1)
    profile = session.sql("SELECT * FROM t a JOIN t b USING (k) LIMIT 3").analyze()
    (join,) = profile.to_dict()["joins"]
    assert join["unmatched_probe_rows"] is join["multiply_matched_probe_rows"] is None
    assert "matches not counted" in str(profile)


IDS = np.arange(40_000)
EXPLOSIONS = {
    "one key, rare on one side": (np.where(IDS % 2, 777, IDS), np.r_[IDS, [777] * 20], {"777"}),
    "two equal keys over a thin tail": (
        np.r_[IDS[:500], [-1, -2] * 900],
        np.r_[IDS[:500], [-1, -2] * 900],
        {"-1", "-2"},
    ),
    "the only key": (IDS[:400] * 0, IDS[:400] * 0, {"0"}),
    "many even keys": (IDS % 1000, IDS[:10_000] % 1000, set()),
    "few even keys, and some that nothing matches": (IDS[:2000] % 4, IDS[:5000] % 50, set()),
}


@pytest.mark.parametrize("name", EXPLOSIONS)
def test_only_keys_that_stand_out_are_named(session, name):
    left, right, expected = EXPLOSIONS[name]
    register(session, {"l": pa.table({"k": left}), "r": pa.table({"k": right})}, partitions=2)
    for hints in ("BUILD(l)", "BUILD(r)", "SHUFFLE_HASH(l) SET_VAR(exec.max_hash_table_size=700)", "MERGE(r)"):
        join = only_join(session, f"SELECT /*+ {hints} */ SUM(l.k + r.k) FROM l JOIN r ON l.k = r.k")
        assert {key["key"] for key in join["duplicated_keys"]} == expected, hints
        for key in join["duplicated_keys"]:
            rows = np.sum(left == int(key["key"])) * np.sum(right == int(key["key"]))
            assert key["rows"] == pytest.approx(rows, rel=0.15), hints
