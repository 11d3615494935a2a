import datetime as dt
import os
import shutil
import sys
import zipfile

import duckdb
import fsspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.object_store import serving
from support.source_samples import collected

import joinshuffle as js
from joinshuffle.plan.types import TEXT
from joinshuffle.sources import Range, open_table
from joinshuffle.sources.files import fingerprints


def write(folder, *names, **columns):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"n": [number], **columns}), folder / name)


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["*.parquet"], [0, 1]),
        (["a[1].parquet"], [1]),
        (["a[0-9].parquet"], [0]),
        (["**/*.parquet"], [0, 1, 2, 3]),
        (["**"], [0, 1, 2, 3]),
        (["?"], [2, 3]),
        (["c", "b/*.parquet", "c/x.parquet"], [2, 3]),
    ],
)
def test_globs_and_lists(tmp_path, paths, expected):
    folder = tmp_path / "copy [2]"
    write(folder, "a1.parquet", "a[1].parquet", "b/x.parquet", "c/x.parquet", "_temporary/x.parquet")
    (folder / "b/empty.parquet").touch()
    assert collected(open_table([folder / path for path in paths]))["n"].to_pylist() == expected


def test_refusals(tmp_path):
    write(tmp_path, "a.parquet")
    (tmp_path / "b.csv").write_text("n\n1\n")
    for path, message in [(tmp_path / "*.pq", r"no file matches .*\*\.pq"), (tmp_path, r"b\.csv.*glob")]:
        with pytest.raises(js.Error, match=message):
            open_table(path)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["-1", "20", "__HIVE_DEFAULT_PARTITION__"], [-1, 20, None]),
        (["01", "2"], ["01", "2"]),
        (["9" * 20], ["9" * 20]),
        (["2024-01-31"], [dt.date(2024, 1, 31)]),
        (["2024-02-30"], ["2024-02-30"]),
        (["K%C3%B6ln%2FBonn", "a=b"], ["Köln/Bonn", "a=b"]),
    ],
)
def test_partition_values(tmp_path, texts, expected):
    write(tmp_path, *(f"p={text}/x.parquet" for text in texts))
    for path in (tmp_path, tmp_path / "p=*/*.parquet"):
        table = open_table(path)
        assert collected(table).sort_by("n")["p"].to_pylist() == expected
        assert (table.distinct("p"), table.sample(["p"]).rows) == (len(set(expected) - {None}), len(texts))


def test_a_stored_column_wins_over_its_folder(tmp_path):
    write(tmp_path, "P=1/x.parquet", p=["own"])
    assert collected(open_table(tmp_path)).to_pydict() == {"n": [0], "p": ["own"]}


def test_pruned_partitions_are_not_opened(tmp_path):
    write(tmp_path, "y=2/c=b/x", "y=2/c=a/x", "y=3/c=b/x", "y=__HIVE_DEFAULT_PARTITION__/c=b/x")
    table = open_table(tmp_path)
    for folder in ("y=2/c=a", "y=3", "y=__HIVE_DEFAULT_PARTITION__"):
        shutil.rmtree(tmp_path / folder)
    ranges = [Range("y", None, pa.scalar(2)), Range("c", pa.scalar("b", TEXT), None)]
    assert collected(table, ranges).to_pylist() == [{"n": 0, "y": 2, "c": "b"}]
    with pytest.raises(js.Error, match="Workers must see the client's paths"):
        collected(table)


def test_many_small_files_are_shared_out(tmp_path):
    write(tmp_path, *(f"{number}.parquet" for number in range(300)))
    table = open_table(tmp_path)
    assert table.partitions(2) == 2
    assert collected(table)["n"].to_pylist() == list(range(300))


LOGS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/00001-5f2c.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Paimon": "snapshot/snapshot-1",
    "DuckLake": "data/p=1/ducklake-01970f4a-6b1c-7d2e-8f30-4a5b6c7d8e9f-delete.parquet",
}
WAYS_IN = ["", "/t", "/t/data", "/t/data/p=1", "/t/data/p=1/x.parquet", "/**/*.parquet", "/t/data/*/*.parquet"]


@pytest.mark.parametrize("kind", LOGS)
def test_a_table_with_a_log_is_refused_by_name(tmp_path, kind):
    lake = tmp_path / "lake"
    write(lake, "t/data/p=1/x.parquet", "plain/x.parquet", "plain/metadata/x.parquet", "plain/snapshot/x.parquet")
    registered = open_table(lake / "t/data/*/*.parquet")
    write(lake / "t", LOGS[kind])
    (tmp_path / "link").symlink_to(lake / "t/data")
    ways = [f"{lake}{way}" for way in WAYS_IN if kind != "DuckLake" or "x.parquet" not in way]
    for source in [*ways, tmp_path / "link", [lake / "plain", lake / "t/data"]]:
        with pytest.raises(js.Error, match=f"(is an?|cannot open the) {kind} table"):
            open_table(source)
    with pytest.raises(js.Error, match=kind):
        registered.refreshed()
    assert (open_table(lake / "plain").rows, open_table(lake / "t/../*/x.parquet").rows) == (3, 1)


