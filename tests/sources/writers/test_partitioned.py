"""`to_parquet(partition_by=)`: values and types come back, and `overwrite="partitions"` replaces only its own."""

import datetime as dt
import os
import random
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from support.harness import CONFIGURATIONS, configure, rows
from support.object_store import serving

import joinshuffle as js
from joinshuffle.sources.writers.target_folder import TargetFolder

MOMENTS = [dt.datetime(2026, 1, 1), dt.datetime(1969, 12, 31, 23, 59, 59, 500), None]
VALUES = {
    "VARCHAR": pa.array(["007", "", None, "../up", "a/b=c", "Köln 50%", "NULL", "a+b", "*[?", "%2F", "a\nb", "."]),
    "VARCHAR ": pa.array(["1", "2"], pa.large_string()),
    "TINYINT": pa.array([-128, 127, None], pa.int8()),
    "UBIGINT": pa.array([0, 2**64 - 1], pa.uint64()),
    "INTEGER": pa.array([None], pa.int32()),
    "BOOLEAN": pa.array([True, False, None]),
    "DATE": pa.array([dt.date(1, 1, 1), dt.date(9999, 12, 31), None]),
    "TIMESTAMP": pa.array(MOMENTS),
    "TIMESTAMP_NS": pa.array([1, 10**18 + 10, 0], pa.timestamp("ns")),
    "TIMESTAMPTZ": pa.array(MOMENTS, pa.timestamp("us", "Europe/Berlin")),
    "DECIMAL(9, 9)": pa.array([Decimal("-1E-9"), Decimal(0), Decimal("0.5"), None], pa.decimal128(9, 9)),
    "DOUBLE": pa.array([0.0, -0.0, 0.1, 1e300, 5e-324, float("nan"), float("-inf"), None]),
    "FLOAT": pa.array([0.1, 3.0], pa.float32()),
}


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def write(session, path, columns, by="p", **options):
    session.register("source", pa.table(columns))
    session.table("source").to_parquet(path, partition_by=by, **options)


def read(session, path, where="true", **options):
    session.register("back", path, **options)
    return session.sql(f"FROM back WHERE {where} ORDER BY id").to_arrow()


def shown(column):
    return column.combine_chunks().to_string(window=100)


@pytest.mark.parametrize("sql_type", VALUES)
def test_values_and_types_come_back(session, tmp_path, sql_type):
    values = VALUES[sql_type]
    table = pa.table({"p": values, "id": range(len(values))})
    write(session, tmp_path / "t", table)
    write(session, tmp_path / "t", table.slice(1), overwrite="partitions")
    for path in (tmp_path / "t", f"{tmp_path}/t/p=*/*.parquet"):
        back = read(session, path)
        assert back.schema == table.schema and shown(back["p"]) == shown(table["p"])
    session.register("source", table)
    for where in ("p >= (SELECT MAX(p) FROM source)", "p IN (SELECT p FROM source WHERE id = 1)"):
        wanted = session.sql(f"SELECT id FROM source WHERE {where} ORDER BY id").to_arrow()
        assert read(session, tmp_path / "t", where)["id"] == wanted["id"]
    partitioning = ds.partitioning(pa.schema({"p": values.type}), flavor="hive")
    if not pa.types.is_decimal(values.type):  # pyarrow takes no decimal from a folder's name.
        back = ds.dataset(tmp_path / "t", partitioning=partitioning).to_table()
        assert shown(back.sort_by("id")["p"]) == shown(table["p"])
    scan = f"read_parquet('{tmp_path}/t/*/*.parquet', hive_types={{'p': '{sql_type}'}})"
    back = duckdb.sql(f"SELECT p FROM {scan} ORDER BY id").to_arrow_table()
    assert shown(back["p"].cast(values.type)) == shown(table["p"])


