"""Each finding has its evidence, and following its suggestion improves the figure that it is about."""

import json
import re

import numpy as np
import pyarrow as pa
import pytest
from support.harness import configure, register

from joinshuffle.explain.advice.sides import quoted

ROWS = 400_000
KEYS = np.arange(ROWS)
TABLES = {
    "big": pa.table({"k": KEYS, "v": KEYS % 7}),
    "twin": pa.table({"k": KEYS, "v": KEYS % 5}),
    "small": pa.table({"k": KEYS[::400], "v": KEYS[::400] % 3}),
    "lopsided": pa.table({"k": np.where(KEYS % 2, 77, KEYS), "v": KEYS}),
    "odd name": pa.table({"select": np.where(KEYS[:3000] % 3, KEYS[:3000], 42), 'a "b"': KEYS[:3000]}),
}
SUM = "SELECT {} SUM(a.v + b.v) FROM {} a JOIN {} b ON a.k = b.k"


@pytest.fixture
def run(session):
    register(session, TABLES, partitions=4)
    return lambda sql: json.loads(json.dumps(session.sql(sql).analyze().to_dict()))


def kinds(profile):
    return [finding["kind"] for finding in profile["findings"]]


def finding(profile, kind):
    return profile["findings"][kinds(profile).index(kind)]


def moved(profile):
    return sum(exchange["bytes"] for exchange in profile["exchanges"])


@pytest.fixture
def follow(session, run):
    """Runs a query, and again as its finding of that kind suggests. Gives the message and both profiles."""

    def followed(sql, kind):
        before = run(sql)
        found = finding(before, kind)
        suggestion = found["suggestion"]
        if suggestion.startswith("SET "):
            session.sql(suggestion)
        else:
            sql = suggestion
        after = run(sql)
        assert kind not in kinds(after) and "costly_hint" not in kinds(after)
        return found["message"], before, after

    return followed


@pytest.mark.parametrize(
    "sql",
    [
        SUM.format("", "big", "small"),
        SUM.format("", "big", "twin"),
        SUM.format("", "small", "[shuffle] small"),
        SUM.format("", "big", "twin") + " JOIN small c ON a.k = c.k",  # runtime filters thin both large tables
        SUM.format("", "big", "twin") + " WHERE b.v * b.v = 3",  # an empty build side
        "SELECT a.v, b.v FROM big a JOIN twin b ON a.k = b.k LIMIT 3",
    ],
)
def test_a_healthy_query_has_no_findings(run, sql):
    profile = run(sql)
    assert profile["findings"] == []
    assert not any(join["duplicated_keys"] for join in profile["joins"])


def test_every_operator_has_its_figures(session, run):
    profile = session.sql(SUM.format("", "big", "small")).analyze()
    operators = {re.match(r"\w+(\[\w+\])?", one["label"])[0]: one for one in profile.to_dict()["operators"]}
    assert all(one["estimated_rows"] for one in operators.values())
    assert operators["PhysicalOlapScan[big]"]["removed_rows"] > 0.9 * ROWS
    assert operators["PhysicalDistribute[DistributionSpecReplicated]"]["exchanged_bytes"] >= 16_000
    assert operators["hashJoin[INNER_JOIN]"]["rows"] == 1000 and operators["hashJoin[INNER_JOIN]"]["peak_bytes"]
    assert "1,000 rows (estimated 1,000)" in str(profile) and "removed by runtime filters" in str(profile)


def test_skew(session, follow):
    configure(session, {"exec.enable_adaptive": False, "exec.shuffle_partitions": 4})
    message, before, after = follow(SUM.format("", "lopsided", "[shuffle] twin"), "skew")
    assert "77 (about" in message and kinds(before)[0] == "skew"
    assert after["joins"][0]["skew"] < 10 < before["joins"][0]["skew"]


@pytest.mark.parametrize(
    "sql", [SUM.format("/*+ BUILD(a) */", "big", "small"), SUM.format("", "small", "[shuffle] big")]
)
def test_flipped_join(follow, sql):
    message, before, after = follow(sql, "flipped_join")
    assert "400,000 rows of big" in message
    assert after["joins"][0]["peak_bytes"] * 10 < before["joins"][0]["peak_bytes"]


