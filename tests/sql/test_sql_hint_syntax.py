"""Hints reach their joins and the log."""

import pytest
from support.sql_fixtures import bound, nodes, resolve

from joinshuffle.plan.nodes import Join
from joinshuffle.sql.bind.binder import bind as bind_statement
from joinshuffle.sql.parse.parser import parse as parse_statement


def on_joins(query):
    return [[hint.entry for hint in join.hints] for join in nodes(query, Join)]


@pytest.mark.parametrize("strategy", ["broadcast", "shuffle", "gather"])
@pytest.mark.parametrize("spelling", [" [{}] ", "[ {} ]", " /*+{}*/ ", "\n/*+ {}\n*/", " /+{}/ ", " /+ {} / "])
def test_spellings(strategy, spelling):
    query = bound(f"SELECT a FROM l LEFT JOIN{spelling.format(strategy.title())}(SELECT b FROM r) ON a = b")
    (hint,) = query.hint_log.hints
    assert (hint.entry, hint.strategy) == (f"[{strategy}]_1", strategy)
    assert nodes(query, Join)[0].hints == (hint,)


def test_ordered_covers_its_own_block_and_is_logged_first():
    query = bound("""
        SELECT /*+ ordered */ 1 FROM (SELECT a FROM l JOIN [gather] r ON a = b) x, m
        JOIN [shuffle] (r CROSS JOIN kinds) ON b = c""")
    assert on_joins(query) == [["ORDERED"], ["[gather]_1"], ["ORDERED", "[shuffle]_2"], ["ORDERED"]]
    assert query.hint_log.unused == ["ORDERED", "[gather]_1", "[shuffle]_2"]
    assert {hint for join in nodes(query, Join) for hint in join.hints} == set(query.hint_log.hints)


def test_a_cte_logs_its_hints_once():
    query = bound("WITH c AS (SELECT /*+ ORDERED */ a FROM l JOIN [shuffle] r ON a = b) SELECT 1 FROM c, c d")
    assert query.hint_log.unused == ["ORDERED", "[shuffle]_1"]
    assert on_joins(query) == [[], query.hint_log.unused, query.hint_log.unused]


def test_each_binding_has_its_own_log():
    statement = parse_statement("SELECT /*+ ORDERED */ a FROM l, r")
    first = bind_statement(statement, resolve).hint_log
    first.use(first.hints[0])
    assert bind_statement(statement, resolve).hint_log.used == []


def test_text_and_comments_are_not_hints():
    query = bound("""
        /*+ ordered */ SELECT /* ordered */ '/*+ ordered */ JOIN [shuffle]' AS "JOIN [gather]"
        FROM l JOIN -- [broadcast]
        r ON a = b""")
    assert not query.hint_log


@pytest.mark.parametrize(
    ("block", "join", "errors", "kept"),
    [
        ("/*+ ORDERD */", "", ['ORDERD Msg:unknown hint; did you mean "ORDERED"?'], []),
        ("/*+ FOO(a, b), ordered */", "", ["FOO(a, b) Msg:unknown hint"], ["ORDERED"]),
        ("/*+ ordered(l) */", "", ["ordered(l) Msg:ORDERED takes no arguments"], []),
        ("/*+ shuffle */", "", ["shuffle Msg:this hint goes directly after JOIN"], []),
        ("DISTINCT /*+ ordered */", "", ["ordered Msg:a hint goes directly after SELECT or JOIN"], []),
        ("", "[brodcast]", ['[brodcast] Msg:unknown hint; did you mean "broadcast"?'], []),
        ("", "[shuffle] [gather]", ["[gather] Msg:one join can only have one distribution hint"], ["[shuffle]_1"]),
    ],
)
def test_bad_hints_are_logged_and_the_query_stands(block, join, errors, kept):
    query = bound(f"SELECT {block} a FROM l JOIN {join} r ON a = b")
    assert (query.hint_log.syntax_error, query.hint_log.unused, on_joins(query)) == (errors, kept, [kept])
