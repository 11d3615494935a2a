"""What findings and comparisons say, and the text that they write for views, chains and awkward statements."""

import numpy as np
import pyarrow as pa
import pytest
from support.harness import check, register
from support.troubled_queries import TABLES

from joinshuffle.explain.advice.findings import describe
from joinshuffle.plan.nodes import Join
from joinshuffle.sql.hints.hint_text import with_block_hint, without_settings

FLIPPED = "SELECT small.v AS x, big.v AS y FROM small JOIN [broadcast] big USING (k)"
TOTALS = "SELECT x, SUM(y) FROM joined GROUP BY x"


@pytest.fixture
def session(session):
    register(session, TABLES, partitions=2)
    return session


def found(frame, kind):
    return [finding for finding in frame.analyze().findings if finding.kind == kind]


def build_tables(frame):
    return frame.analyze().to_dict()["joins"][0]["build_tables"]


@pytest.mark.parametrize(
    "view",
    [
        f"session.sql({FLIPPED!r})",
        'session.table("small").join(session.table("big"), on="k", hint="shuffle").select(x="small.v", y="big.v")',
    ],
    ids=["sql", "methods"],
)
def test_a_hint_in_a_view_is_named_and_ignored(session, view):
    session.register("joined", eval(view, {"session": session}))
    (finding,) = found(session.sql(TOTALS), "flipped_join")
    assert finding.message.endswith("]_1 is in the view joined.")
    assert finding.suggestion == "SELECT /*+ IGNORE_VIEW_HINTS */ x, SUM(y) FROM joined GROUP BY x"
    assert build_tables(session.sql(finding.suggestion)) == ["small"]
    (finding,) = found(session.table("joined").select("SUM(x + y)"), "flipped_join")
    assert build_tables(eval(finding.suggestion, {"session": session})) == ["small"]


def test_a_hint_in_the_subquery_of_a_method_is_ignored(session):
    frame = session.table("labels").filter(f"v IN (SELECT x + y FROM ({FLIPPED}) t)")
    (finding,) = found(frame, "flipped_join")
    assert not found(eval(finding.suggestion, {"session": session}), "flipped_join")


def test_ignoring_a_view_keeps_its_limits_and_the_querys_own_hints(session):
    hints = "/*+ SET_VAR(planner.join_strategy=gather, exec.shuffle_partitions=3) */"
    session.register("joined", session.sql(with_block_hint(FLIPPED, hints)))
    frame = session.sql(with_block_hint(TOTALS, "IGNORE_VIEW_HINTS SHUFFLE_HASH(small)"))
    log, (join,) = frame.explain().hint_log, frame.analyze().to_dict()["joins"]
    assert log.used == ["SET_VAR(exec.shuffle_partitions=3)", "IGNORE_VIEW_HINTS", "SHUFFLE_HASH(small)"]
    assert log.unused == ["SET_VAR(planner.join_strategy=gather)", "[broadcast]_1"]
    assert (join["strategy"], join["build_tables"], len(join["partition_rows"])) == ("shuffle", ["small"], 3)
    assert session.sql(TOTALS).explain().hint_log.unused == []
    needless = session.sql("SELECT /*+ IGNORE_VIEW_HINTS */ 1 FROM small").explain().hint_log
    assert needless.reasons == {"IGNORE_VIEW_HINTS": "no view that the query reads has a join hint"}


def test_a_comparison_sees_through_a_view_and_each_pin_gives_its_plan(session):
    session.register("joined", session.sql(FLIPPED))
    for variants in (None, ["SHUFFLE_HASH(small)", {"planner.enable_hashjoin": False}]):
        comparison = session.sql(TOTALS).compare(variants)
        joins = {name: profile.to_dict()["joins"][0] for name, profile in comparison.profiles.items()}
        assert joins["SHUFFLE_HASH(small)" if variants else "no hints"]["build_tables"] == ["small"]
        for name, pin in comparison.to_pandas()["hint"].items():
            (again,) = session.sql(pin).analyze().to_dict()["joins"]
            assert all(again[field] == joins[name][field] for field in ("strategy", "algorithm", "build_tables"))


def test_the_pin_of_a_settings_variant_keeps_the_querys_hints(session):
    sql = "SELECT /*+ BUILD(a) SET_VAR(exec.shuffle_partitions={}) */ COUNT(*) FROM small a HASH JOIN labels USING (v)"
    table = session.sql(sql.format(2)).compare({"more": {"exec.shuffle_partitions": 5}}).to_pandas()
    assert table["hint"]["more"] == sql.format(5)


def test_a_strategy_set_by_the_statement_is_a_hint_to_a_comparison(session):
    sql = "SELECT /*+ SET_VAR(planner.join_strategy=shuffle) */ COUNT(*) FROM small JOIN labels USING (v)"
    assert session.sql(sql).compare().to_pandas()["strategies"]["no hints"] != "shuffle"


def test_joins_are_named_by_aliases_and_keys(session):
    sql = """SELECT /*+ ORDERED */ COUNT(*)
        FROM big o JOIN small c ON o.k = c.k JOIN small r ON c.v = r.k JOIN labels ON r.v < weight, small x"""
    assert [describe(node) for node in session.sql(sql).explain().plan.walk() if isinstance(node, Join)] == [
        "big o, small c, small r and 1 more with small x",
        "big o, small c, small r with labels on (r.v < labels.weight)",
        "big o, small c with small r on c.v = r.k",
        "big o with small c on o.k = c.k",
    ]


