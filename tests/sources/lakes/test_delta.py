"""Delta tables, against what deltalake itself reads."""

import datetime as dt
import json
import shutil
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from support.harness import check, rows
from support.lake_tables import commit, logged, protocol, with_schema, with_vector
from support.object_store import KEY, SECRET, serving

import joinshuffle as js
from joinshuffle.sources.lakes.delta_snapshot import DeltaSnapshot

SALES = pa.table({"id": [1, 2, 3, 4], "day": [dt.date(2026, 1, n) for n in (1, 1, 2, 3)], "total": [10, 20, 30, 40]})
MOMENT = dt.datetime(2026, 1, 1, 1, 1, 1, 123456)


def ids(session, source=None, where="TRUE", **options):
    if source is not None:
        session.register("t", source, **options)
    return session.sql(f"SELECT id FROM t WHERE {where} ORDER BY id").to_arrow()["id"].to_pylist()


def test_versions(session, tmp_path):
    path = tmp_path / "a b#é"
    write_deltalake(path.as_uri(), SALES, partition_by=["day"])
    first = DeltaTable(path.as_uri())
    session.register("followed", first)
    query = session.sql("SELECT COUNT(*) FROM followed")
    DeltaTable(path.as_uri()).delete("id = 2")
    assert (rows(query.to_arrow()), first.version()) == ([(3,)], 0)
    assert ids(session, path) == ids(session, first, version=1) == [1, 3, 4]
    assert ids(session, first) == ids(session, path, version=0) == [1, 2, 3, 4]
    assert ids(session, path) == [1, 3, 4]
    shutil.rmtree(path)
    for part in SALES.slice(0, 1), SALES.slice(1, 1):  # The new table has the old one's version number.
        write_deltalake(path.as_uri(), part, mode="append")
    assert ids(session) == [1, 2]
    DeltaTable(path.as_uri()).delete()
    assert ids(session) == []
    for version, message in [(9, "cannot open the Delta table"), (-1, "whole number"), (True, "version must be")]:
        with pytest.raises(js.Error, match=message):
            session.register("t", path, version=version)
    with pytest.raises(js.Error, match="version is for Delta and Iceberg"):
        session.register("t", SALES, version=0)


def test_a_query_reads_one_snapshot(session, tmp_path, monkeypatch):
    write_deltalake(tmp_path, SALES)
    session.register("t", tmp_path)
    run = session._engine.run

    def run_after_a_commit(*arguments):
        write_deltalake(tmp_path, SALES.slice(3), mode="overwrite")
        return run(*arguments)

    monkeypatch.setattr(session._engine, "run", run_after_a_commit)
    assert rows(session.sql("SELECT COUNT(*) FROM t a JOIN t b USING (id)").to_arrow()) == [(4,)]
    assert ids(session) == [4]


def test_views_and_frames_of_one_table_see_one_snapshot(session, tmp_path, monkeypatch):
    write_deltalake(tmp_path, SALES)
    session.register("t", tmp_path)
    latest = DeltaSnapshot.latest

    def after_a_commit(snapshot):
        write_deltalake(
            tmp_path, pa.table({"id": [DeltaTable(tmp_path).version() + 9]}), mode="append", schema_mode="merge"
        )
        return latest(snapshot)

    monkeypatch.setattr(DeltaSnapshot, "latest", after_a_commit)
    session.register("v", session.sql("FROM t"))
    for sql in "FROM t EXCEPT FROM v", "FROM v EXCEPT FROM t":
        assert not len(session.sql(sql).to_arrow())
    for first, second in ("t", "v"), ("v", "t"), ("t", "t"):
        assert not len(session.table(first).join(session.table(second), on="id", how="anti").to_arrow())


def test_paths_that_deltalake_would_mistake_are_refused(session, tmp_path):
    write_deltalake(tmp_path / "t", SALES)
    (add,) = logged(tmp_path / "t", "add")
    shutil.copy(tmp_path / "t" / add["path"], tmp_path / "t/München.parquet")
    commit(tmp_path / "t", {"add": add | {"path": "München.parquet"}})
    assert len(ids(session, tmp_path / "t")) == 8
    with pytest.raises(js.Error, match="spells the file München"):
        session.table("t").to_delta(tmp_path / "t", mode="overwrite")
    with pytest.raises(js.Error, match="its % for an escape"):
        session.table("t").to_delta(tmp_path / "%74")
    assert [path.name for path in tmp_path.iterdir()] == ["t"]


def test_options_are_obeyed_or_refused(session):
    session.register("t", SALES)
    with serving() as server:
        options = server.options | {"AWS_SERVER_SIDE_ENCRYPTION": "aws:kms", "aws_sse_kms_key_id": "k", "timeout": "9s"}
        session.table("t").to_delta("s3://shop/t", storage_options=options)
        heads = [server.files.call_s3("head_object", Bucket="shop", Key=path[5:]) for path in server.files.find("shop")]
        assert [head.get("SSEKMSKeyId") for head in heads] == ["k", "k"]
        with pytest.raises(js.UnsupportedError, match="AWS_S3_LOCKING_PROVIDER"):
            session.table("t").to_delta(
                "s3://shop/u", storage_options=options | {"AWS_S3_LOCKING_PROVIDER": "dynamodb"}
            )


