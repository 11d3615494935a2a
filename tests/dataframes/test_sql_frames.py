"""Dask DataFrames go in and come out without passing through the client."""

import os
import re
import tempfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.harness import assert_same_rows, check, duck, register, shop

SHOP = shop()


def cells(frame):
    return list(frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT c.name, o.id, total FROM customers c FULL JOIN orders o ON c.id = customer",
        "SELECT name, SUM(quantity) FROM customers c, orders o, items WHERE c.id=customer AND o.id=order_id GROUP BY 1",
        "WITH t AS (SELECT id FROM orders LIMIT 300) SELECT COUNT(*) FROM t a JOIN t b USING (id)",
        "SELECT id FROM orders WHERE customer NOT IN (SELECT id FROM customers WHERE id > 60) ORDER BY id",
        "SELECT name, o.id FROM orders o FULL JOIN [shuffle[skew(o.customer(7))]] customers c ON c.id = customer",
    ],
)
@pytest.mark.parametrize("npartitions", [None, 7])
def test_to_dask(session, sql, npartitions):
    register(session, SHOP, partitions=3)
    with session.client.as_current():
        frame = session.sql(sql).to_dask(npartitions)
        got = frame.compute()
        assert npartitions in (None, frame.npartitions)
        assert list(got.dtypes) == list(frame.dtypes) and len(frame) == len(got)
    assert_same_rows(cells(got), duck(SHOP).sql(re.sub(r"\[.*\]", "", sql)).fetchall(), ordered="ORDER BY" in sql)


def test_a_dask_frame_is_computed_on_the_cluster(session, monkeypatch):
    def part(number):
        return pd.DataFrame({"k": np.arange(50) + 50 * number, "s": ["x"] * 50})

    monkeypatch.delattr(type(session.client), "scatter")
    session.register("t", dd.from_map(part, range(4), meta=part(0)))
    whole = pd.concat(map(part, range(4)))
    check(session, {"t": pa.table(whole)}, "SELECT a.s, COUNT(*) FROM t a JOIN t b ON a.k = 2 * b.k GROUP BY 1")


@pytest.mark.parametrize("order", ["", "ORDER BY k"])
def test_partitions_computed_one_by_one_add_up(session, tmp_path, order):
    def in_another_order(_):
        tempfile.mkdtemp(dir=tmp_path)
        return pd.DataFrame({"k": np.random.default_rng(len(os.listdir(tmp_path))).permutation(300_000)})

    session.register("t", dd.from_map(in_another_order, [0], meta={"k": "int64"}))
    session.register("u", pa.table({"k": np.arange(300_000)}))
    with session.client.as_current():
        frame = session.sql(f"SELECT k FROM t JOIN [broadcast] u USING (k) {order}").to_dask(5)
        keys = pd.concat([part.compute() for part in frame.partitions]).k
    assert frame.npartitions > 1 and (list(keys) if order else sorted(keys)) == list(range(300_000))


@pytest.mark.parametrize("ending", ["", "OFFSET 5", "LIMIT 299990 OFFSET 5"])
def test_sorted_rows_stay_in_order_when_cut_into_parts(session, ending):
    tables = {"t": pa.table({"k": np.random.default_rng(0).permutation(300_000)})}
    register(session, tables, partitions=2)
    sql = f"SELECT k FROM t a JOIN t b USING (k) ORDER BY k {ending}"
    with session.client.as_current():
        assert cells(session.sql(sql).to_dask(9).compute()) == duck(tables).sql(sql).fetchall()
