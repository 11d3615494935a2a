"""Frame methods plan as SQL does."""

import re

import duckdb
import polars
import pyarrow as pa
import pytest
from support.harness import assert_same_rows, check, register, rows, shop

import joinshuffle as js
from joinshuffle.sql.catalog import Catalog

SHOP = shop()


@pytest.fixture
def tables(session):
    register(session, SHOP, partitions=2)
    return [session.table(name) for name in ("customers", "orders", "items")]


CASES = {
    "SELECT name, total FROM customers LEFT JOIN [shuffle] orders USING (region) WHERE total > 400": lambda c, o, i: (
        c.join(o, on="region", how="left", hint="shuffle").filter("total > 400").select("name", "total")
    ),
    """SELECT customers.region, SUM(price) AS spent, COUNT(*) FROM customers JOIN orders ON customers.id = customer
       JOIN items ON orders.id = order_id AND quantity > 2 GROUP BY 1 ORDER BY spent DESC LIMIT 2""": lambda c, o, i: (
        c.join(o, left_on="id", right_on="customer")
        .join(i, left_on="orders.id", right_on="order_id", condition="quantity > 2")
        .group_by("customers.region")
        .agg("SUM(price) AS spent", "COUNT(*)")
        .sort("spent", descending=True)
        .limit(2)
    ),
    "SELECT * FROM customers ANTI JOIN (SELECT * FROM orders WHERE paid) orders USING (region)": lambda c, o, i: c.join(
        o.filter("paid -- really"), on="region", how="anti"
    ),
    "SELECT COUNT(*) AS n FROM customers CROSS JOIN customers b": lambda c, o, i: c.join(c, how="cross").select(
        n="COUNT(*)"
    ),
}


@pytest.mark.parametrize("sql", CASES)
def test_same_plan_and_rows(session, tables, sql):
    frame, query = CASES[sql](*tables), session.sql(sql)
    assert str(frame.explain()) == str(query.explain())
    assert_same_rows(rows(frame.to_arrow()), rows(query.to_arrow()), ordered="ORDER" in sql)


def test_each_call_acts_on_the_result_before_it(session, tables):
    customers, orders, _ = tables
    top = orders.sort("total DESC", "id").limit(50).filter("paid").group_by("region").agg(n="COUNT(*)").filter("n > 1")
    session.register("v", top.join(customers, on="region", condition="credit > 800", how="full").select("region", "n"))
    inner = "SELECT region, COUNT(*) n FROM (FROM orders ORDER BY total DESC, id LIMIT 50) WHERE paid GROUP BY 1"
    on = "t.region = c.region AND credit > 800"
    plain = f"SELECT COALESCE(t.region, c.region), n FROM ({inner} HAVING n > 1) t FULL JOIN customers c ON {on}"
    check(session, SHOP, "SELECT * FROM v", plain)
    assert list(orders.sort("id").head(2)["id"]) == [0, 1_000_003_001]


def test_a_registered_frame_keeps_its_hints_and_its_distribution(session, tables):
    session.register(
        "v", session.sql("SELECT customer, total FROM orders JOIN [shuffle] customers c ON c.id = customer")
    )
    assert session.sql("SELECT COUNT(*) FROM v").explain().hint_log.used == ["[shuffle]_1"]
    session.register("kept", session.table("v").persist())
    assert (
        session.sql("SELECT * FROM kept a JOIN kept b USING (customer)").analyze().to_dict()["joins"][0]["strategy"]
        == "colocate"
    )


def test_other_libraries_read_frames_and_give_tables(session, tables):
    frame = tables[0].select("id", "name")
    assert polars.DataFrame(frame).height == duckdb.from_arrow(frame).count("*").fetchall()[0][0] == 120
    session.register("p", polars.DataFrame({"k": [1, 2]}))
    session.register("d", duckdb.sql("SELECT 2 AS k"))
    assert rows(session.table("p").join(session.table("d"), on="k").to_arrow()) == [(2,)]


def test_names_stay_names(session):
    name = '<b>"odd" name'
    session.register(name, pa.table({name: [1]}))
    frame = session.table(name).join(session.table(name), on=name).select(name)
    assert frame.to_arrow().to_pydict() == {name: [1]} and "<b>" not in frame._repr_html_()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda frame: frame.filter("1 = 1) OR (TRUE"), "not an expression"),
        (lambda frame: frame.select("id FROM orders UNION SELECT 1"), "not an expression"),
        (lambda frame: frame.select("nope"), "nope"),
        (lambda frame: frame.select(x="id, name"), "each expression in a string of its own"),
        (lambda frame: frame.select("id, name"), "each expression in a string of its own"),
        (lambda frame: frame.sort("id", "name", descending=[True, False]), "must be True or False"),
        (lambda frame: frame.sort("id, name", descending=True), "each expression in a string of its own"),
        (lambda frame: frame.group_by("id, name").agg(), "each expression in a string of its own"),
        (lambda frame: frame.select(x="id AS y"), "not an expression"),
        (lambda frame: frame.filter("id > 1;"), "not an expression"),
        (lambda frame: frame.filter(""), "not an expression"),
        (lambda frame: frame.filter("id > > 1"), "line 1, column 6"),
        (lambda frame: frame.select("name").sort("id"), 'unknown column "id"'),
        (lambda frame: frame.filter("SUM(id) > 1"), "not allowed in filter"),
        (lambda frame: frame.sort("SUM(id)"), "not allowed in sort"),
        (lambda frame: frame.group_by("region").agg("id"), "must be in group_by"),
        (lambda frame: frame.join(frame, on="nope"), 'the key "nope", on the left side'),
        (lambda frame: frame.join(frame, on="id").select("name"), "write customers.name or customers_right.name"),
        (lambda frame: frame.select("*", id="id + 1").filter("id > 1"), "ambiguous"),
        (lambda frame: frame.join(frame), "needs on"),
        (lambda frame: frame.join(frame, on="id", hint="brodcast"), "broadcast"),
        (lambda frame: frame.limit(-1), "whole number"),
    ],
)
def test_refusals(tables, call, cause):
    with pytest.raises(js.Error, match=cause) as refusal:
        call(tables[0])
    assert not re.search("SELECT|WHERE|USING|GROUP BY|ORDER BY", str(refusal.value).split("is not an expression")[-1])