@pytest.mark.parametrize(
    "values",
    [
        ["a b/%20+é", "007", None],
        pa.array([-1, 2, None], pa.int8()),
        [True, False, None],
        [1.5, -2.25, None],
        [Decimal("1.50"), Decimal("2.25"), None],
        [MOMENT, dt.datetime(1960, 1, 1), None],
        pa.array([MOMENT, dt.datetime(1960, 1, 1), None], pa.timestamp("us", "UTC")),
    ],
    ids=lambda values: str(pa.array(values).type),
)
def test_partition_values(session, tmp_path, values):
    table = pa.table({"p q": values, "id": [1, 2, 3]})
    write_deltalake(tmp_path, table, partition_by=["p q"])
    session.register("t", tmp_path)
    assert session.table("t").sort("id").to_arrow().equals(table)
    frame = session.sql('SELECT id FROM t WHERE "p q" = ? OR "p q" IS NULL', [table["p q"][1].as_py()])
    assert (sorted(rows(frame.to_arrow())), frame.profile.to_dict()["scans"][0]["rows_read"]) == ([(2,), (3,)], 2)


def test_rounded_statistics_lose_no_row(session, tmp_path):
    table = pa.table(
        {
            "id": [1, 2],
            "moment": [MOMENT, MOMENT.replace(year=1960)],
            "money": [Decimal("123456789012345.6789"), Decimal("-123456789012345.6711")],
            "real": [float("nan"), 1.0],
            "text": ["x" * 40 + "\U0001f600", "x" * 40],
        }
    )
    write_deltalake(tmp_path, table)
    (add,) = logged(tmp_path, "add")
    statistics = json.loads(add["stats"])
    statistics["maxValues"]["text"], statistics["minValues"]["text"] = "x" * 40 + "\ufffd", "x" * 32
    commit(tmp_path, {"add": add | {"stats": json.dumps(statistics)}})
    session.register("t", tmp_path)
    for row in table.to_pylist():
        for name, value in row.items():
            assert rows(session.sql(f"SELECT id FROM t WHERE {name} = ?", [value]).to_arrow()) == [(row["id"],)], name


def test_files_that_are_ruled_out_are_never_opened(session, tmp_path):
    for first in range(0, 400, 10):
        write_deltalake(tmp_path, pa.table({"id": range(first, first + 10), "p": [first % 3] * 10}), mode="append")
    for add in logged(tmp_path, "add")[2:]:
        (tmp_path / add["path"]).unlink()
    assert ids(session, tmp_path, "id BETWEEN 9 AND 10") == [9, 10]
    with pytest.raises(js.Error, match="the file is gone"):
        ids(session)


def test_a_runtime_filter_skips_files(session, tmp_path):
    table = pa.table({"id": range(400_000), "p": np.arange(400_000) // 10_000})
    write_deltalake(tmp_path, table, partition_by=["p"])
    for add in logged(tmp_path, "add"):
        if add["partitionValues"]["p"] == "7":
            (tmp_path / add["path"]).unlink()
    session.register("t", tmp_path)
    session.register("few", pa.table({"k": [3, 4]}))
    for column, count in ("id", 2), ("p", 20_000):
        assert rows(session.sql(f"SELECT COUNT(*) FROM t JOIN few ON {column} = k").to_arrow()) == [(count,)]


@pytest.mark.parametrize("counted", [None, 700, 5000])
def test_every_row_is_read_once_whatever_the_log_counts(session, tmp_path, counted):
    write_deltalake(tmp_path, pa.table({"id": [0]}))
    pq.write_table(pa.table({"ID": range(1, 1000)}), tmp_path / "more.parquet", row_group_size=70)
    size, stats = (tmp_path / "more.parquet").stat().st_size, counted and json.dumps({"numRecords": counted})
    commit(tmp_path, {"add": logged(tmp_path, "add")[0] | {"path": "more.parquet", "size": size, "stats": stats}})
    for partitions in 1, 3, 7:
        assert ids(session, tmp_path, partitions=partitions) == list(range(1000))


@pytest.mark.parametrize("mode", ["name", "id"])
def test_column_mapping(session, tmp_path, mode):
    points = [[{"x": 1, "y": 2}, None], None, [], [{"x": None, "y": 4}]]
    table = SALES.append_column("points", pa.array(points))
    write_deltalake(tmp_path, table, partition_by=["day"], configuration={"delta.columnMapping.mode": mode})

    def change(fields):
        x, y = fields[3]["type"]["elementType"]["fields"]
        fields[0]["name"], fields[1]["name"], fields[2]["name"], x["name"] = "total", "when", "id", "across"
        y["metadata"] = {"delta.columnMapping.id": 90, "delta.columnMapping.physicalName": "col-dropped-and-added"}
        configuration = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "90"}
        return {"partitionColumns": ["when"], "configuration": configuration}

    commit(tmp_path, with_schema(tmp_path, change))
    assert ids(session, tmp_path, "id > 15 AND \"when\" < '2026-01-03'") == [20, 30]
    got = session.sql("SELECT points FROM t ORDER BY id").to_arrow()["points"]
    assert got.to_pylist() == [[{"across": 1, "y": None}, None], None, [], [{"across": None, "y": None}]]
    assert ids(session, tmp_path, version=0) == [1, 2, 3, 4]


def test_added_and_widened_columns(session, tmp_path):
    narrow = {"id": pa.array([1], pa.int16()), "real": pa.array([0.1], pa.float32()), "day": [dt.date(2026, 1, 2)]}
    narrow |= {"money": [Decimal("1.5")], "tags": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int32()))}
    write_deltalake(tmp_path, pa.table(narrow))

    def widen(fields):
        for field, kind in zip(fields, ["long", "double", "timestamp_ntz", "decimal(12,3)"], strict=False):
            field["metadata"] = {"delta.typeChanges": [{"fromType": field["type"], "toType": kind}]}
            field["type"] = kind
        fields[4]["type"]["valueType"] = "long"
        fields.append({"name": "note", "type": "string", "nullable": True, "metadata": {}})

    commit(tmp_path, protocol("typeWidening", "timestampNtz"), with_schema(tmp_path, widen))
    real = float(np.float32(0.1))
    assert ids(session, tmp_path, f"real = {real}e0 AND day = '2026-01-02' AND money = 1.5 AND note IS NULL") == [1]
    got = session.table("t").to_arrow()
    assert rows(got) == [(1, real, dt.datetime(2026, 1, 2), Decimal("1.500"), [("a", 1)], None)]
    assert got.schema.field("tags").type == pa.map_(pa.string(), pa.int64())
    commit(tmp_path, with_schema(tmp_path, lambda fields: fields[0].update(type="string", metadata={})))
    with pytest.raises(js.Error, match="column id is SMALLINT there, but VARCHAR in the table"):
        ids(session)


