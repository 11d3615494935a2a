"""Hot keys are found, split and reported, and measured sizes repair a plan."""

import numpy as np
import pyarrow as pa
import pytest
from support.harness import check, configure, register, rows
from support.match_counts import assert_matches_counted

KINDS = ["INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"]
HOT = 777


def side(count, seed, shares, value):
    """`shares` has the share of the rows for each hot key."""
    rng = np.random.default_rng(seed)
    keys, nulls, draw, start = rng.integers(1000, 90_000, count), np.zeros(count, bool), rng.random(count), 0
    for key, share in shares.items():
        chosen = (start <= draw) & (draw < start + share)
        start += share
        nulls[chosen], keys[chosen] = key is None, key or 0
    k = pa.array(keys, mask=nulls)
    return pa.table({"k": k, "s": k.cast(pa.string()), value: rng.integers(0, 100, count)})


def with_rows(table, keys, values):
    k = pa.array(keys, pa.int64())
    return pa.concat_tables([table, pa.table([k, k.cast(pa.string()), values], table.column_names)])


# Under `v < w`, a w of 0 matches nothing and a w of 1 matches in few tasks' first batches; a v of 99 likewise.
SHAPES = {
    "probe": {
        "l": side(200_000, 1, {HOT: 0.4, 5: 0.1, None: 0.1}, "v"),
        "r": with_rows(side(60_000, 2, {}, "w"), [HOT, HOT, HOT, None], [0, 1, 50, 50]),
    },
    "build": {
        "l": with_rows(side(60_000, 3, {}, "v"), [HOT, HOT, HOT, None], [99, 98, 50, 50]),
        "r": side(200_000, 4, {HOT: 0.4, 5: 0.1, None: 0.1}, "w"),
    },
    "both": {"l": side(24_000, 5, {HOT: 0.15, 5: 0.1}, "v"), "r": side(20_000, 6, {HOT: 0.1, 6: 0.2, 5: 0.001}, "w")},
}


@pytest.fixture
def shuffling(session):
    configure(session, {"exec.shuffle_partitions": 8, "planner.enable_runtime_filter": False})
    return session


def totals(kind, on, hint="[shuffle]"):
    right = "0" if kind in ("SEMI", "ANTI") else "w"
    return f"SELECT l.k % 3, COUNT(*), COUNT(v), SUM(v), SUM({right}) FROM l {kind} JOIN {hint} r ON {on} GROUP BY 1"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", SHAPES)
def test_hot_keys_are_split(shuffling, shape, kind):
    tables = SHAPES[shape]
    register(shuffling, tables, partitions=3)
    profile = check(shuffling, tables, totals(kind, "l.k = r.k AND v < w"))
    (join,) = profile["joins"]
    assert max(join["partition_rows"]) <= 1.5 * np.mean(join["partition_rows"])
    assert (join["probe_rows"], join["build_rows"]) == (len(tables["l"]), len(tables["r"]))
    assert_matches_counted(join, tables, "l.k = r.k AND v < w", may_stop_early=kind in ("SEMI", "ANTI"))
    assert (str(HOT), True) in [(key["key"], key["split"]) for key in join["hot_keys"]]
    assert "skew" not in [finding["kind"] for finding in profile["findings"]]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT k, COUNT(*) FROM l LEFT JOIN [shuffle] r USING (k) GROUP BY k",
        "SELECT COUNT(*) FROM l JOIN [shuffle] r USING (k) JOIN [shuffle] r again USING (k)",
        "SELECT COUNT(*), COUNT(v), COUNT(w) FROM l FULL JOIN [shuffle] r ON l.s = r.s AND l.k = r.k",
        "SELECT COUNT(*), COUNT(v), COUNT(w) FROM l FULL JOIN [shuffle] r ON l.k IS NOT DISTINCT FROM r.k",
        "SELECT COUNT(*), COUNT(v), COUNT(w) FROM l FULL JOIN [shuffle] r ON l.k = r.k AND v + w = 149",
        "SELECT COUNT(*), COUNT(v), COUNT(w) FROM l RIGHT JOIN [shuffle] r ON l.k = r.k AND v < w",
        "SELECT w, EXISTS (SELECT 1 FROM l WHERE l.k = r.k AND v < w), COUNT(*) FROM r GROUP BY 1, 2",
        "SELECT COUNT(*) FROM r WHERE NOT EXISTS (SELECT 1 FROM l WHERE l.k = r.k AND v < w)",
    ],
)
@pytest.mark.parametrize(
    "setting",
    [{}, {"planner.enable_hashjoin": False}, {"exec.max_hash_table_size": 300}],
    ids=["hash", "merge", "spilling"],
)
def test_what_follows_a_split_join_is_right(shuffling, sql, setting):
    register(shuffling, SHAPES["probe"], partitions=3)
    configure(shuffling, setting | {"planner.join_strategy": "shuffle"})
    assert any(key["split"] for join in check(shuffling, SHAPES["probe"], sql)["joins"] for key in join["hot_keys"])