@pytest.mark.parametrize("kind", ["Delta", "Iceberg"])
def test_on_s3_a_log_is_found_as_far_as_credentials_reach(tmp_path, kind):
    write(tmp_path, "t/data/p=1/x.parquet", f"t/{LOGS[kind]}")
    with serving() as server:
        server.files.put(f"{tmp_path}/", "shop/lake", recursive=True)
        for way in WAYS_IN:
            with pytest.raises(js.Error, match=f"s3://shop/lake/t is an? {kind} table|Delta table s3://shop/lake/t:"):
                open_table(f"s3://shop/lake{way}", storage_options=server.options)
        server.allow_only("shop/lake/t/data/p=1/")
        for way in WAYS_IN[3:5]:
            assert open_table(f"s3://shop/lake{way}", storage_options=server.options).rows == 1


def contents(suffix):
    """Two files of one size, with other rows."""
    if suffix == "csv":
        return b"n\n1\n2\n", b"n\n345\n"
    streams = pa.BufferOutputStream(), pa.BufferOutputStream()
    for stream, count in zip(streams, (1000, 2000), strict=True):
        pq.write_table(pa.table({"n": [1] * count}), stream)
    first, second = (stream.getvalue().to_pybytes() for stream in streams)
    assert len(first) == len(second)
    return first, second


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("clock", ["fine", "stopped"])
def test_a_file_rewritten_with_its_size_and_time_is_noticed(tmp_path, monkeypatch, suffix, clock):
    file, (first, second) = tmp_path / f"t.{suffix}", contents(suffix)
    file.write_bytes(first)
    os.utime(file, (1, 1))
    if clock == "stopped":
        stamp = fingerprints._Stamp.of(file)
        monkeypatch.setattr(fingerprints._Stamp, "of", lambda path: stamp)
        monkeypatch.setattr(fingerprints.time, "time_ns", lambda: stamp.changed)
    table = open_table(file)
    file.write_bytes(second)
    os.utime(file, (1, 1))
    assert table.refreshed().rows == open_table(file).rows != table.rows
    if clock == "fine":
        with pytest.raises(js.Error, match="changed"):
            collected(table)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_remote_file_without_a_tag_is_known_by_its_content(tmp_path, suffix):
    files, path, (first, second) = fsspec.filesystem("memory"), f"{tmp_path}/t.{suffix}", contents(suffix)
    files.pipe_file(path, first)
    table, created = open_table(f"memory://{path}"), files.store[path].created
    files.pipe_file(path, second)
    files.store[path].created = created
    assert table.refreshed().rows != table.rows


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_another_machine_may_have_an_equal_copy(tmp_path, monkeypatch, suffix):
    file, (first, second) = tmp_path / f"t.{suffix}", contents(suffix)
    file.write_bytes(first)
    table = open_table(file)
    monkeypatch.setattr(fingerprints.socket, "gethostname", lambda: "another")
    file.rename(tmp_path / "original")
    file.write_bytes(first)
    os.utime(file, (1, 1))
    assert len(collected(table)) == table.rows
    file.write_bytes(second)
    with pytest.raises(js.Error, match="changed"):
        collected(table)


def test_arrow_streams():
    query = "SELECT 'a' AS s"
    for source in (
        pl.DataFrame({"s": ["a"]}),
        duckdb.sql(query),
        duckdb.connect().execute(query),
        pa.table({"s": ["a"]}).to_reader(),
    ):
        assert collected(open_table(source)).to_pydict() == {"s": ["a"]}


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": "http://127.0.0.1:1"}
    with pytest.raises(js.Error, match="Install s3fs"):
        open_table("s3://shop/t", storage_options=options)


@pytest.mark.parametrize("other", ["metadata/orders.metadata.json", "_delta_log/notes.txt", "data/lost+found/#12"])
def test_a_name_alone_does_not_stop_the_reading(tmp_path, other):
    for name in ("data/x.csv", other):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("n\n1\n")
    assert collected(open_table(tmp_path / "data"))["n"].to_pylist() == [1]


def test_a_delta_table_without_a_commit_is_refused(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    pq.write_to_dataset(pa.table({"p": [1], "n": [1]}), tmp_path, partition_cols=["p"])
    with pytest.raises(js.Error, match="is a Delta table"):
        open_table(tmp_path / "p=1")


@pytest.mark.parametrize("way_in", ["data", "data/x.parquet", "**/*.parquet"])
@pytest.mark.parametrize("kind", ["Delta", "Iceberg"])
def test_a_table_at_the_top_of_an_archive_is_refused(tmp_path, kind, way_in):
    pq.write_table(pa.table({"n": [1]}), tmp_path / "x.parquet")
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.write(tmp_path / "x.parquet", "data/x.parquet")
        archive.writestr(LOGS[kind], "{}")
    with pytest.raises(js.Error, match=f"{kind} table"):
        open_table(f"zip://{way_in}::{tmp_path}/t.zip")