def with_vectors(path, storages):
    rng, size = np.random.default_rng(0), 70_000
    for number in range(len(storages)):
        table = pa.table({"id": np.arange(size) + number * size, "word": rng.choice(["a", "b"], size)})
        write_deltalake(path, table, mode="append", configuration={"delta.enableDeletionVectors": "true"})
    for add, storage in zip(logged(path, "add"), storages, strict=True):
        positions = [0, size - 1, *range(65_000, 66_000), *rng.choice(size, 300).tolist()]
        commit(path, *with_vector(path, add, set(positions), storage))


def test_deletion_vectors(session, tmp_path):
    with_vectors(tmp_path, "iup")
    DeltaTable(tmp_path).create_checkpoint()
    want = {"t": pa.table(DeltaTable(tmp_path).scan())}
    assert len(want["t"]) < 207_000
    for partitions in None, 7:
        session.register("t", tmp_path, partitions=partitions)
        check(session, want, "SELECT COUNT(*) FROM t")
        check(session, want, "SELECT word, SUM(id), COUNT(*) FROM t WHERE id > 64000 GROUP BY word")
    for file in tmp_path.glob("ab/*.bin"):
        file.write_bytes(file.read_bytes()[:-9] + b"\xff" * 9)
    with pytest.raises(js.Error, match=r"deletion_vector_.* is damaged"):
        ids(session)


@pytest.mark.parametrize("feature", ["aFeatureOfNextYear", "variantShredding", "catalogManaged"])
def test_an_unknown_feature_is_refused_by_name(session, tmp_path, feature):
    write_deltalake(tmp_path, SALES)
    session.register("t", tmp_path)
    commit(tmp_path, protocol(feature, "variantType"))
    with pytest.raises(js.Error, match=f"(?i){feature[:7]}.?{feature[7:]}"):
        ids(session)


def test_a_missing_extra(session, tmp_path, monkeypatch):
    write_deltalake(tmp_path, SALES)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(js.Error, match="pip install deltalake"):
        session.register("t", tmp_path)


def test_on_s3(session, tmp_path):
    with_vectors(tmp_path, "u")
    count = len(pa.table(DeltaTable(tmp_path).scan()))
    with serving() as server:
        server.files.put(f"{tmp_path}/", "shop/a b", recursive=True)
        own = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": "eu-west-1"}
        own |= {"AWS_ENDPOINT_URL": server.options["endpoint_url"], "AWS_ALLOW_HTTP": "true"}
        assert len(ids(session, "s3://shop/a b", storage_options=server.options)) == count
        assert len(ids(session, "s3://shop/a b/", storage_options=own)) == count
        table = DeltaTable("s3://shop/a b", storage_options=own)
        session.register("t", table)
        table.delete("id > 5")
        assert ids(session) == [1, 2, 3, 4, 5]
        add = logged(tmp_path, "add")[0]
        elsewhere = json.dumps({"add": add | {"path": (tmp_path / add["path"]).as_uri()}})
        server.files.pipe_file(f"shop/a b/_delta_log/{table.version() + 1:020}.json", elsewhere.encode())
        with pytest.raises(js.Error, match="on another filesystem"):
            ids(session)
