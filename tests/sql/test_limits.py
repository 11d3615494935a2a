"""Large generated statements run, and those past a limit are refused at once."""

import functools

import pyarrow as pa
import pytest
from support.harness import rows

import joinshuffle as js


def nested(template, times, innermost):
    return functools.reduce(lambda inner, n: template.format(inner, n=n), range(times), innermost)


def ctes(template, count):
    steps = (f"c{n + 1} AS ({template.format(f'c{n}')})" for n in range(count))
    return f"WITH c0 AS (SELECT a FROM t), {', '.join(steps)} SELECT a FROM c{count}"


def joined(kind, count):
    return "SELECT t0.a FROM t t0 " + " ".join(f"{kind} t t{n + 1} ON t{n}.a = t{n + 1}.a" for n in range(count - 1))


def summed(count):
    return f"SELECT {' + '.join(['a'] * count)} AS a FROM t"


def unions(count):
    return " UNION ALL ".join(["SELECT a FROM t"] * count)


# The table has the values 1, 2 and 3. With each statement, the sum of its result.
WITHIN = {
    "doubling projections": (nested("SELECT a + a - a AS a FROM ({})", 40, "SELECT a FROM t") + " WHERE a > 2", 3),
    "inner joins": (joined("JOIN", 64), 6),
    "left joins": (joined("LEFT JOIN", 130), 6),
    "unions": (unions(200), 1200),
    "terms": (summed(250), 1500),
    "ors": ("SELECT a FROM t WHERE " + " OR ".join(f"a > {n + 2} AND a < {n + 4}" for n in range(1000)), 3),
    "ors nested left": ("SELECT a FROM t WHERE " + nested("({} OR (a = {n} + 3))", 1000, "a = 1"), 4),
    "ands nested right": ("SELECT a FROM t WHERE " + nested("(a <> {n} + 3 AND {})", 1000, "a > 1"), 2),
    "in list": (f"SELECT a FROM t WHERE a IN ({', '.join(map(str, range(2, 10_002)))})", 5),
    "values": (f"SELECT a FROM t JOIN (VALUES {', '.join(f'({n})' for n in range(2, 2002))}) v(a) USING (a)", 5),
    "parentheses": (f"SELECT {nested('({} + 1)', 240, 'a')} FROM t", 726),
    "derived tables": (nested("SELECT a FROM ({})", 240, "SELECT a FROM t"), 6),
    "subqueries": (nested("SELECT a FROM t WHERE a IN ({})", 40, "SELECT a FROM t"), 6),
    "ctes": (ctes("SELECT a + 1 AS a FROM {}", 100), 306),
}

BEYOND = {
    "text": (f"SELECT '{'x' * 1_000_000}'", "too long"),
    "parentheses": (f"SELECT {'(' * 2000}1{')' * 2000}", "nested too deeply"),
    "cases": (f"SELECT {nested('CASE WHEN TRUE THEN {} END', 300, '1')}", "nested too deeply"),
    "nots": (f"SELECT {'NOT ' * 20_000} TRUE", "nested too deeply"),
    "offsets": (nested("SELECT 1 OFFSET ({})", 60, "1"), "subquery in LIMIT or OFFSET"),
    "terms": (summed(5000), "nested too deeply"),
    "unions": (unions(301), "too many tables"),
    "joins": (joined("JOIN", 301), "too many tables"),
    "doubling ctes": (ctes("SELECT x.a FROM {0} x, {0} y", 60), "too many tables"),
    "chained ctes": (ctes("SELECT a FROM {}", 300), "nested too deeply"),
    "doubling aliases": (
        f"SELECT a AS x0, {', '.join(f'x{n} + x{n} AS x{n + 1}' for n in range(60))} FROM t",
        "too large",
    ),
    "doubling subqueries": (nested("SELECT (a > 1) IN ({}) FROM t", 60, "SELECT TRUE FROM t"), "too large"),
}


@pytest.fixture(autouse=True)
def table(session):
    session.register("t", pa.table({"a": [1, 2, 3]}))


@pytest.mark.parametrize("name", WITHIN)
def test_large_statements_run(session, name):
    sql, total = WITHIN[name]
    assert sum(value for (value,) in rows(session.sql(sql).to_arrow())) == total


@pytest.mark.parametrize("name", BEYOND)
def test_larger_ones_are_refused(session, name):
    sql, message = BEYOND[name]
    with pytest.raises(js.Error, match=message):
        session.sql(sql).to_arrow()
