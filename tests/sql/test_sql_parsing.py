"""Statements, syntax errors and syntax that is not implemented."""

import logging
import re

import pytest
from support.sql_fixtures import bound, computed

from joinshuffle import sql
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.sql.parse.parser import parse as parse_statement


@pytest.mark.parametrize(
    ("prefix", "mode"),
    [("EXPLAIN", "plain"), ("explain shape /* the */ plan", "shape"), ("Explain Analyze", "analyze")],
)
def test_explain(prefix, mode):
    statement = parse_statement(f"-- first\n{prefix} SELECT a FROM l; /* last /* nested */ */")
    assert (statement.mode, type(statement.select)) == (mode, sql.Select)


@pytest.mark.parametrize(
    "marked",
    [
        "§",
        "EXPLAIN§",
        "§SELEC a FROM l",
        "SELECT §FROM l",
        "SELECT a FROM l WHERE§",
        "SELECT a,§, s FROM l",
        "SELECT §, a FROM l",
        "SELECT a\nFROM l WHERE\n  §WHERE a > 1",
        "SELECT a FROM l JOIN r§",
        "SELECT a FROM l JOIN r §WHERE a = b",
        "SELECT a FROM l JOIN r§, m ON a = b",
        "SELECT a FROM l CROSS JOIN r §ON a = b",
        "SELECT a FROM l §OUTER JOIN r ON a = b",
        "SELECT a FROM l FULL §SEMI JOIN r ON a = b",
        "SELECT a FROM l LEFT §r",
        "SELECT a FROM l AS §LEFT JOIN r ON a = b",
        "SELECT a FROM l JOIN r USING §k",
        "SELECT a FROM l §* x",
        "SELECT a FROM l WHERE a > 1 §WHERE a > 2",
        "SELECT a FROM l WHERE a > 1§, a > 2",
        "SELECT a FROM l LIMIT 1 §WHERE a > 2",
        "SELECT a FROM l LIMIT 1§, 2",
        "SELECT a FROM l GROUP BY§",
        "SELECT a FROM l ORDER §a",
        "SELECT a FROM l ORDER BY a ASC §DESC",
        "SELECT a FROM l ORDER BY a NULLS FIRST §NULLS LAST",
        "SELECT a §DESC FROM l",
        "SELECT date + 1 §DAY FROM kinds",
        "SELECT ALL §, a FROM l",
        "SELECT * EXCLUDE §FROM l",
        "SELECT * EXCLUDE (§) FROM l",
        "SELECT a FROM l JOIN r USING (§)",
        "WITH c (SELECT a FROM l) §SELECT a FROM c",
        "SELECT a BETWEEN 1 §2 FROM l",
        "SELECT a BETWEEN 1 a §FROM l",
        "SELECT CASE WHEN a > 1 a §END FROM l",
        "SELECT CASE a §END FROM l",
        "SELECT coalesce(a,§, 1) FROM l",
        "SELECT coalesce(a §s) FROM l",
        "SELECT CAST(a AS §) FROM l",
        "SELECT SUBSTRING(s FROM 1 §FROM 2) FROM l",
        "SELECT SUBSTRING(s, 1 §FOR 2) FROM l",
        "SELECT SUBSTRING(s FROM 1 FOR §) FROM l",
        "SELECT POSITION('a', 'b' §IN s) FROM l",
        "SELECT SUBSTRING(§FROM s FOR 2) FROM l",
        "SELECT TRIM(LEADING §) FROM l",
        "SELECT TRIM('a' FROM s §FROM s) FROM l",
        "SELECT EXTRACT(year§, date) FROM kinds",
        "SELECT a FROM (SELECT a FROM l§",
        "SELECT a§) FROM l",
        "SELECT 'a' §'b' FROM l",
        "SELECT §0y10 FROM l",
        "SELECT §'open FROM l",
        "SELECT a §/* open FROM l",
        "SELECT a §# comment\nFROM l",
        "SELECT /*+ ordered */ a FROM l JOIN [shuffle] r ON a = b §x",
        "SELECT a FROM l; §SELECT a FROM l",
    ],
)
def test_syntax_errors_point_at_the_mark(marked):
    lines = marked.partition("§")[0].split("\n")
    with pytest.raises(Error, match=f"^syntax error at line {len(lines)}, column {len(lines[-1]) + 1}: [ -~]+$"):
        parse_statement(marked.replace("§", ""))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("CREATE TABLE x (a INT)", "CREATE"),
        ("CALL something()", "CALL"),
        ("SELECT a FROM l ORDER BY a FETCH FIRST 2 ROWS WITH TIES", "FETCH"),
        ("SELECT a FROM l LIMIT (SELECT 1)", "subquery in LIMIT"),
        ("SELECT (SELECT b FROM (SELECT b FROM r ORDER BY k) WHERE b > a OFFSET 1) FROM l", "in an inner query"),
        ("SELECT INTERVAL 1 DAY > ANY (SELECT INTERVAL (b) DAY FROM r)", "ANY or ALL over"),
        ("SELECT a FROM l ASOF JOIN r ON a > b AND a IN (SELECT c FROM m WHERE c = b)", "both sides"),
        ("SELECT a FROM l FULL JOIN (SELECT a + b AS x FROM r) ON TRUE", "reads its left side"),
        ("SELECT (a, k) < (1, 2) FROM l", "row values"),
        ("SELECT DISTINCT s FROM l ORDER BY a", "not selected"),
        ("SELECT * REPLACE (1 AS a) FROM l", "REPLACE"),
        ("SELECT a INTO x FROM l", "INTO"),
        ("SELECT a FROM l USING SAMPLE 10", "SAMPLE"),
        ("SELECT a FROM l TABLESAMPLE (10)", "TABLESAMPLE"),
        ("SELECT a FROM l LIMIT 10 PERCENT", "PERCENT"),
        ("SELECT a FROM l LIMIT 10%", "PERCENT"),
        ("SELECT a FROM l POSITIONAL JOIN r", "POSITIONAL JOIN"),
        ("SELECT a FROM l ASOF RIGHT SEMI JOIN r ON a > b", "ASOF RIGHT SEMI JOIN"),
        ("SELECT a FROM main.l", "schema"),
        ("SELECT * FROM glob_files(3)", "table function"),
        ("SELECT no_such_function(a) FROM l", "no_such_function"),
        ("SELECT a::BIT FROM l", "BIT"),
        ("SELECT a & 1 FROM l", "&"),
    ],
)
def test_unimplemented_sql_is_named(text, named, caplog):
    with caplog.at_level(logging.DEBUG), pytest.raises(UnsupportedError, match=f"(?i){re.escape(named)}"):
        bound(text)
    assert not caplog.records


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("a = k IS NULL", "(a = k) IS NULL"),
        ("NOT a IS NULL", "a IS NOT NULL"),
        ("NOT a > 1 AND flag OR a < k", "((NOT (a > 1)) AND flag) OR (a < k)"),
        ("flag IS DISTINCT FROM a = k", "NOT (flag <=> (a = k))"),
        ("a + k // 2 * 3 % 5", "a + (((k // 2) * 3) % 5)"),
        ("s || 'x' NOT LIKE s || '!%' ESCAPE '!'", "NOT ((s || 'x') LIKE (s || '!%') ESCAPE '!')"),
        ("a NOT BETWEEN 1 AND k + 1 AND flag", "NOT (a >= 1 AND a <= k + 1) AND flag"),
        ("CASE a WHEN 1 THEN 2 END", "CASE WHEN a = 1 THEN 2 ELSE NULL END"),
        ('`a` + L."K" + kinds.order', 'a + k + "order"'),
        ("date + INTERVAL 3 DAYS", "date + INTERVAL '3 days'"),
        ("date + INTERVAL (1 + 2) month", "date + INTERVAL '3' MONTH"),
        ("date > DATE '2020-01-02'", "date > CAST('2020-01-02' AS date)"),
        ("EXTRACT(YEAR FROM date)", "date_part('year', date)"),
        ("EXTRACT(dow FROM date)", "date_part('dow', date)"),
        ("position(s, 'x')", "POSITION('x' IN s)"),
        (
            "flag BETWEEN CASE WHEN flag AND flag THEN flag END AND (a > 1 AND k > 1)",
            "flag >= CASE WHEN flag AND flag THEN flag END AND flag <= (a > 1 AND k > 1)",
        ),
        ('"year"(date)', "YEAR(date)"),
        ("a::INT8", "CAST(a AS BIGINT)"),
        ("a::DOUBLE PRECISION", "CAST(a AS FLOAT(53))"),
        ("a::NUMERIC", "CAST(a AS DECIMAL(18, 3))"),
        ("a + 1_000 + .5", "a + 1000 + 0.5"),
    ],
)
def test_spellings_and_precedence(text, meaning):
    assert computed(text) == computed(meaning)


def test_a_join_modifier_can_be_a_name():
    assert bound("SELECT hash.a FROM l AS hash JOIN r ON a = b").schema.names == ["a"]
    assert bound('SELECT directed.a FROM l "directed" JOIN r ON a = b').schema.names == ["a"]