@pytest.mark.parametrize(
    "settings",
    [{}, {"planner.join_strategy": "shuffle"}, {"planner.enable_hashjoin": False}, {"exec.max_hash_table_size": 500}],
    ids=["broadcast", "shuffle", "merge", "spilled"],
)
def test_explosion(session, run, settings):
    configure(session, settings)
    source = '"odd name" a JOIN "odd name" b ON a."select" + 1 = b."select" + 1'
    before = run(f'SELECT SUM(a."a ""b""" + b."a ""b""") FROM {source}')
    found, worst = finding(before, "explosion"), before["joins"][0]["duplicated_keys"][0]
    assert "keys: 43 (gave about" in found["message"] and worst["rows"] == pytest.approx(1_000_000, rel=0.3)
    after = run(found["suggestion"])
    assert after["joins"][0]["output_rows"] == 3000 and "explosion" not in kinds(after)


@pytest.mark.parametrize(
    ("name", "value"), [("planner.memory.max_query_memory_per_node", "8MiB"), ("exec.max_hash_table_size", 50_000)]
)
@pytest.mark.parametrize("in_statement", [False, True])
def test_spill(session, follow, name, value, in_statement):
    configure(session, {} if in_statement else {name: value})
    hint = f"/*+ SET_VAR({name}='{value}') */" if in_statement else ""
    message, before, after = follow(SUM.format(hint, "big", "twin"), "spill")
    assert name in message and "grace, depth 1" in message
    assert before["joins"][0]["spilled_bytes"] > after["joins"][0]["spilled_bytes"] == 0


def test_misestimate(session, follow):
    configure(session, {"exec.enable_adaptive": False, "planner.enable_runtime_filter": False})
    session.set("planner.broadcast_limit", "256KiB")
    few = "(SELECT k, SUM(v) AS v FROM twin GROUP BY k HAVING (k * 7 + SUM(v)) % 1000 < 1)"
    message, before, after = follow(SUM.format("", "big", few), "misestimate")
    assert "were expected" in message and moved(after) < moved(before) - 8 * ROWS


def test_costly_hint(session, follow):
    sql = SUM.format("", "small", "[broadcast] big")
    message, before, after = follow(sql, "costly_hint")
    assert re.search(r"\[broadcast\]_1 .* MiB of work, against .* MiB without hints", message)
    assert moved(after) * 10 < moved(before)
    lines = str(session.sql(sql).explain()).splitlines()
    assert lines[-2] == "SyntaxError:" and re.match(r"Warning: .* MiB of work, against .* MiB", lines[-1])
    assert "Warning" not in str(session.sql(SUM.format("", "big", "[broadcast] small")).explain())


def test_one_row_per_key_keeps_a_column_that_is_named_but_never_read(session):
    ids = np.arange(1000)
    session.register("pairs", pa.table({"k": ids % 2, "v": ids, "w": ids}), partitions=2)
    sql = "SELECT COUNT(*) FROM (SELECT a.v, b.v AS other FROM pairs a JOIN pairs b USING (k)) x"
    (finding,) = session.sql(sql).analyze().findings
    assert session.sql(finding.suggestion).analyze().findings == []


def test_suggestions_for_a_chain_of_methods_are_python(session, run):
    def suggested(frame, kind):
        return eval(finding(frame.analyze().to_dict(), kind)["suggestion"], {"session": session})

    big, small, odd = (session.table(name) for name in ("big", "small", "odd name"))
    flipped = small.join(big, on="k", hint="shuffle").select("SUM(big.v)")
    assert suggested(flipped, "flipped_join").analyze().findings == []

    unique = suggested(odd.join(odd, on="select"), "explosion")
    assert odd.join(unique, on="select").to_arrow().shape == (3000, 3)

    session.set("exec.max_hash_table_size", 50_000)
    spilling = big.join(session.table("twin"), on="k").select("SUM(twin.v)")
    suggested(spilling, "spill")
    assert spilling.analyze().findings == []
    assert suggested(spilling.hint("SET_VAR(exec.max_hash_table_size=50000)"), "spill").analyze().findings == []


@pytest.mark.parametrize("name", ["broadcast", "shuffle", "gather"])
def test_a_table_named_as_a_strategy_is_quoted_for_leading(session, name):
    register(session, {name: pa.table({"k": [1]}), "t": pa.table({"k": [1]})})
    query = session.sql(f'SELECT /*+ LEADING(t {quoted(name)}) */ 1 FROM t JOIN "{name}" USING (k)')
    assert len(query.explain().hint_log.used) == 1