def test_runs_of_a_sorted_table_are_not_hot(shuffling):
    tables = {"l": pa.table({"k": np.arange(1_000_000) // 2000}), "r": pa.table({"k": np.arange(50_000)})}
    register(shuffling, tables, partitions=2)
    assert check(shuffling, tables, "SELECT COUNT(*) FROM l JOIN [shuffle] r USING (k)")["joins"][0]["hot_keys"] == []


def test_skew_that_remains_is_named_and_a_hint_removes_it(shuffling):
    tables, on = SHAPES["probe"], "l.k = r.k AND l.s = r.s"
    register(shuffling, tables, partitions=3)
    shuffling.set("exec.enable_adaptive", False)
    profile = check(shuffling, tables, totals("FULL", "l.k = r.k"))
    finding = profile["findings"][0]
    assert finding["kind"] == "skew" and f"{HOT} (about" in finding["message"] and "NULL" in finding["message"]
    sql = totals("FULL", on, f"[shuffle[skew(l.k({HOT}, 5, NULL))]]")
    assert shuffling.sql(sql).explain().hint_log.used == ["[shuffle_skew]_1"]
    assert check(shuffling, tables, sql, totals("FULL", on, ""))["joins"][0]["skew"] < 10


@pytest.mark.parametrize(
    ("hint", "entries"), [("skew(l.v(1))", "unused"), ("skew(l.k('x'))", "unused"), ("skew(k)", "syntax_error")]
)
def test_a_bad_skew_hint_is_logged(session, hint, entries):
    register(session, SHAPES["both"])
    assert (
        len(getattr(session.sql(totals("INNER", "l.k = r.k", f"[shuffle[{hint}]]")).explain().hint_log, entries)) == 1
    )


@pytest.mark.parametrize("adaptive", [True, False])
@pytest.mark.parametrize(
    ("having", "limit", "planned", "repaired"),
    [
        ("SUM(v) % 1000 < 1", "64KiB", "shuffle", "broadcast"),
        ("SUM(v) + 1 > 0 AND SUM(v) + 2 > 0 AND SUM(v) + 3 > 0", "400KiB", "broadcast", "shuffle"),
    ],
)
def test_measured_sizes_replace_estimates(session, adaptive, having, limit, planned, repaired):
    keys = np.arange(1_000_000)
    tables = {"l": pa.table({"k": keys % 500_000}), "r": pa.table({"k": keys[:200_000], "v": keys[:200_000]})}
    register(session, tables, partitions=4)
    configure(session, {"planner.broadcast_limit": limit, "exec.enable_adaptive": adaptive})
    (join,) = check(
        session, tables, f"SELECT COUNT(*) FROM l JOIN (SELECT k FROM r GROUP BY k HAVING {having}) g USING (k)"
    )["joins"]
    assert join["strategy"] == (repaired if adaptive else planned)
    assert any(f"{planned} became {repaired}" in change for change in join["changes"]) == adaptive


def test_the_placement_functions_and_distribution_agree_with_the_shuffle(shuffling):
    table = SHAPES["probe"]["l"]
    register(shuffling, {"l": table, "r": pa.table({"k": [-1]})}, partitions=3)
    shuffling.set("exec.enable_adaptive", False)
    counted = shuffling.sql("SELECT HASHAMP(HASHBUCKET(HASHROW(k))), COUNT(*) FROM l GROUP BY 1 ORDER BY 1").to_arrow()
    spread = shuffling.table("l").distribution("K")
    assert spread.rows == counted[1].to_pylist()
    assert spread.hot_keys[0] == ((HOT,), table["k"].to_pylist().count(HOT)) and len(spread.hot_keys) == 3
    assert spread.plot().renderers[0].data_source.data["top"] == spread.rows
    (join,) = shuffling.sql("SELECT v FROM l LEFT JOIN [shuffle] r USING (k)").analyze().to_dict()["joins"]
    assert sorted(np.subtract(join["partition_rows"], spread.rows)) == [0] * 7 + [1]


def test_the_second_copy_is_elsewhere_and_even(shuffling):
    shuffling.register("t", pa.table({"b": np.arange(1 << 20)}))
    pairs = rows(shuffling.sql("SELECT HASHAMP(b), HASHBAKAMP(b), COUNT(*) FROM t GROUP BY 1, 2").to_arrow())
    assert len(pairs) == 8 * 7 and all(a != b and abs(n - (1 << 20) / 56) < 2 for a, b, n in pairs)
    shuffling.set("exec.shuffle_partitions", 1)
    edges = "HASHAMP(), HASHBAKAMP(5), HASHAMP(NULL), HASHROW(), HASHROW(NULL), HASHBUCKET(), HASH(NULL)"
    assert rows(shuffling.sql(f"SELECT {edges}").to_arrow()) == [(0, None, None, 2**32 - 1, 0, 2**20 - 1, 0)]


@pytest.mark.parametrize("hint", ["", f"[shuffle[skew(l.k({HOT}))]]"])
def test_a_bucketed_side_moves_for_a_split(shuffling, hint):
    tables = SHAPES["probe"]
    shuffling.register("l", tables["l"], partitions=3)
    shuffling.register("r", tables["r"], distributed_by="k", buckets=8)
    sizes = check(shuffling, tables, totals("FULL", "l.k = r.k", hint), totals("FULL", "l.k = r.k", ""))["joins"][0][
        "partition_rows"
    ]
    assert max(sizes) <= 1.5 * np.mean(sizes)


def test_hot_keys_of_colocated_tables_are_named(session):
    register(session, SHAPES["probe"], distributed_by="k", buckets=4)
    profile = check(session, SHAPES["probe"], totals("FULL", "l.k = r.k", ""))
    assert profile["joins"][0]["strategy"] == "colocate" and str(HOT) in profile["findings"][0]["message"]


def test_few_even_keys_are_not_hot(shuffling):
    tables = {name: pa.table({"k": np.arange(200_000) % 48}) for name in "lr"}
    register(shuffling, tables, partitions=2)
    assert (
        check(shuffling, tables, "SELECT COUNT(*) FROM l SEMI JOIN [shuffle] r USING (k)")["joins"][0]["hot_keys"] == []
    )