@pytest.mark.parametrize("ordered", [True, False])
def test_categoricals_and_the_order_of_columns_come_back(session, tmp_path, ordered):
    size = pd.Categorical(["small", None, "large"], ["small", "medium", "large"], ordered)
    frame = pd.DataFrame({"size": size, "id": [1, 2, 3], "_a b/c": pd.Categorical([7, 7, 5]), "v": 1.5})
    session.register("source", frame)
    session.table("source").to_parquet(tmp_path / "t", partition_by=["_a b/c", "SIZE"])
    assert read(session, tmp_path / "t").schema == session.table("source").schema
    for order in ("id", "size"):
        got, wanted = (session.table(name).sort(order).to_pandas() for name in ("back", "source"))
        pd.testing.assert_frame_equal(got, wanted)
    assert pq.read_table(tmp_path / "t", columns=["id"], partitioning=None).num_rows == 3
    assert read(session, tmp_path / "t/%5Fa b%2Fc=7").column_names == ["size", "id", "v"]


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (["a", "é" * 50], {}, '"p".*too long'),
        (["a", "__HIVE_DEFAULT_PARTITION__"], {}, '"p".*NULL'),
        (pa.array([0, 10**7], pa.date32()), {}, '"p".*9999'),
        ([[1], [2]], {}, r'"p".*BIGINT\[\]'),
        ([1, 2], {"by": ["p", "id"]}, "every column"),
        ([1, 2], {"by": ["p", "P"]}, "twice"),
        ([1, 2], {"by": "q"}, "unknown column"),
        ([1, 2], {"by": 3}, "partition_by must"),
        ([1, 2], {"distributed_by": "id"}, "not both"),
        ([1, 2], {"compression": "rar"}, "zstd"),
        ([1, 2], {"overwrite": "partition"}, "overwrite must"),
        ([1, 2], {"overwrite": "partitions", "by": None}, "needs partition_by"),
        ([1, 2], {"overwrite": "partitions"}, "column p is int64 in the result"),
        (["a", "b"], {"overwrite": "partitions", "by": "id"}, "partitioned by p"),
    ],
)
def test_a_refusal_loses_nothing(session, tmp_path, values, options, cause):
    write(session, tmp_path / "t", {"id": [0], "p": ["1"]})
    before = tree(tmp_path)
    with pytest.raises(js.Error, match=cause):
        write(session, tmp_path / "t", {"id": [1, 2], "p": values}, **{"overwrite": True, **options})
    assert tree(tmp_path) == before


def test_folders_that_would_not_hold_their_rows_are_refused(session, tmp_path, monkeypatch):
    monkeypatch.setattr(TargetFolder, "_ignores_case", lambda *_: True)
    with pytest.raises(js.Error, match="p=A and p=a"):
        write(session, tmp_path / "t", {"id": [1, 2], "p": ["a", "A"]})
    assert tree(tmp_path) == []
    write(session, tmp_path / "t", {"id": [1], "p": ["a"]})
    (tmp_path / "t/p=b").symlink_to(tmp_path / "t/p=a")
    for overwrite in (True, "partitions"):
        with pytest.raises(js.Error, match="p=b is a link"):
            write(session, tmp_path / "t", {"id": [1], "p": ["b"]}, overwrite=overwrite)


def test_an_empty_result_replaces_nothing_and_keeps_a_schema(session, tmp_path):
    table = pa.table({"p": pa.array([1], pa.int8()), "id": [1]})
    for part, wanted in [(table[:0], table[:0]), (table, table), (table[:0], table)]:
        write(session, tmp_path / "t", part, overwrite="partitions")
        assert read(session, tmp_path / "t") == wanted
    assert os.listdir(tmp_path / "t") == ["p=1"]


def test_other_programs_spellings_are_the_same_partition(session, tmp_path):
    old = ["p=a b:é/at=2026-01-01 00%3A00%3A00.000000000", "p=a%20b%3a%c3%a9/at=2026-01-01", "p=kept/at=NULL"]
    for number, folder in enumerate(old):
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table({"id": [number]}), tmp_path / folder / "x.parquet")
        (tmp_path / folder / ".x.parquet.crc").touch()
    (tmp_path / "_metadata").touch()
    write(session, tmp_path, {"id": [7], "p": ["a b:é"], "at": MOMENTS[:1]}, ["p", "at"], overwrite="partitions")
    assert rows(read(session, tmp_path)) == [(2, "kept", None), (7, "a b:é", MOMENTS[0])]
    assert sorted(os.listdir(tmp_path)) == ["p=a%20b%3A%C3%A9", "p=kept"]
    assert (tmp_path / old[2] / ".x.parquet.crc").exists()


