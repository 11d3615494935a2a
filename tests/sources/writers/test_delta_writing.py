"""`to_delta`, read back with deltalake and Polars."""

import datetime as dt
import json
import os
import sys
from decimal import Decimal
from urllib.parse import unquote

import deltalake
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.harness import rows
from support.object_store import serving

import joinshuffle as js
from joinshuffle.sources.files.s3_options import for_deltalake
from joinshuffle.sources.writers.delta.delta_transaction import DeltaTransaction

MOMENTS = [dt.datetime(2026, 1, 1, 0, 0, 0, 999), dt.datetime(1969, 12, 31, 23, 59, 59, 500_000), None]
SCALARS = {
    "text": ["a/b=c 50%" + "é" * 30, "007", None],
    "grade": pa.array(["x", "NULL", None]).dictionary_encode(),
    "tiny": pa.array([255, 0, None], pa.uint8()),
    "huge": pa.array([2**64 - 1, 0, None], pa.uint64()),
    "flag": [True, False, None],
    "day": [dt.date(2026, 1, 1), dt.date(1, 1, 1), None],
    "naive": pa.array(MOMENTS, pa.timestamp("ns")),
    "zoned": pa.array(MOMENTS, pa.timestamp("us", "Asia/Tokyo")),
    "price": pa.array([Decimal("12345678901234567890.01"), Decimal("-0.05"), None], pa.decimal128(30, 2)),
    "ratio": pa.array([0.1, float("-inf"), None], pa.float32()),
}
NESTED = {
    "blob": [b"\xff", b"", None],
    "pair": pa.array([{"a": 1, "b": [2]}, {}, None], pa.struct({"a": pa.uint32(), "b": pa.list_(pa.uint16())})),
    "tags": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.uint8())),
}
ONE = pa.table({"id": [1], "p": ["a"]})


def write(session, path, columns, **options):
    session.register("source", pa.table(columns))
    session.table("source").to_delta(path, **options)


def read(path):
    query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(path))
    return pa.table(query.execute("SELECT * FROM t ORDER BY id").read_all())


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.mark.parametrize("partition_by", [None, list(SCALARS)[:5], list(SCALARS)[5:]])
def test_values_come_back_and_statistics_skip_none_of_them(session, tmp_path, partition_by):
    table = pa.table({"id": range(3), **SCALARS, **NESTED})
    write(session, tmp_path, table[:1], partition_by=partition_by, compression="zstd")
    write(session, tmp_path, table[1:].select(table.column_names[::-1]), mode="append")
    frame, back = pl.read_delta(str(tmp_path)).sort("id"), read(tmp_path)
    assert rows(back) == rows(table) == rows(frame.to_arrow().cast(back.schema))
    for name in SCALARS:
        for row in (0, 1):
            found = pl.scan_delta(str(tmp_path)).filter(pl.col(name) == pl.lit(frame[name][row], frame[name].dtype))
            assert found.collect()["id"].to_list() == [row], name
    assert not [name for name in os.listdir(tmp_path) if name.startswith("_joinshuffle")]


def test_the_log_has_bounds_that_hold(session, tmp_path):
    columns = {"id": [3, 1, None], "text": ["z" * 40, "a", None], "at": MOMENTS, "odd": [1.0, float("nan"), 2.0]}
    write(session, tmp_path, columns)
    actions = map(json.loads, (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines())
    (added,) = (action["add"] for action in actions if "add" in action)
    assert added["size"] == (tmp_path / added["path"]).stat().st_size
    assert json.loads(added["stats"]) == {
        "numRecords": 3,
        "minValues": {"id": 1, "text": "a", "at": "1969-12-31T23:59:59.500"},
        "maxValues": {"id": 3, "text": "z" * 32 + "\U0010ffff", "at": "2026-01-01T00:00:00.001"},
        "nullCount": {"id": 1, "text": 1, "at": 1, "odd": 0},
    }


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        (ONE, {}, "exists already"),
        (ONE, {"mode": "ignore"}, "mode must"),
        ({"id": [1]}, {"mode": "append"}, 'column "p", which the result lacks'),
        ({"id": [1], "p": ["a"], "x": [1]}, {"mode": "append"}, 'no column "x"'),
        ({"id": ["1"], "p": ["a"]}, {"mode": "append"}, '"id" is VARCHAR'),
        ({"id": [1, 2**40], "p": ["b", "c"]}, {"mode": "append"}, '"id".*cannot hold'),
        ({"id": [1, None], "p": ["b", "c"]}, {"mode": "append"}, '"id".*NOT NULL'),
        ({"id": [1], "p": [""]}, {"mode": "append"}, '"p".*as NULL'),
        (ONE, {"mode": "append", "partition_by": "id"}, "partitioned by p"),
        (ONE, {"mode": "overwrite", "partition_by": []}, "partitioned by p"),
        ({"t": [dt.time(1)], "p": ["a"]}, {"mode": "overwrite"}, '"t".*TIME'),
        ({"t": MOMENTS[:1], "p": ["a"]}, {"mode": "overwrite"}, '"t".*timestampNtz'),
        ({"t": pa.array([1], pa.timestamp("ns", "UTC")), "p": ["a"]}, {"mode": "overwrite"}, '"t".*microseconds'),
    ],
)
def test_a_refusal_leaves_the_table_as_it_was(session, tmp_path, columns, options, cause):
    schema = pa.schema([pa.field("id", pa.int32(), nullable=False), ("p", pa.string())])
    deltalake.write_deltalake(tmp_path, ONE.cast(schema), partition_by=["p"])
    before = tree(tmp_path)
    with pytest.raises(js.Error, match=cause):
        write(session, tmp_path, columns, **options)
    assert tree(tmp_path) == before


