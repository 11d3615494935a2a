"""The plans, names and types that the binder gives."""

import re

import duckdb
import pyarrow as pa
import pytest
from support.sql_fixtures import SCHEMAS, bound, nodes, outline, resolve

from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.nodes import Aggregate, Filter, Join, Limit, Project, Scan, Sort
from joinshuffle.plan.types import engine_type
from joinshuffle.sql.bind.binder import bind as bind_statement
from joinshuffle.sql.parse.parser import parse as parse_statement


@pytest.fixture(scope="module")
def oracle():
    with duckdb.connect() as connection:
        for name, schema in SCHEMAS.items():
            connection.register(name, schema.empty_table())
        yield connection


@pytest.mark.parametrize(
    "text",
    [
        "SELECT k, A, l.k, (a), a AS Other, s AS from, FROM L",
        *(f"SELECT * FROM l {kind} JOIN r USING (s, k)" for kind in ("", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI")),
        "SELECT k, l.*, r.* FROM l FULL JOIN r USING (k)",
        "SELECT * FROM m FULL JOIN (l FULL JOIN r USING (k)) USING (k)",
        "SELECT * FROM l JOIN r JOIN m USING (k) ON a = c",
        "SELECT * FROM l, r JOIN m USING (k)",
        "SELECT x.* FROM (l CROSS JOIN r) x",
        "SELECT * FROM ((SELECT a FROM l) x JOIN r ON a = b)",
        "SELECT * EXCLUDE (k, r.s) FROM l, r",
        "SELECT l.* EXCLUDE a FROM l, r",
        "SELECT * FROM (SELECT a, a, a AS a_1, a FROM l)",
        "SELECT * FROM l sum(p, q)",
        "WITH c(x) AS (SELECT a, s FROM l), l AS MATERIALIZED (SELECT * FROM c) SELECT * FROM l, c d(y)",
        "WITH l AS (SELECT s FROM l) SELECT * FROM l",
        "SELECT a + 1 AS z, z * 2 AS y FROM l WHERE y > 3",
        "SELECT k AS key, COUNT(*) AS n, AVG(a) AS mean, MIN(s) AS least FROM l GROUP BY key HAVING n > 1",
        "SELECT SUM(price) AS p, SUM(single) AS s, SUM(flag) AS f, AVG(price) AS a, COUNT(items) AS n FROM kinds",
        "SELECT l.k FROM l, r ORDER BY k",
    ],
)
def test_columns_are_duckdbs(oracle, text):
    expected = oracle.sql(text).to_arrow_table().schema
    assert [(f.name, engine_type(f.type)) for f in bound(text).schema] == [
        (f.name, engine_type(f.type)) for f in expected
    ]


def test_unnamed_columns_take_their_text():
    query = bound("SELECT DISTINCT a  +/* one */1, count(*), a IS DISTINCT FROM 1, DATE '2020-01-01' FROM l GROUP BY a")
    assert query.schema.names == ["a + 1", "count(*)", "a IS DISTINCT FROM 1", "DATE '2020-01-01'"]


def test_a_column_passes_through_with_its_declared_type():
    query = bound("SELECT x AS y, x FROM (SELECT coded AS x FROM kinds GROUP BY 1) ORDER BY 1")
    (scan,) = nodes(query, Scan)
    assert (scan.table, scan.alias) == ("Kinds", "Kinds")
    assert query.outputs == (("y", scan.columns[4]), ("x", scan.columns[4]))
    assert query.schema.types == [pa.dictionary(pa.int8(), pa.string())] * 2


def test_every_binding_and_every_use_of_a_cte_is_fresh():
    statement = parse_statement("WITH c AS (SELECT a + 1 AS x FROM l) SELECT * FROM c, c d")
    queries = [bind_statement(statement, resolve) for _ in range(2)]
    assert len({column for query in queries for _, column in query.outputs}) == 4
    assert len({scan.id for query in queries for scan in nodes(query, Scan)}) == 4


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("INNER", JoinKind.INNER),
        ("LEFT OUTER", JoinKind.LEFT),
        ("RIGHT", JoinKind.RIGHT),
        ("FULL OUTER", JoinKind.FULL),
        ("SEMI", JoinKind.LEFT_SEMI),
        ("LEFT ANTI", JoinKind.LEFT_ANTI),
        ("RIGHT SEMI", JoinKind.RIGHT_SEMI),
        ("RIGHT ANTI", JoinKind.RIGHT_ANTI),
    ],
)
def test_join_kinds(words, kind):
    query = bound(f"SELECT * FROM l {words} JOIN r ON a = b AND (l.s < r.s AND a > 1)")
    assert (query.plan.kind, len(query.plan.conditions)) == (kind, 3)
    assert tuple(column for _, column in query.outputs) == query.plan.columns