def test_partitions_of_another_kind_are_refused(session, tmp_path):
    pq.write_to_dataset(pa.table({"id": [1], "p": ["01"]}), tmp_path / "t", partition_cols=["p"])
    write(session, tmp_path / "flat", {"id": [1], "p": [1]}, None)
    for name, columns, cause in [
        ("t", {"id": [1], "p": [1]}, "partition p=01"),
        ("t", {"id": [1.5], "p": ["02"]}, "column id"),
        ("flat", {"id": [1], "p": [1]}, "not partitioned"),
    ]:
        with pytest.raises(js.Error, match=cause):
            write(session, tmp_path / name, columns, overwrite="partitions")


@pytest.mark.parametrize("seed", range(int(os.environ.get("JOINSHUFFLE_SEEDS", "3"))))
def test_rows_keep_their_order_in_few_files(session, tmp_path, routed, seed):
    configure(session, CONFIGURATIONS["tiny tables"][1] | {"exec.shuffle_partitions": 3} if seed % 2 else {})
    rng, count, model = np.random.default_rng(seed), 30_000, {}
    for _ in range(2):
        days = pa.array(rng.integers(0, 30, 12)[rng.integers(0, 12, count)], mask=rng.random(count) < 0.1)
        table = pa.table({"id": rng.permutation(count), "p": days, "q": random.Random(seed).choices("ab", k=count)})
        session.register("source", table, partitions=5)
        query = session.sql("SELECT q, id, p FROM source ORDER BY -id")
        query.to_parquet(tmp_path, partition_by=["p", "q"], overwrite="partitions", compression="zstd")
        model |= {
            (p, q): sorted(ids)[::-1] for p, q, ids in rows(table.group_by(["p", "q"]).aggregate([("id", "list")]))
        }
    session.register("back", tmp_path)
    back = session.table("back").to_arrow().group_by(["p", "q"], use_threads=False).aggregate([("id", "list")])
    assert {(p, q): ids for p, q, ids in rows(back)} == model
    assert len(list(tmp_path.rglob("*.parquet"))) <= len(model) + 6


def test_one_large_value_is_written_by_several_tasks(session, tmp_path, routed):
    session.register("source", pa.table({"id": range(10_000)}), partitions=4)
    session.sql("SELECT id, DATE '2026-01-01' AS day FROM source").to_parquet(tmp_path / "t", partition_by="day")
    sizes = [pq.read_metadata(file).num_rows for file in (tmp_path / "t/day=2026-01-01").iterdir()]
    assert sum(sizes) == 10_000 and max(sizes) < 6000


def test_on_an_object_store(session):
    with serving() as server:
        url, options = "s3://shop/t", {"storage_options": server.options}
        server.allow_only("shop/t/")
        write(session, url, {"p": ["a/b", "", None, "50%"], "id": range(4)}, **options)
        write(session, url, {"p": ["a/b", "007"], "id": [4, 5]}, overwrite="partitions", **options)
        assert rows(read(session, url, **options)) == [("", 1), (None, 2), ("50%", 3), ("a/b", 4), ("007", 5)]
        assert len(server.files.find("shop/t")) == 5


def test_the_old_row_labels_of_pandas_do_not_stop_a_join(session, tmp_path):
    for name in "ab":
        pd.DataFrame({"k": range(6), name: range(6)}).iloc[[0, 1, 4]].to_parquet(tmp_path / f"{name}.parquet")
        session.register(name, tmp_path / f"{name}.parquet")
    for frame in (session.table("a").join(session.table("b"), on="k"), session.sql("FROM a JOIN b USING (k)")):
        frame.to_parquet(tmp_path / "out", overwrite=True)
        assert pq.read_table(tmp_path / "out").sort_by("k").to_pydict() == {name: [0, 1, 4] for name in "kab"}
    session.table("a").to_parquet(tmp_path / "out", overwrite=True)
    assert pq.read_table(tmp_path / "out")["__index_level_0__"].to_pylist() == [0, 1, 4]


@pytest.mark.parametrize("pair", [("TIMESTAMP '9999-12-31'", "'2026-01-01'::TIMESTAMP_NS"), (f"{2**53 + 1}", "0.5e0")])
@pytest.mark.parametrize("step", [1, -1])
def test_no_day_becomes_unreadable(session, tmp_path, pair, step):
    old, new = pair[::step]
    session.sql(f"SELECT 1 AS day, {old} AS v").to_parquet(tmp_path / "t", partition_by="day")
    with pytest.raises(js.Error, match="neither type holds all the other's values"):
        session.sql(f"SELECT 2 AS day, {new} AS v").to_parquet(
            tmp_path / "t", partition_by="day", overwrite="partitions"
        )
