"""What each hint does to the plan, and what the log says of it."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from support.harness import assert_same_rows, check, duck, register, rows

import joinshuffle as js
from joinshuffle.expressions import render
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.join_order.plan_cost import plan_cost
from joinshuffle.plan.nodes import Filter, Join, Scan
from joinshuffle.sql import with_block_hint, without_hint_text

SIZES = {"a": 900, "b": 300, "c": 100, "d": 30}
TABLES = {name: pa.table({"k": np.arange(size) % 150, "v": np.arange(size)}) for name, size in SIZES.items()}
AB, BC = "b ON a.k = b.k", "c ON b.k = c.k"


@pytest.fixture
def explained(session):
    register(session, TABLES, partitions=3)
    return lambda hints, source: session.sql(f"SELECT /*+ {hints} */ COUNT(*) FROM {source}").explain()


def outline(node):
    """Each join as (probe side, strategy and algorithm, build side)."""
    if isinstance(node, Join):
        return f"({outline(node.left)} {node.method.strategy}:{node.method.algorithm} {outline(node.right)})"
    return node.alias if isinstance(node, Scan) else outline(node.children[0])


@pytest.mark.parametrize(
    ("hints", "source", "used", "part"),
    [
        ("LEADING(c shuffle {b broadcast a})", f"a JOIN {AB} JOIN {BC}", "leading(c shuffle { b broadcast a } )",
         "(c shuffle:hash (b broadcast:hash a))"),
        ("leading(a shuffle c, b)", "a, b, c WHERE a.k = b.k AND b.k = c.k", "leading(a shuffle c b )",
         "((a shuffle:hash c) "),
        ("leading(b shuffle a)", f"a LEFT JOIN {AB}", "leading(b shuffle a )", "(b shuffle:hash a)"),
        ("leading(a {b shuffle c})", f"a LEFT JOIN {AB} LEFT JOIN {BC}", "leading(a { b shuffle c } )",
         " (b shuffle:hash c))"),
        ("leading(x a)", "a JOIN (SELECT DISTINCT k FROM b) x USING (k)", "leading(x a )", "hash a)"),
        ("", f"a DIRECTED JOIN {AB}", "DIRECTED(b)", "hash a)"),
        ("", "a LEFT OUTER DIRECTED JOIN (SELECT * FROM b) AS x USING (k)", "DIRECTED(x)", "hash a)"),
        ("", "a CROSS DIRECTED JOIN d", "DIRECTED(d)", "nested_loop a)"),
        ("", f"b MERGE JOIN a ON a.k = b.k JOIN {BC}", "MERGE(a)", ":merge b)"),
        ("", f"a FULL LOOP JOIN {AB}", "LOOP(b)", "(a gather:nested_loop b)"),
        ("build(A)", "a, b, c WHERE a.k = b.k AND b.k = c.k", "BUILD(A)", "hash a)"),
        ("BUILD(a)", "a WHERE k IN (SELECT k FROM d)", "BUILD(a)", "hash a)"),
        ("BUILD(a)", "(SELECT x.v FROM a x JOIN d USING (k))", "BUILD(a)", "hash x)"),
        ("mapjoin(a)", "a JOIN d ON a.k < d.k", "MAPJOIN(a)", "(d broadcast:nested_loop a)"),
        ("SHUFFLE_HASH(a)", f"a JOIN {AB}", "SHUFFLE_HASH(a)", "(b shuffle:hash a)"),
        ("MERGE(a)", f"a JOIN {AB}", "MERGE(a)", "(a shuffle:merge b)"),
    ],
)  # fmt: skip
def test_a_hint_is_obeyed(explained, hints, source, used, part):
    explanation = explained(hints, source)
    log = explanation.hint_log
    assert (log.used, log.unused, log.syntax_error) == ([used], [], [])
    assert part in outline(explanation._query.plan)


@pytest.mark.parametrize(
    ("hints", "source", "entry", "why"),
    [
        ("ORDERED leading(b a)", f"a JOIN {AB}", "leading(b a)", "ORDERED beats LEADING"),
        ("leading(b a)", f"a JOIN [shuffle] {AB}", "[shuffle]_1", "LEADING beats bracket"),
        ("leading(a {b c})", f"a LEFT JOIN {AB} JOIN {BC}", "leading(a { b c })", "outer join with b"),
        ("leading(b broadcast a)", f"a LEFT JOIN {AB}", "leading(b broadcast a)", "broadcast is not possible"),
        ("leading(a c b)", f"a HASH JOIN {AB} JOIN {BC}", "HASH(b)", "does not join these two"),
        ("leading(x a)", "a, (SELECT v FROM b WHERE b.k = a.k) x", "leading(x a)", "lateral"),
        ("leading(a b) leading(b a)", f"a JOIN {AB}", "leading(a b)", "only have one leading"),
        ("ORDERED", "a", "ORDERED", "no join"),
        ("BUILD(a)", "a", "BUILD(a)", "not itself a side"),
        ("BROADCAST(a, b)", f"a JOIN {AB}", "BROADCAST(a)", "BROADCAST(b) gives this join another build side"),
        ("BROADCAST(a)", f"a LEFT JOIN {AB}", "BROADCAST(a)", "its own copy"),
        ("", "a JOIN [broadcast] b ON a.k < b.k", "[broadcast]_1", "no equality"),
        ("", "a MERGE JOIN b ON a.k < b.k", "MERGE(b)", "no equality"),
        ("", f"a LOOP JOIN [shuffle] {AB}", "[shuffle]_1", "together with LOOP(b)"),
        ("", "a ASOF DIRECTED JOIN b USING (k, v)", "DIRECTED(b)", "only the right side"),
        ("", f"a HASH JOIN {AB} WHERE FALSE", "HASH(b)", "removed"),
        ("", f"(WITH idle AS (SELECT 1 FROM a HASH JOIN {AB}) SELECT 1)", "HASH(b)", "never used"),
        ("SET_VAR(exec.shuffle_partitions=2, exec.shuffle_partitions=3)", "a", "SET_VAR(exec.shuffle_partitions=2)",
         "overrides"),
    ],
)  # fmt: skip
def test_an_unused_hint_has_its_reason(explained, hints, source, entry, why):
    log = explained(hints, source).hint_log
    assert log.unused == [entry] and why in log.reasons[entry]


@pytest.mark.parametrize(
    ("hints", "error"),
    [
        ("leading(a nope)", "leading(a nope) Msg:can not find table: nope"),
        ("leading(a a)", "leading(a a) Msg:duplicated table:a"),
        ("leading(a)", "leading(a) Msg:leading should have all tables in query block, missing tables: other"),
        ("leading({a other)", "leading({a other) Msg:a brace is never closed"),
        ("leading(a other shuffle)", "leading(a other shuffle) Msg:shuffle goes between two tables or groups"),
        ("leading(a other", "leading(a other Msg:LEADING takes its arguments in parentheses"),
        ("BUILD(othr)", 'BUILD(othr) Msg:can not find table: othr; did you mean "other"?'),
        ("BRODCAST(a)", 'BRODCAST(a) Msg:unknown hint; did you mean "BROADCAST"?'),
        ("SET_VAR(x)", "SET_VAR(x) Msg:write SET_VAR(name=value, ...)"),
    ],
)
def test_a_malformed_hint_is_logged(explained, hints, error):
    log = explained(hints, "a JOIN b other USING (k)").hint_log
    assert (log.used, log.unused, log.syntax_error) == ([], [], [error])


def test_a_join_word_is_a_name_only_when_it_must_be(explained):
    for source in ("a AS hash JOIN b ON hash.k = b.k", 'a "loop" JOIN b ON loop.k = b.k', "a merge, b"):
        assert not explained("", source).hint_log


def test_hash_beats_the_setting_in_its_own_join_only(explained):
    plan = outline(explained("SET_VAR(planner.enable_hashjoin=false)", f"a HASH JOIN {AB} JOIN {BC}")._query.plan)
    assert ":hash b)" in plan and ":merge" in plan


def test_an_unused_leading_leaves_no_trace(explained):
    source = f"a LEFT JOIN {AB}"
    assert outline(explained("leading(b broadcast a)", source)._query.plan) == outline(
        explained("", source)._query.plan
    )


def test_a_hinted_table_is_filtered_at_its_scan(explained):
    plan = explained("BUILD(a)", f"a JOIN {AB} WHERE b.k < 5")._query.plan
    tests = {render(node.conditions[0]) for node in plan.walk() if isinstance(node, Filter)}
    assert tests == {"(a.k < 5)", "(b.k < 5)"}


def test_set_var_lasts_for_its_statement(session):
    hinted = "SELECT /*+ SET_VAR(exec.shuffle_partitions = '{}') */ HASHAMP()"
    assert rows(session.sql(hinted.format(7)).to_arrow()) == [(6,)]
    assert session.settings["exec.shuffle_partitions"] == "auto"
    with pytest.raises(js.Error, match="whole number"):
        session.sql(hinted.format("many"))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT SUM(v) FROM large DIRECTED JOIN small USING (k)",
        "SELECT SUM(v) FROM large JOIN [gather] small USING (k)",
        "SELECT SUM(v) FROM large MERGE JOIN small USING (k)",
        "SELECT SUM(v) FROM large LOOP JOIN small USING (k)",
        "SELECT /*+ leading(x y small) */ SUM(x.v) FROM large x JOIN small USING (k) JOIN large y ON y.v = small.k "
        "AND y.k = x.k",
    ],
)
def test_a_bad_hint_costs_clearly_more(session, sql):
    ids = np.arange(2_000_000)
    register(session, {"large": pa.table({"k": ids % 1000, "v": ids}), "small": pa.table({"k": ids[:1000]})})
    query = session.sql(sql).explain()._query
    assert plan_cost(query.plan, Estimator()) > 2 * plan_cost(query.unhinted.plan, Estimator())


@pytest.mark.parametrize(
    "source",
    [
        f"a LEFT JOIN {AB} LEFT JOIN {BC}",
        f"a LEFT JOIN {AB} LEFT JOIN c ON COALESCE(b.k, 1) = c.k",
        f"a LEFT JOIN (b JOIN {BC}) ON a.k = b.k",
        f"a RIGHT JOIN {AB} ANTI JOIN c ON a.v = c.v",
    ],
)
def test_every_leading_gives_the_same_rows(session, source):
    keys = {"a": [1, 2, 3, None], "b": [2, 3, 4, None], "c": [1, 3, 4, None]}
    tables = {name: pa.table({"k": values, "v": range(4)}) for name, values in keys.items()}
    register(session, tables)
    want = rows(duck(tables).sql(f"SELECT * FROM {source}").to_arrow_table())
    for order, shape in itertools.product(itertools.permutations("abc"), ["{} {} {}", "{} {{{} {}}}"]):
        frame = session.sql(f"SELECT /*+ leading({shape.format(*order)}) */ * FROM {source}")
        if frame.explain().hint_log.used:
            assert_same_rows(rows(frame.to_arrow()), want)


def test_snowflake_functions(session):
    tables = {"t": pa.table({"x": [6, 1, None, 2], "y": [4, 0, 0, None], "s": ["1.5", "-2.26", None, "7"]})}
    register(session, tables)
    sql = "SELECT DIV0(x, y), DIV0(x, 0), TO_NUMBER(s), TO_NUMBER(s, 5, 1), x::NUMBER, CAST(s AS NUMBER(4, 2)) FROM t"
    plain = """SELECT IF(y = 0, x * 0, x / y), x * 0, s::DECIMAL(38, 0), s::DECIMAL(5, 1), x, s::DECIMAL(4, 2) FROM t"""
    check(session, tables, sql, plain)
    with pytest.raises(js.UnsupportedError, match="no format"):
        session.sql("SELECT TO_NUMBER(s, '99.9') FROM t")


def test_hints_are_added_to_text_and_removed():
    text = "WITH c AS (SELECT 1) SELECT {}'[shuffle]' FROM a {}JOIN {}c ON TRUE"
    plain, hinted = text.format("", "", ""), text.format("/*+ ORDERED */ ", "HASH ", "[gather] ")
    assert with_block_hint(plain, "BUILD(a)") == text.format("/*+ BUILD(a) */ ", "", "")
    assert with_block_hint(hinted, "/*+ BUILD(a) */") == hinted.replace("ORDERED", "ORDERED BUILD(a)")
    assert without_hint_text(hinted) == plain


def test_a_repeated_set_var_does_not_override_itself(explained):
    hint = "SET_VAR(exec.shuffle_partitions=3)"
    log = explained(f"{hint} {hint}", "a").hint_log
    assert log.used == [hint, hint] and not log.unused