def test_a_comma_binds_looser_than_join():
    top, inner = nodes(bound("SELECT * FROM l, r RIGHT JOIN m ON b = c"), Join)
    assert (top.kind, top.conditions, top.left.table, top.right) == (JoinKind.INNER, (), "l", inner)


@pytest.mark.parametrize(
    ("condition", "kinds"),
    [
        ("EXISTS (SELECT * FROM r WHERE b = a AND r.k > l.k)", "LEFT_SEMI"),
        ("a IN (SELECT b FROM r) AND NOT EXISTS (SELECT 1 FROM m WHERE c = a)", "LEFT_ANTI LEFT_SEMI"),
        ("a NOT IN (SELECT b FROM r)", "LEFT_NULL_AWARE_ANTI"),
        ("a NOT IN (SELECT b FROM r WHERE r.k = l.k)", "LEFT_ANTI"),
        ("k = 1 OR a IN (SELECT b FROM r)", "LEFT_MARK"),
        ("a > ALL (SELECT b FROM r)", "INNER"),
        ("a > (SELECT AVG(b) FROM r WHERE r.k = l.k)", "LEFT"),
    ],
)
def test_subqueries_read_each_table_once(condition, kinds):
    query = bound(f"SELECT a FROM l WHERE ({condition}) AND s = 'x'")
    joins = nodes(query, Join)
    assert [join.kind.name for join in joins] == kinds.split()
    assert len(nodes(query, Scan)) == len(joins) + 1
    assert isinstance(joins[-1].left, Filter)


def test_clauses_in_order():
    query = bound("""
        SELECT DISTINCT k + 1, SUM(a * 2) + 1 FROM l WHERE a > 0 GROUP BY k + 1 HAVING COUNT(*) > 1
        ORDER BY 2 DESC, 1 NULLS FIRST LIMIT 5 OFFSET 2""")
    assert " ".join(outline(query)) == "Limit Sort Aggregate Project Filter Aggregate Project Filter Scan"
    assert (query.plan.count, query.plan.offset) == (5, 2)
    (_, first), (_, second) = query.outputs
    keys = [(key.column, key.descending, key.nulls_first) for key in query.plan.child.keys]
    assert keys == [(second, True, False), (first, False, True)]


def test_equal_measures_are_shared():
    (aggregate,) = nodes(
        bound("SELECT SUM(a + 1), AVG(l.a + 1), COUNT(*), COUNT(1) FROM l HAVING SUM(a + 1) > 0"), Aggregate
    )
    (argument,) = aggregate.child.columns
    measures = [(measure.function, measure.argument) for measure in aggregate.measures]
    assert measures == [("sum", argument), ("count", argument), ("count", None)]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("SELECT k, s, 1, COUNT(*) FROM l GROUP BY ALL", ["K", "s"]),
        ("SELECT (a + 1) * 2 AS z FROM l GROUP BY 1, z, (k, s)", ["z", "K", "s"]),
        ("SELECT a % 2 AS a FROM l GROUP BY a, k", ["a", "K"]),
        ("SELECT 1 FROM l HAVING TRUE", []),
        ("SELECT 1 FROM l GROUP BY ()", []),
    ],
)
def test_group_keys(text, keys):
    (aggregate,) = nodes(bound(text), Aggregate)
    assert [key.name for key in aggregate.keys] == keys


@pytest.mark.parametrize(("name", "means"), [("a", "sum(a)"), ("k", "K")])
def test_having_prefers_a_key_and_then_an_alias(name, means):
    (having,) = nodes(bound(f"SELECT SUM(a) AS {name} FROM l GROUP BY k HAVING {name} > 1"), Filter)
    assert [column.name for column in having.conditions[0].columns] == [means]


