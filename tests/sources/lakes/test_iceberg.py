"""Iceberg tables, against what pyiceberg itself reads."""

import datetime as dt
import gzip
import json
import shutil
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import types
from pyiceberg.manifest import DataFile
from pyiceberg.table import StaticTable
from support.harness import assert_same_rows, rows
from support.lake_tables import catalog_in, commit_files, data_files, delete_file, deletion_vector, position_deletes
from support.object_store import KEY, SECRET, serving

import joinshuffle as js

SALES = pa.table({"id": range(8), "day": [dt.date(2026, 1, 1 + n // 4) for n in range(8)]})


@pytest.fixture
def create(tmp_path):
    def created(data=SALES, partition_by=(), catalog=None, **properties):
        table = (catalog or catalog_in(tmp_path)).create_table("shop.t", data.schema, properties=properties)
        with table.update_spec() as update:
            for name in partition_by:
                update.add_identity(name)
        table.append(data)
        return table

    return created


def ids(session, source=None, where="TRUE", **options):
    if source is not None:
        session.register("t", source, **options)
    return session.sql(f"SELECT id FROM t WHERE {where} ORDER BY id").to_arrow()["id"].to_pylist()


def assert_as_pyiceberg(session, table, **options):
    session.register("t", table, **options)
    got, want = session.table("t").to_arrow(), table.scan().to_arrow()
    assert got.schema.names == want.schema.names
    assert_same_rows(rows(got), rows(want))


def local(uri):
    return Path(uri.removeprefix("file://"))


@pytest.mark.parametrize("format_version", ["1", "2"])
def test_snapshots(session, create, format_version):
    table = create(**{"format-version": format_version})
    first, old_file = table.current_snapshot().snapshot_id, table.metadata_location
    session.register("t", table.catalog.load_table("shop.t"))
    table.manage_snapshots().create_tag(first, "audited").commit()
    table.delete("id > 1")
    assert ids(session) == [0, 1]
    with table.update_schema() as update:
        update.rename_column("day", "sold")
    for source, version in (
        (table, first),
        (table, "audited"),
        (old_file, None),
        (StaticTable.from_metadata(old_file), None),
    ):
        assert ids(session, source, "day > '2026-01-01'", version=version) == [4, 5, 6, 7]
    assert ids(session, table, "sold IS NOT NULL", version="main") == [0, 1]
    with pytest.raises(js.Error, match="no snapshot, branch or tag 5"):
        session.register("t", table, version=5)
    assert ids(session, table.catalog.create_table("shop.empty", SALES.schema)) == []


def test_a_folder_is_read_only_if_it_names_its_metadata(session, create):
    table = create()
    folder = local(table.location())
    with pytest.raises(js.Error, match="its current metadata file"):
        session.register("t", folder)
    shutil.copy(local(table.metadata_location), folder / "metadata/v1.metadata.json")
    (folder / "metadata/version-hint.text").write_text("1\n")
    assert len(ids(session, folder)) == 8
    table.delete("id > 0")
    (folder / "metadata/v2.gz.metadata.json").write_bytes(gzip.compress(local(table.metadata_location).read_bytes()))
    assert ids(session) == [0]


def test_schema_evolution(session, create):
    point = pa.struct({"x": pa.int32(), "y": pa.int32()})
    old = {
        "id": pa.array([1, 2], pa.int32()),
        "real": pa.array([0.1, None], pa.float32()),
        "money": pa.array([Decimal("1.5"), None], pa.decimal128(5, 2)),
        "gone": ["a", "b"],
        "points": pa.array([[{"x": 1, "y": 2}, None], None], pa.list_(point)),
        "named": pa.array([[("a", {"x": 3, "y": 4})], None], pa.map_(pa.string(), point)),
        "token": pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()),
    }
    table = create(pa.table(old))
    with table.update_schema() as update:
        update.update_column("id", types.LongType()).update_column("real", types.DoubleType())
        update.update_column("money", types.DecimalType(20, 2)).update_column("points.x", types.LongType())
        update.delete_column("gone").delete_column("named.y").rename_column("points.y", "z").move_first("token")
    with table.update_schema() as update:
        update.add_column("gone", types.StringType()).add_column(("named", "y"), types.StringType())
    table.append(pa.table({"id": [2**40], "gone": ["new"]}))
    session.register("t", table)
    points, named = [{"x": 1, "z": 2}, None], [("a", {"x": 3, "y": None})]
    first, *_, last = rows(session.table("t").sort("id").to_arrow())
    assert first == (uuid.UUID(int=1), 1, old["real"][0].as_py(), Decimal("1.5"), points, named, None)
    assert last == (None, 2**40, None, None, None, None, "new")
    assert ids(session, where="id < 2 AND money = 1.5 AND points[1].z = 2 AND gone IS NULL") == [1]
    assert ids(session, where="gone >= 'a'") == [2**40]


def test_a_default_fills_only_the_files_that_lack_the_column(session, create):
    table = create()
    with table.update_schema() as update:
        update.add_column("since", types.DateType())
    table.append(pa.table({"id": [8], "since": pa.nulls(1, pa.date32())}))
    metadata = json.loads((file := local(table.metadata_location)).read_text())
    metadata["schemas"][-1]["fields"][-1]["initial-default"] = "2020-02-02"
    file.write_text(json.dumps(metadata | {"format-version": 3}))
    assert ids(session, file, "since = '2020-02-02'") == list(range(8))
    assert (ids(session, where="since > '2021-01-01'"), ids(session, where="since IS NULL")) == ([], [8])


def test_files_from_a_hive_folder(session, create, tmp_path):
    table = create(partition_by=["day"])
    pq.write_table(pa.table({"id": [8]}), file := tmp_path / "hive.parquet")
    fields = {"partition": data_files(table)[0].partition, "record_count": 1, "file_size_in_bytes": file.stat().st_size}
    commit_files(table, [DataFile.from_args(3, content=0, file_path=str(file), file_format="PARQUET", **fields)])
    with pytest.raises(js.Error, match="no field ids"):
        ids(session, table)
    mapping = table.schema().name_mapping.model_dump_json()
    table.transaction().set_properties({"schema.name-mapping.default": mapping}).commit_transaction()
    assert ids(session, where="day = '2026-01-01'") == [0, 1, 2, 3, 8]


def test_position_deletes_and_vectors(session, create):
    table = create(partition_by=["day"])
    table.append(SALES.set_column(0, "id", pa.array(range(8, 16))))
    a, b, c, d = data_files(table)
    commit_files(table, [position_deletes(table, {a: [0], b: [1, 3]}), position_deletes(table, {c: [2]})])
    commit_files(table, [position_deletes(table, {a: [0, 1]})])
    assert_as_pyiceberg(session, table, partitions=5)
    before = ids(session)
    assert len(before) == 11
    commit_files(table, [deletion_vector(table, c, [0, 2]), deletion_vector(table, d, [3])])
    gone = [pq.read_table(local(file.file_path), partitioning=None)["id"][at].as_py() for file, at in [(c, 0), (d, 3)]]
    assert ids(session) == [number for number in before if number not in gone]
    assert rows(session.sql("SELECT COUNT(*) FROM t").to_arrow()) == [(9,)]


def test_equality_deletes_are_refused_where_they_apply(session, create):
    table = create(partition_by=["day"])
    commit_files(table, [delete_file(table, b"", data_files(table)[0], 1, content=2, equality_ids=[1])])
    assert ids(session, table, "day = '2026-01-02'") == [4, 5, 6, 7]
    with pytest.raises(js.UnsupportedError, match="equality deletes"):
        ids(session)


@pytest.mark.parametrize(("fields", "name"), [({"file_format": "ORC"}, "ORC"), ({"key_metadata": b"k"}, "encrypted")])
def test_files_that_cannot_be_read_are_refused_by_name(session, create, fields, name):
    table = create()
    commit_files(table, [delete_file(table, b"", data_files(table)[0], 1, content=0, **fields)])
    with pytest.raises(js.UnsupportedError, match=name):
        ids(session, table)


def test_manifests_are_read_only_where_needed_and_only_whole(session, create):
    table = create(SALES.slice(0, 4), partition_by=["day"])
    table.append(SALES.slice(4))
    newest = local(table.current_snapshot().manifests(table.io)[0].manifest_path)
    newest.write_bytes(newest.read_bytes()[:-40])
    assert ids(session, table, "day <= '2026-01-01'") == [0, 1, 2, 3]
    with pytest.raises(js.Error, match="cut short"):
        ids(session)


def test_a_missing_extra(session, create, monkeypatch):
    file = create().metadata_location
    monkeypatch.setitem(sys.modules, "pyiceberg", None)
    with pytest.raises(js.Error, match="pip install pyiceberg"):
        session.register("t", file)


def test_on_s3(session, create, tmp_path):
    with serving() as server:
        own = {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET, "s3.region": "eu-west-1"}
        own |= {"s3.endpoint": server.options["endpoint_url"]}
        io = {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
        table = create(catalog=catalog_in(tmp_path, warehouse="s3://shop/lake", **own, **io))
        commit_files(table, [position_deletes(table, {data_files(table)[0]: range(1, 7)})])
        assert ids(session, table) == [0, 7]
        for options in server.options, own:
            assert ids(session, table.metadata_location, storage_options=options) == [0, 7]
        server.allow_only("shop/lake/shop/t/metadata")
        with pytest.raises(js.Error, match="cannot read s3://shop/lake") as refusal:
            ids(session)
        assert SECRET not in str(refusal.value)
