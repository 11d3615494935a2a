"""pyarrow Datasets give the rows of their own `to_table`."""

import os

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from support.harness import assert_same_rows, rows
from support.object_store import serving

import joinshuffle as js

TABLE = pa.table({"id": range(100), "a.b": [f"w{n % 7}" for n in range(100)], "p": [n % 3 for n in range(100)]})


def assert_read(session, dataset, **options):
    session.register("t", dataset, **options)
    got, want = session.table("t").to_arrow(), dataset.to_table()
    assert got.schema.names == want.schema.names
    assert_same_rows(rows(got), rows(want))
    assert rows(session.sql("SELECT COUNT(*) FROM t").to_arrow()) == [(len(want),)]


@pytest.mark.parametrize("file_format", ["parquet", "ipc", "csv"])
def test_formats_and_partitions(session, tmp_path, monkeypatch, file_format):
    monkeypatch.chdir(tmp_path)
    ds.write_dataset(TABLE, "t", format=file_format, partitioning=["p"], max_rows_per_group=10)
    by = ds.DirectoryPartitioning.discover(["p"], infer_dictionary=True)
    dataset = ds.dataset("t", format=file_format, partitioning=by)
    for partitions in None, 5:
        assert_read(session, dataset, partitions=partitions)
    assert rows(session.sql("SELECT SUM(id) FROM t WHERE p = 2 AND id < 9").to_arrow()) == [(15,)]


def test_filters_unions_and_subsets(session, tmp_path):
    pq.write_table(TABLE, tmp_path / "t.parquet", row_group_size=10)
    whole = ds.dataset(tmp_path, TABLE.schema.append(pa.field("added", pa.int8())))
    some = [next(whole.get_fragments()).subset(row_group_ids=[1, 7])]
    for dataset in [
        whole.filter(ds.field("p") == 1),
        whole.filter(ds.field("id") < 0),
        ds.dataset([whole, whole]).filter(ds.field("id") > 90),
        ds.FileSystemDataset(some, whole.schema, whole.format, whole.filesystem),
        ds.FileSystemDataset([], whole.schema, whole.format, whole.filesystem),
        ds.dataset([ds.dataset(TABLE), ds.dataset(tmp_path)]),
    ]:
        assert_read(session, dataset, partitions=3)


def test_a_column_that_the_dataset_casts(session, tmp_path):
    pq.write_table(TABLE, tmp_path / "t.parquet")
    session.register("t", ds.dataset(tmp_path, pa.schema({"id": pa.string()})))
    assert rows(session.sql("FROM t WHERE id > '97'").to_arrow()) == [("98",), ("99",)]
    in_memory = [ds.ParquetFileFormat().make_fragment(pa.py_buffer((tmp_path / "t.parquet").read_bytes()))]
    assert_read(session, ds.FileSystemDataset(in_memory, TABLE.schema, in_memory[0].format))


def test_a_changed_or_missing_file_is_named(session, tmp_path):
    pq.write_table(TABLE, file := tmp_path / "t.parquet")
    session.register("t", ds.dataset(file))
    pq.write_table(pa.concat_tables([TABLE] * 2), file, row_group_size=100)
    with pytest.raises(js.Error, match=r"t\.parquet: it has changed"):
        session.table("t").to_arrow()
    os.remove(file)
    with pytest.raises(js.Error, match=r"t\.parquet: a file is gone"):
        session.table("t").to_arrow()


def test_on_s3(session):
    with serving() as server:
        ds.write_dataset(TABLE, "shop/t", format="parquet", filesystem=server.files, create_dir=False)
        options = server.options
        own = pa.fs.S3FileSystem(
            access_key=options["key"],
            secret_key=options["secret"],
            region="eu-west-1",
            endpoint_override=options["endpoint_url"],
        )
        for filesystem in server.files, own:
            assert_read(session, ds.dataset("shop/t", filesystem=filesystem))