def test_findings_number_the_joins_that_share_a_name(session):
    first, second = found(session.sql(f"SELECT SUM(x + y) FROM ({FLIPPED} UNION ALL {FLIPPED}) t"), "flipped_join")
    assert "small.k = big.k (join 1)" in first.message and "small.k = big.k (join 2)" in second.message


@pytest.mark.parametrize(
    "source",
    [
        "repeats a JOIN repeats b USING (k)",
        "repeats AS a(x, y) JOIN repeats AS b(p, q) ON y = q",
        "(SELECT k FROM repeats UNION ALL SELECT v FROM repeats) a JOIN (SELECT k % 2 AS k FROM small) b USING (k)",
        "repeats JOIN (SELECT k, COUNT(*) AS n FROM small GROUP BY k) g ON repeats.k % 2 = g.k % 2",
    ],
)
def test_one_row_per_key_keeps_every_column(session, source):
    frame = session.sql(f"SELECT * FROM {source}")
    (finding,) = found(frame, "explosion")
    mended = session.sql(finding.suggestion)
    assert mended.schema == frame.schema and not found(mended, "explosion")


@pytest.mark.parametrize(
    "source",
    [
        "repeats a JOIN repeats b USING (k) WHERE a.v > 6 AND b.v > 6",
        "repeats a JOIN (SELECT k, v + 1 AS w FROM repeats) b ON a.k = b.k AND w NOT IN (1, 2, 3) AND a.v >= 3",
    ],
)
def test_one_row_per_key_loses_no_key_to_a_filter(session, source):
    session.register("repeats", pa.concat_tables([TABLES["repeats"]] * 2))
    frame = session.sql(f"SELECT a.k, COUNT(*) FROM {source} GROUP BY a.k")
    (finding,) = found(frame, "explosion")
    assert sorted(session.sql(finding.suggestion).to_arrow()["k"].to_pylist()) == list(range(6))


@pytest.mark.parametrize(
    "frame",
    [
        'session.sql("FROM {0} JOIN {0} USING (k)".format("(FROM repeats UNION ALL FROM repeats)"))',
        'session.sql("FROM range(700) a(i) JOIN range(600) b(j) ON i % 2 = j % 2")',
        'session.table("repeats").persist().join(session.table("repeats").persist(), "k")',
    ],
)
def test_an_explosion_with_no_text_to_mend_is_reported_in_words(session, frame):
    profile = eval(frame, {"session": session}).analyze()
    (finding,) = profile.findings
    assert (finding.kind, finding.suggestion) == ("explosion", "")
    assert "one row per key of one side" in str(profile) and "Try:" not in str(profile)


def test_a_view_is_not_rewritten_once_a_name_in_it_means_another_table(session):
    session.register("twice", TABLES["repeats"])
    session.register("twice", session.sql("SELECT k, b.v FROM repeats JOIN twice b USING (k)"))
    (finding,) = found(session.sql("FROM twice"), "explosion")
    assert "Register" not in finding.message


def test_an_explosion_on_a_unique_key_blames_the_table_that_repeated_it(session):
    session.register("sales", pa.table({"label": np.arange(5_000) % 13}))
    sql = "SELECT /*+ LEADING(sales {l r}) */ SUM(k) FROM sales JOIN labels l ON label = l.v JOIN repeats r USING (v)"
    (finding,) = found(session.sql(sql), "explosion")
    assert "(SELECT DISTINCT ON (v) * FROM repeats r) r" in finding.suggestion
    assert not found(session.sql(finding.suggestion), "explosion")


def test_a_side_that_is_itself_a_join_is_pinned_in_its_own_block(session):
    inner = """SELECT /*+ LEADING(a shuffle {b c}) */ a.v + weight AS x
        FROM bucketed a LEFT JOIN (big b JOIN labels c USING (v)) ON a.k = b.k"""
    session.register("bucketed", TABLES["lopsided"], distributed_by="k", buckets=4)
    (finding,) = found(session.sql(f"SELECT SUM(x) FROM ({inner}) t"), "skew")
    assert "(SELECT /*+ LEADING(a broadcast {b c}) */" in finding.suggestion
    assert not found(session.sql(finding.suggestion), "skew")


def test_a_setting_is_taken_out_of_every_hint_and_nothing_else():
    text = "SELECT /*+ SET_VAR(exec.fallback=true{}) */ 'SET_VAR(exec.shuffle_partitions=1)' UNION SELECT {}2"
    hinted = text.format(", exec.shuffle_partitions=2", "/*+ set_var(exec.shuffle_partitions = 3) */ ")
    assert without_settings(hinted, ["exec.shuffle_partitions"]) == text.format("", "")


def test_a_new_hint_is_not_swallowed_by_a_malformed_one():
    assert with_block_hint("SELECT /*+ BUILD(a */ 1", "ORDERED") == "SELECT /*+ BUILD(a */ /*+ ORDERED */ 1"


@pytest.mark.parametrize("items", ["*", "* EXCLUDE (v)", "*, (k) * 2"])
def test_a_star_may_follow_distinct_on(session, items):
    tables = {"t": pa.table({"k": np.arange(9), "v": np.arange(9) % 4})}
    register(session, tables)
    check(session, tables, f"SELECT DISTINCT ON (v, (k % 2)) {items} FROM t ORDER BY v, k % 2, k")
