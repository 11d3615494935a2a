"""Bucketed tables, on the cluster and on disk."""

import json
import shutil
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import DATA
from support.harness import assert_same_rows, check, register, rows, shop

import joinshuffle as js
from joinshuffle.optimizer.physical.sizing import Sizing

SHOP = shop()
JOIN = "SELECT c.name, o.total FROM customers c FULL JOIN orders o ON c.id = o.customer"
VERSION_1 = DATA / "bucketed_v1"


def strategy(session, sql=JOIN, tables=SHOP):
    profile = check(session, tables, sql)
    return profile["joins"][0]["strategy"], [exchange["kind"] for exchange in profile["exchanges"]]


@pytest.mark.parametrize(
    ("customers", "orders", "expected"),
    [
        (("id", 3), ("customer", 3), ("colocate", [])),
        (("id", 3), ("customer", 4), ("bucket_shuffle", ["hash"])),
        (("name", 3), ("customer", 4), ("bucket_shuffle", ["hash"])),
        (("id", 4), (["customer", "region"], 4), ("bucket_shuffle", ["hash"])),
    ],
)
def test_buckets_spare_exchanges(session, customers, orders, expected):
    for name, (keys, buckets) in {"customers": customers, "orders": orders}.items():
        session.register(name, SHOP[name], distributed_by=keys, buckets=buckets)
    assert strategy(session) == expected


def test_an_integer_against_a_float_is_not_colocated(session):
    tables = {"l": pa.table({"k": range(50)}), "r": pa.table({"k": np.arange(50) / 2})}
    register(session, tables, distributed_by="k", buckets=4)
    assert strategy(session, "SELECT * FROM l FULL JOIN r ON l.k = r.k", tables)[0] != "colocate"


@pytest.mark.parametrize("where", ["id = 7", "id = 7.0", "id IN (7, 7)", "id <=> 7"])
def test_an_equality_reads_one_bucket(session, where):
    tables = {"t": pa.table({"id": pa.array(range(800), pa.int16())})}
    register(session, tables, distributed_by="id", buckets=8)
    profile = check(session, tables, f"SELECT * FROM t WHERE {where}", "SELECT 7")
    assert profile["scans"][0]["rows_read"] < 140


def test_persist_keeps_rows_and_distribution(session, tmp_path):
    pq.write_table(SHOP["orders"], tmp_path / "orders.parquet")
    session.register("orders", tmp_path, partitions=3)
    session.set("exec.shuffle_partitions", 3)
    frame = session.sql("SELECT customer, SUM(total) AS t, MAX(region) AS t FROM orders GROUP BY 1")
    expected, kept = frame.to_arrow(), frame.persist()
    (tmp_path / "orders.parquet").unlink()
    assert kept.schema == frame.schema
    assert_same_rows(rows(kept.to_arrow()), rows(expected))
    assert kept._bind().plan.bucket_columns[0].name.endswith("customer")


def test_buckets_too_large_for_a_task_are_cut_up(session, monkeypatch):
    monkeypatch.setattr(Sizing, "block_bytes", 5000)
    session.register("customers", SHOP["customers"], partitions=2)
    session.register("orders", SHOP["orders"], partitions=5, distributed_by="customer", buckets=2)
    assert strategy(session)[0] != "bucket_shuffle"


@pytest.fixture
def folders(session, tmp_path):
    for name, key in {"customers": "id", "orders": "customer"}.items():
        session.register(name, SHOP[name], partitions=2)
        session.table(name).to_parquet(tmp_path / "first" / name, distributed_by=key, buckets=5)
        shutil.copytree(tmp_path / "first" / name, tmp_path / name, copy_function=shutil.copy)
        session.register(name, tmp_path / name)
    return tmp_path


def test_a_copied_folder_is_still_bucketed(session, folders):
    assert strategy(session) == ("colocate", [])


def part(folder, number):
    return sorted(folder.glob("part-*.parquet"))[number]


def swap(a, b):
    first, second = a.read_bytes(), b.read_bytes()
    a.write_bytes(second)
    b.write_bytes(first)


def edit_manifest(folder, **changes):
    file = folder / "_joinshuffle.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: pq.write_table(SHOP["orders"], folder / "more.parquet"),
        lambda folder: pq.write_table(SHOP["orders"], part(folder, 1)),
        lambda folder: part(folder, 1).unlink(),
        lambda folder: swap(part(folder, 0), part(folder, 1)),
        lambda folder: edit_manifest(folder, buckets=4),
        lambda folder: edit_manifest(folder, format_version=99),
        lambda folder: (folder / "_joinshuffle.json").write_text("[1"),
    ],
)
def test_a_changed_folder_is_read_whole(session, folders, change):
    change(folders / "orders")
    session.register("orders", folders / "orders")
    assert strategy(session, tables=SHOP | {"orders": str(folders / "orders")})[0] != "colocate"


def test_a_file_rewritten_with_the_same_settings_is_noticed(session, tmp_path):
    session.register("t", pa.table({"k": np.arange(0, 4000, 2)}))
    session.table("t").to_parquet(tmp_path / "t", distributed_by="k", buckets=4)
    file = part(tmp_path / "t", 0)
    table = pq.read_table(file)
    keys = table["k"].to_numpy() + (np.arange(len(table)) == 100)
    pq.write_table(table.set_column(0, "k", pa.array(keys)), file, write_page_checksum=True)
    session.register("t", tmp_path / "t")
    assert rows(session.sql(f"SELECT COUNT(*) FROM t WHERE k = {keys[100]}").to_arrow()) == [(1,)]


def test_format_version_1_opens(session):
    """The sample was written once, by the first release. It is never written again."""
    expected = pa.table(
        {"id": [Decimal(n) / 4 for n in range(24)], "name": [f"é{n}" for n in range(24)], "n": range(24)}
    )
    session.register("stored", VERSION_1)
    session.register("fresh", expected, distributed_by=["id", "name"], buckets=3)
    sql = "SELECT stored.n, fresh.n FROM stored FULL JOIN fresh USING (id, name)"
    assert strategy(session, sql, {"stored": expected, "fresh": expected}) == ("colocate", [])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"distributed_by": ["nope"]}, "nope"),
        ({"buckets": 3}, "distributed_by"),
        ({"distributed_by": "id", "buckets": 0}, "buckets"),
    ],
)
def test_bad_bucketing_is_refused(session, options, cause):
    with pytest.raises(js.Error, match=cause):
        session.register("t", SHOP["orders"], **options)