def test_order_by_prefers_an_alias_only_as_a_bare_name():
    query = bound("SELECT -a AS a FROM l ORDER BY a, a + 1, s")
    (sort,), (scan,) = nodes(query, Sort), nodes(query, Scan)
    assert sort.keys[0].column == query.outputs[0][1]
    assert dict(sort.child.items)[sort.keys[1].column].args[0] == scan.columns[1]
    assert isinstance(query.plan, Project) and len(query.plan.columns) == 1


def test_order_by_all():
    query = bound("SELECT s, a FROM l ORDER BY ALL DESC")
    assert [(key.column.name, key.descending) for key in query.plan.keys] == [("s", True), ("a", True)]


@pytest.mark.parametrize(
    ("clause", "limits"),
    [
        ("LIMIT 0", [(0, 0)]),
        ("OFFSET 1 + 2", [(None, 3)]),
        ("OFFSET 1 LIMIT 2", [(2, 1)]),
        ("LIMIT ALL OFFSET NULL", []),
    ],
)
def test_limits(clause, limits):
    assert [(node.count, node.offset) for node in nodes(bound(f"SELECT a FROM l {clause}"), Limit)] == limits


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SELECT * FROM kind", 'unknown table "kind"; did you mean "Kinds"?'),
        ("SELECT prize FROM kinds", 'unknown column "prize"; did you mean "price"?'),
        ("SELECT l.b FROM l, r", 'unknown column "l.b"'),
        ("SELECT l.a FROM l x", 'unknown table "l"'),
        ("SELECT b FROM l SEMI JOIN r ON a = b", 'unknown column "b"'),
        ("SELECT s FROM l, r", "write l.s or r.s"),
        ("SELECT l.a FROM l, l", "its own alias"),
        ("SELECT * FROM l, r ORDER BY s", "ambiguous"),
        ("SELECT * FROM l JOIN r USING (a)", "USING (a), on the right side"),
        ("SELECT * FROM l CROSS JOIN r JOIN m USING (k)", "ambiguous"),
        ("SELECT * EXCLUDE (z) FROM l", '"z"'),
        ("SELECT * EXCLUDE (k, c) FROM m", "no columns"),
        ("SELECT * FROM m x(p, q, r)", "has 2 columns"),
        ("WITH c AS (SELECT a FROM l), C AS (SELECT a FROM l) SELECT * FROM c", "twice"),
        ("SELECT s, COUNT(*) FROM l", '"l.s" must be in GROUP BY'),
        ("SELECT a FROM l GROUP BY a + 1", '"l.a" must be in GROUP BY'),
        ("SELECT k FROM l GROUP BY k ORDER BY a", '"l.a" must be in GROUP BY'),
        ("SELECT a FROM l WHERE SUM(a) > 1", "not allowed in WHERE"),
        ("SELECT SUM(a) AS z FROM l WHERE z > 1", "not allowed in WHERE"),
        ("SELECT SUM(a) FROM l GROUP BY 1", "not allowed in GROUP BY"),
        ("SELECT 1 FROM l JOIN r ON COUNT(*) > 1", "not allowed in ON"),
        ("SELECT MAX(SUM(a)) FROM l", "another aggregate"),
        ("SELECT SUM(s) FROM l", "needs a number"),
        ("SELECT SUM(*) FROM l", "* can only be"),
        ("SELECT a FROM l ORDER BY 2", "out of range"),
        ("SELECT a FROM l ORDER BY -1", "out of range"),
        ("SELECT a FROM l ORDER BY 'a'", "no effect"),
        ("SELECT a FROM l LIMIT -1", "negative"),
        ("SELECT 1 < a < 3 FROM l", "chained"),
        ("SELECT a FROM l UNION SELECT b, k FROM r", "1 and 2 columns"),
        ("SELECT a FROM l LIMIT 1 UNION SELECT b FROM r", "parentheses"),
        ("VALUES (1), (1, 2)", "same number of columns"),
        ("SELECT a IN (SELECT b, k FROM r) FROM l", "gives 2 columns"),
        ("SELECT (SELECT b FROM r WHERE b = a) FROM l GROUP BY k", '"l.a" must be in GROUP BY'),
        ("SELECT * FROM m NATURAL JOIN kinds", "no column name in common"),
        ("SELECT * FROM l ASOF JOIN r ON a = b", "one inequality"),
        ("SELECT a::DECIMAL(40, 2) FROM l", "precision"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(Error, match=re.escape(message)) as caught:
        bound(text)
    assert not isinstance(caught.value, UnsupportedError)