def test_arguments_of_the_wrong_type(tables):
    one, other = tables[:2]
    for call in (
        lambda: one.join(other, condition=pa.array([True])),
        lambda: one.hint(3),
        lambda: one.alias(3),
        lambda: one.join(other, on=3),
        lambda: one.join(other, "id", how=["left"]),
    ):
        with pytest.raises(js.Error, match="must be"):
            call()


@pytest.mark.parametrize(
    ("key", "expected"),
    [("v", [2, 1, None]), ("v DESC", [2, 1, None]), ("v asc", [1, 2, None]), ("v + 1 NULLS FIRST", [None, 2, 1])],
)
def test_descending_is_for_keys_without_a_direction(session, key, expected):
    session.register("t", pa.table({"v": [1, None, 2]}))
    assert session.table("t").sort(key, descending=True).to_arrow()["v"].to_pylist() == expected


def test_a_method_reads_the_columns_that_the_one_before_made(session):
    session.register("t", pa.table({"a": [1, 2, 3, 4], "k": [1, 1, 2, 2]}))
    t = session.table("t")
    assert rows(t.select(a="10 - a").sort("abs(a)").limit(1).to_arrow()) == [(6,)]
    assert rows(t.select(a="k", k="a").filter("k = 3").to_arrow()) == [(2, 3)]
    assert rows(t.group_by("k").agg("SUM(a)").sort("sum(a) DESC").to_arrow()) == [(2, 7), (1, 3)]
    assert rows(t.select(a="a * 10").filter("t.a < (SELECT MAX(a) * 5 FROM t)").to_arrow()) == [(10,)]


def test_columns_get_no_suffix_but_from_an_alias(tables):
    joined = tables[0].join(tables[1], left_on="id", right_on="customer").select("customers.id", "orders.id")
    assert joined.sort("orders.id").limit(3).filter("customers.id > 0").schema.names == ["id", "id"]
    assert joined.alias("j").schema.names == ["id", "id_1"]


def test_the_order_of_a_statement_survives_a_subquery(session, tables):
    frame = session.sql("SELECT customer FROM orders ORDER BY id DESC LIMIT 200")
    got = frame.filter("customer IN (SELECT id FROM customers)").to_arrow()["customer"].to_pylist()
    known = set(SHOP["customers"]["id"].drop_null().to_pylist())
    assert got == [key for key in SHOP["orders"]["customer"].to_pylist()[:-201:-1] if key in known]


def test_a_sort_that_decides_nothing_does_not_run(tables):
    customers, orders, _ = tables
    frame = orders.sort("total").filter("paid").join(customers.sort("name"), on="region").sort("day").select("COUNT(*)")
    assert "Sort" not in str(frame.explain())


def test_the_hints_of_a_chain_are_logged_as_a_statements_are(tables):
    customers, orders, items = tables
    first = orders.filter("paid").alias("o").join(customers, on="region", hint="shuffle[skew(o.region('north'))]")
    frame = first.filter("total > 1").join(items, left_on="o.id", right_on="order_id", hint="broadcast")
    log = frame.join(items, on="sku", hint="merge").hint("BILD(o)").explain().hint_log
    assert log.used == ["[shuffle_skew]_1", "[broadcast]_2", "MERGE(items_right)"] and len(log.syntax_error) == 1
    led = orders.join(customers, on="region").limit(5).hint("/*+ LEADING(customers shuffle orders) */")
    assert led.explain().hint_log.used == ["leading(customers shuffle orders )"]


def test_the_text_of_a_chain_is_python_that_builds_it(session, tables):
    customers = session.sql('SELECT region,\n name AS "it\'s" FROM customers')
    frame = tables[1].join(customers.alias("c"), ["region"], how="left", condition="paid", hint="gather")
    frame = frame.group_by("it's").agg(**{"a b": "COUNT(*)"}).sort("a b", "it's", descending=True).limit(3)
    text = frame._bind().text
    assert text.count("SELECT") == 1 and '.sort("a b", "it\'s", descending=True)' in text
    again = eval(text, {"session": session})
    assert str(again.explain()) == str(frame.explain()) and again.to_arrow() == frame.to_arrow()


def test_a_long_chain_reads_its_table_once_for_each_run(session, monkeypatch):
    session.register("t", pa.table({"a": [1, 2, 3]}))
    frame, reads = session.table("t"), []
    monkeypatch.setattr(Catalog, "refresh", lambda _, name, table: reads.append(name) or table)
    for step in range(2000):
        frame = frame.filter(f"a <> {step + 3}")
    for _ in range(300):
        frame = frame.select(a="a + a - a").sort("a DESC").alias("t")
    assert rows(frame.to_arrow()) == [(2,), (1,)] and reads == ["t"]


def test_a_chain_past_the_limits_is_refused(session):
    session.register("t", pa.table({"a": [1]}))
    deep = doubled = session.table("t")
    for _ in range(1500):
        deep = deep.limit(1).filter("a > 0")
    with pytest.raises(js.Error, match="too large"):
        deep.explain()
    with pytest.raises(js.Error, match="too many tables"):
        for _ in range(60):
            doubled = doubled.join(doubled, on="a")
