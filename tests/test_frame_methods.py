"""Frame methods plan as SQL does."""

import duckdb
import polars
import pyarrow as pa
import pytest
from support import assert_same_rows, check, register, rows, shop

import joinshuffle as js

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
        (lambda frame: frame.join(frame), "needs on"),
        (lambda frame: frame.join(frame, on="id", hint="brodcast"), "broadcast"),
        (lambda frame: frame.limit(-1), "whole number"),
    ],
)
def test_refusals(tables, call, cause):
    with pytest.raises(js.Error, match=cause):
        call(tables[0])


def test_arguments_of_the_wrong_type(tables):
    one, other = tables[:2]
    for call in (lambda: one.alias(3), lambda: one.join(other, on=3), lambda: one.join(other, "id", how=["left"])):
        with pytest.raises(js.Error, match="must be"):
            call()


@pytest.mark.parametrize(
    ("key", "expected"),
    [("v", [2, 1, None]), ("v DESC", [2, 1, None]), ("v asc", [1, 2, None]), ("v + 1 NULLS FIRST", [None, 2, 1])],
)
def test_descending_is_for_keys_without_a_direction(session, key, expected):
    session.register("t", pa.table({"v": [1, None, 2]}))
    assert session.table("t").sort(key, descending=True).to_arrow()["v"].to_pylist() == expected
