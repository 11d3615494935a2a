import datetime as dt
import shutil
import sys

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from source_samples import collected

import joinshuffle as js
from joinshuffle.plan.types import TEXT
from joinshuffle.sources import Range, open_table
from joinshuffle.sources.credentials import without_credentials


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


def test_arrow_streams():
    query = "SELECT 'a' AS s"
    for source in (
        pl.DataFrame({"s": ["a"]}),
        duckdb.sql(query),
        duckdb.connect().execute(query),
        pa.table({"s": ["a"]}).to_reader(),
    ):
        assert collected(open_table(source)).to_pydict() == {"s": ["a"]}


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p/w@host:80/t.csv?sig=1&a=2", "https://host:80/t.csv"),
        ("https://token@host/t", "https://host/t"),
        ("s3://bucket/a@b/t?.csv", "s3://bucket/a@b/t?.csv"),
    ],
)
def test_urls_as_shown(url, shown):
    assert without_credentials(url) == shown


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": "http://127.0.0.1:1"}
    with pytest.raises(js.Error, match="Install s3fs"):
        open_table("s3://shop/t", storage_options=options)
