"""Clusters, tables and comparisons that the tests share."""

import contextlib
import datetime as dt
import math
import re
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
from distributed import Client, LocalCluster


@contextlib.contextmanager
def local_cluster(workers=2, threads=1, memory="2GiB", **options):
    """Worker processes on loopback, with Dask's default configuration."""
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=threads, memory_limit=memory, **addresses, **options
        ) as made,
        Client(made, set_as_default=False) as client,
    ):
        yield client


def register(session, tables, **options):
    for name, source in tables.items():
        session.register(name, source, **options)


def configure(session, settings):
    for name, value in settings.items():
        session.set(name, value)


def duck(tables):
    connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    for name, source in tables.items():
        if isinstance(source, str):
            connection.read_parquet(f"{source}/*.parquet").create_view(name)
        else:
            # A copy, because DuckDB pushes filters into Arrow scans, where NaN compares differently.
            connection.from_arrow(source).create(name)
    return connection


def rows(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _rank(value):
    if value is None:
        return (0, 0)
    if isinstance(value, int | float | Decimal):
        return (1, 0) if value != value else (2, float(f"{float(value):.7g}"))
    if isinstance(value, dt.datetime) and value.tzinfo:
        value = value.astimezone(dt.UTC)
    return (3, str(value))


def _row_rank(row):
    return [_rank(value) for value in row], [value for value in row if isinstance(value, int | Decimal)]


def _agree(a, b):
    if {type(a), type(b)} in ({float}, {float, Decimal}):
        return (a != a and b != b) or math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9)
    return a == b


def assert_same_rows(got, want, ordered=False, note=""):
    """Floats may differ in their last digits. All else is exact."""
    assert len(got) == len(want), f"{len(got)} rows, expected {len(want)}. {note}"
    if not ordered:
        got, want = sorted(got, key=_row_rank), sorted(want, key=_row_rank)
    for a, b in zip(got, want, strict=True):
        assert len(a) == len(b) and all(map(_agree, a, b)), f"{a}, expected {b}. {note}"


def without_hints(sql):
    return re.sub(r"\[(broadcast|shuffle|gather)\]", "", sql)


def check(session, tables, sql, plain_sql=None, ordered=False):
    """Compare with DuckDB's answer, and return the profile."""
    frame = session.sql(sql)
    got = frame.to_arrow()
    got.validate(full=True)
    assert got.schema == frame.schema
    want = duck(tables).sql(plain_sql or without_hints(sql)).to_arrow_table()
    assert_same_rows(rows(got), rows(want), ordered, note=sql)
    return frame.profile.to_dict()


def shop():
    """Three related tables with duplicate, unmatched and NULL keys, and a column of each common type."""
    rng = np.random.default_rng(7)

    def holes(values, kind=None, share=0.08):
        return pa.array(values, kind, mask=rng.random(len(values)) < share)

    def cents(count, high):
        return holes([Decimal(int(n)).scaleb(-2) for n in rng.integers(-high // 10, high, count)], pa.decimal128(12, 2))

    def days(count):
        return holes(np.datetime64("2024-01-01") + rng.integers(0, 400, count))

    customers = {
        "id": holes(rng.permutation(120), pa.int32(), 0.03),
        "name": holes([f"name {n % 90} {'é' * (n % 4)}" for n in range(120)]),
        "region": holes(rng.choice(["north", "south", "east", ""], 120).tolist()),
        "credit": cents(120, 90_000),
        "since": days(120),
    }
    orders = {
        "id": np.arange(700) * 1_000_003_001,
        "customer": holes(np.where(rng.random(700) < 0.2, 7, rng.integers(20, 150, 700))),
        "region": holes(rng.choice(["north", "south", "west"], 700).tolist()),
        "total": cents(700, 50_000),
        "weight": holes(rng.choice([0.0, -0.0, 1.5, 2.25, -3.0, 40.0, math.nan], 700)),
        "day": days(700),
        "paid": holes(rng.random(700) < 0.7),
    }
    items = {
        "order_id": holes(rng.integers(0, 760, 1500) * 1_000_003_001),
        "sku": holes([f"sku-{n:03}" for n in rng.integers(0, 60, 1500)]),
        "quantity": holes(rng.integers(1, 9, 1500), pa.int16()),
        "price": cents(1500, 9_000),
        "shipped": holes(np.datetime64("2024-01-01T00", "us") + rng.integers(0, 9600, 1500).astype("m8[h]")),
    }
    tables = {"customers": pa.table(customers), "orders": pa.table(orders), "items": pa.table(items)}
    return tables | {"nothing": tables["orders"].slice(0, 0)}


# The answer must be the same under all of them: name -> partitions of each table, and settings.
CONFIGURATIONS = {
    "whole": (1, {}),
    "auto": (3, {}),
    "shuffle": (4, {"planner.join_strategy": "shuffle", "exec.shuffle_partitions": 3}),
    "broadcast": (3, {"planner.join_strategy": "broadcast"}),
    "gather": (2, {"planner.join_strategy": "gather"}),
    "tiny tables": (2, {"exec.max_hash_table_size": 3, "planner.memory.max_query_memory_per_node": "1MiB"}),
    "sorting": (3, {"planner.enable_hashjoin": False, "planner.enable_hashagg": False}),
}