def test_an_append_matches_names_and_widens(session, tmp_path):
    pair = pa.struct([pa.field("a", pa.float64(), nullable=False), ("b", pa.decimal128(5, 1))])
    schema = pa.schema({"id": pa.int64(), "pair": pair, "l": pa.list_(pa.string()), "__index_level_0__": pa.int64()})
    deltalake.DeltaTable.create(tmp_path, schema)
    write(session, tmp_path, {"PAIR": [{"b": 2, "A": 1}, None], "l": [None, None], "Id": [1, 2]}, mode="append")
    assert rows(read(tmp_path)) == [(1, {"a": 1.0, "b": 2}, None, None), (2, None, None, None)]
    with pytest.raises(js.Error, match=r"pair\.a.*NOT NULL"):
        write(session, tmp_path, {"pair": [{"b": 2, "a": None}], "l": [None], "id": [1]}, mode="append")


def test_an_overwrite_takes_the_schema_of_the_result(session, tmp_path):
    deltalake.write_deltalake(tmp_path, ONE, partition_by=["p"], configuration={"delta.enableChangeDataFeed": "true"})
    write(session, tmp_path, {"p": [7], "id": ["x"], "new": [1.5]}, mode="overwrite")
    assert read(tmp_path).to_pylist() == [{"p": 7, "id": "x", "new": 1.5}]
    write(session, tmp_path, ONE[:0], mode="overwrite")
    table = deltalake.DeltaTable(tmp_path)
    assert (table.version(), table.file_uris(), table.metadata().partition_columns) == (2, [], ["p"])
    assert table.metadata().configuration == {"delta.enableChangeDataFeed": "true"}


@pytest.mark.parametrize(
    ("features", "properties", "metadata", "cause"),
    [
        (["checkConstraints"], {"delta.constraints.positive": "id > 0"}, {}, r"checkConstraints \(positive"),
        (["invariants"], {}, {"delta.invariants": '{"expression": {"expression": "id > 0"}}'}, "invariants"),
        (["generatedColumns"], {}, {"delta.generationExpression": "1"}, "generatedColumns"),
        (["identityColumns"], {}, {"delta.identity.start": 1}, r"identityColumns \(column id"),
        (["rowTracking", "domainMetadata"], {}, {}, "rowTracking"),
        (["inCommitTimestamp"], {}, {}, "inCommitTimestamp"),
        (["fromTheFuture"], {}, {}, "fromTheFuture"),
        (["appendOnly"], {"delta.appendOnly": "true"}, {}, "appendOnly"),
        (
            ["columnMapping"],
            {"delta.columnMapping.mode": "name"},
            {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "c"},
            "columnMapping",
        ),
    ],
)
def test_a_feature_that_is_not_implemented_is_named(session, tmp_path, features, properties, metadata, cause):
    readers = [name for name in features if name == "columnMapping"]
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": readers, "writerFeatures": features}
    schema = {"type": "struct", "fields": [{"name": "id", "type": "long", "nullable": True, "metadata": metadata}]}
    table = {"id": "1", "format": {"provider": "parquet", "options": {}}, "schemaString": json.dumps(schema)}
    actions = [{"protocol": protocol}, {"metaData": table | {"partitionColumns": [], "configuration": properties}}]
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / f"_delta_log/{0:020}.json").write_text("\n".join(map(json.dumps, actions)))
    with pytest.raises(js.Error, match=cause):
        write(session, tmp_path, {"id": [1]}, mode="overwrite")


