"""Frame.compare."""

import math

import numpy as np
import pyarrow as pa
import pytest
from support.harness import register, shop

import joinshuffle as js
from joinshuffle.sql import with_block_hint

SQL = "SELECT name, SUM(total / 7) AS total FROM orders JOIN customers ON customer = customers.id GROUP BY name"


@pytest.fixture
def shop_session(session):
    register(session, shop(), partitions=3)
    return session


def test_each_strategy_runs_once_and_its_hint_pins_it(shop_session):
    comparison = shop_session.sql(SQL).compare()
    table = comparison.to_pandas()
    assert sorted(table["strategies"]) == ["broadcast", "gather", "shuffle"] and len(comparison.skipped) == 1
    assert comparison.same_rows and comparison.winner == table["seconds"].idxmin()
    assert comparison.hint == table["hint"][comparison.winner] and comparison.hint in str(comparison)
    for variant in table.itertuples():
        pinned = shop_session.sql(with_block_hint(SQL, variant.hint)).analyze().to_dict()
        assert pinned["joins"][0]["strategy"] == variant.strategies
        timed = comparison.profiles[variant.Index].to_dict()["exchanges"]
        assert sum(exchange["bytes"] for exchange in timed) == variant.moved_bytes
        # Bytes can differ between runs, since text travels as codes only once a task has made its dictionary.
        assert [(one["kind"], one["rows"]) for one in pinned["exchanges"]] == [(t["kind"], t["rows"]) for t in timed]


def test_an_illegal_strategy_is_skipped_and_hints_give_way(shop_session):
    sql = "SELECT COUNT(*) FROM orders FULL JOIN [gather] customers ON customer = customers.id"
    comparison = shop_session.sql(sql).compare()
    assert "broadcast" in comparison.skipped
    assert set(comparison.to_pandas()["strategies"]) == {"gather", "shuffle"}


def test_variants_of_every_kind(shop_session):
    frame = shop_session.sql(SQL)
    other = shop_session.sql(SQL.replace("JOIN", "JOIN [gather]"))
    shop_session.register("orders", shop()["nothing"])  # the Frame keeps its tables, and so do its variants
    variants = ["SHUFFLE_HASH(customers)", f"/* text */ {SQL}", other, {"exec.max_hash_table_size": 9}]
    table = frame.compare(variants).to_pandas()
    assert list(table.index[:4]) == ["as written", "SHUFFLE_HASH(customers)", "variant 2", "variant 3"]
    assert list(table["strategies"][[table.index[1], "variant 3"]]) == ["shuffle", "gather"]
    assert list(table["spilled_bytes"] > 0) == [False, False, False, False, True]


@pytest.mark.parametrize("variants", [[], "BUILD(orders)", [3], ["BILD(orders)"], [{"nope": 1}], ["SET a = 1"]])
def test_bad_variants_are_refused(shop_session, variants):
    with pytest.raises(js.Error):
        shop_session.sql(SQL).compare(variants)


def test_a_variant_cannot_take_the_place_of_the_query(shop_session):
    with pytest.raises(js.Error, match="another name"):
        shop_session.sql(SQL).compare({"as written": "SELECT 5"})


@pytest.mark.parametrize(
    "columns",
    ["k + 1, x, n, a, b", "k, x * 1.000001, n, a, b", "k, y, n, a, b", "k, x, m, a, b", "k, x, n, b, a"],
    ids=["integer", "float", "floats in other rows", "nested", "NULL in another column"],
)
def test_different_rows_are_an_error(session, columns):
    floats = [0.5, 2.0, math.nan, math.inf, None]
    nested = {"n": [[{"f": n}] for n in range(5)], "m": [[{"f": n % 4}] for n in range(5)]}
    nulls = {"a": [0, None, 0, 0, 0], "b": [None, 0, 0, 0, 0]}
    session.register("t", pa.table({"k": range(5), "x": floats, "y": [2.0, 0.5, *floats[2:]], **nested, **nulls}))
    frame = session.sql("SELECT k, x, n, a, b FROM t")
    with pytest.raises(js.Error, match="'as written' and 'other' give different rows"):
        frame.compare(
            {"same": "SELECT k, x * (1 + 1e-14), n, a, b FROM t ORDER BY k DESC", "other": f"SELECT {columns} FROM t"}
        )


def test_a_limit_may_keep_different_rows(session):
    keys = np.arange(100)
    register(session, {"up": pa.table({"k": keys, "g": keys * 0}), "down": pa.table({"k": keys[::-1], "g": keys * 0})})

    def compared(sql, other="down"):
        return session.sql(sql.format("up")).compare([sql.format(other)])

    assert compared("SELECT k FROM {} ORDER BY g LIMIT 3").same_rows
    unordered = compared("SELECT k FROM {} LIMIT 3")
    assert not unordered.same_rows and "LIMIT without ORDER BY" in str(unordered)
    with pytest.raises(js.Error, match="different rows"):
        compared("SELECT k FROM {} ORDER BY k LIMIT 3", "(SELECT k + 1 AS k FROM down)")


def test_a_chain_of_methods_is_compared_and_pinned_in_python(shop_session):
    def chain(hint=None):
        orders, customers = shop_session.table("orders"), shop_session.table("customers")
        return orders.join(customers, left_on="customer", right_on="id", hint=hint).select("name", "total")

    table = chain("gather").compare().to_pandas()
    assert set(table["strategies"]) == {"broadcast", "gather", "shuffle"}
    for variant in table.itertuples():
        pinned = eval(variant.hint, {"session": shop_session})
        assert pinned.analyze().to_dict()["joins"][0]["strategy"] == variant.strategies
    table = chain("gather").compare(["SHUFFLE_HASH(customers)", "LEADING(customers broadcast orders)"]).to_pandas()
    assert list(table["strategies"]) == ["gather", "shuffle", "broadcast"]