def around_the_commit(monkeypatch, act):
    """Has `act(send)` stand in for the first attempt to commit."""
    send = DeltaTransaction._send

    def once(*arguments):
        monkeypatch.setattr(DeltaTransaction, "_send", send)
        act(lambda: send(*arguments))

    monkeypatch.setattr(DeltaTransaction, "_send", once)


@pytest.mark.parametrize(
    ("mode", "other", "wanted"),
    [
        ("error", {"mode": "error"}, [2]),
        ("overwrite", {"mode": "append"}, [1, 2]),
        ("append", {"mode": "append"}, [1, 2, 3]),
        ("append", {"mode": "overwrite"}, [2, 3]),
        ("append", {"mode": "overwrite", "more": [0]}, [2]),
    ],
)
def test_a_conflict_loses_nothing(session, tmp_path, monkeypatch, mode, other, wanted):
    def race(send):
        columns = {"id": [2], **{name: value for name, value in other.items() if name != "mode"}}
        write(session, tmp_path, columns, mode=other["mode"])
        send()

    if mode != "error":
        write(session, tmp_path, {"id": [1]})
    around_the_commit(monkeypatch, race)
    if 3 in wanted:
        write(session, tmp_path, {"id": [3]}, mode=mode)
    else:
        with pytest.raises(js.Error, match="conflicts"):
            write(session, tmp_path, {"id": [3]}, mode=mode)
    assert read(tmp_path)["id"].to_pylist() == wanted
    assert len(os.listdir(tmp_path)) == deltalake.DeltaTable(tmp_path).version() + 2


def test_a_lost_reply_is_a_commit(session, tmp_path, monkeypatch):
    def lose_the_reply(send):
        send()
        raise OSError("timed out")

    around_the_commit(monkeypatch, lose_the_reply)
    write(session, tmp_path, ONE)
    assert rows(read(tmp_path)) == rows(ONE)


def test_only_an_empty_folder_becomes_a_table(session, tmp_path, monkeypatch):
    with pytest.raises(js.Error, match="as NULL"):
        write(session, tmp_path / "t", {"id": [1], "p": [""]}, partition_by="p")
    assert tree(tmp_path) == []
    session.table("source").to_parquet(tmp_path / "plain")
    with pytest.raises(js.Error, match="not a Delta table"):
        write(session, tmp_path / "plain", ONE, mode="overwrite")
    write(session, tmp_path / "t 5%", ONE)
    with pytest.raises(js.Error, match="is a Delta table"):
        write(session, tmp_path / "t 5%/inner", ONE)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(js.Error, match="pip install deltalake"):
        write(session, tmp_path / "new", ONE)


def test_on_an_object_store(session, monkeypatch):
    with serving() as server:
        url, options, own = "s3://shop/t", {"storage_options": server.options}, for_deltalake(server.files)
        write(session, url, {"id": [1, 2], "p": ["a/b 5%", None]}, partition_by="p", **options)
        before = server.files.find("shop/t")
        server.answer = lambda method, path: "403 Forbidden" if method == "PUT" and "_delta_log" in path else None
        with pytest.raises(js.Error, match="unchanged"):
            write(session, url, ONE, mode="overwrite", **options)
        assert server.files.find("shop/t") == before
        server.answer, delayed = lambda method, path: None, []

        def arrive_late(send):
            delayed.append(send)
            raise OSError("timed out")

        around_the_commit(monkeypatch, arrive_late)
        with pytest.raises(js.Error, match="not known whether"):
            write(session, url, {"id": [3], "p": ["c"]}, mode="append", **options)
        delayed[0]()
        # deltalake's own scan would hold the GIL, which the server in this process needs.
        added = pa.table(deltalake.DeltaTable(url, storage_options=own).get_add_actions(flatten=True)).to_pylist()
        files = {one["partition.p"]: f"shop/t/{unquote(one['path'])}" for one in added}
        ids = {p: pq.ParquetFile(file, filesystem=server.files).read()["id"].to_pylist() for p, file in files.items()}
        assert ids == {"a/b 5%": [1], None: [2], "c": [3]}
