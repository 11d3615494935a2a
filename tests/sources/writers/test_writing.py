"""What `to_parquet(overwrite=True)` replaces, keeps and refuses."""

import os
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.harness import rows

import joinshuffle as js


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"a": [1]}), folder / name)


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def overwrite(session, path):
    session.sql("SELECT 2 AS a").to_parquet(path, overwrite=True)


def test_only_the_table_is_replaced(session, tmp_path):
    mine = [".env", "_backup/x.old", "_notes.txt", "day=2/.keep", "lost+found/#12"]
    fill(tmp_path, "x.parquet", ".x.parquet.crc", "_SUCCESS", "_metadata", "day=1/h=0/x.pq", "day=2/x.parquet", *mine)
    overwrite(session, tmp_path)
    assert tree(tmp_path)[:-1] == sorted([*mine, "_backup", "day=2", "lost+found"])
    assert duckdb.sql(f"FROM '{tmp_path}/**/*.parquet'").fetchall() == [(2,)]


@pytest.mark.parametrize(
    ("name", "target", "cause"),
    [
        ("t/customers/x.parquet", "t", "customers/x.parquet"),
        ("t/day=1/customers/x.parquet", "t", "customers/x.parquet"),
        ("t/day=1/notes.txt", "t", "notes.txt"),
        ("t/x.parquet", "t/x.parquet", "as a file"),
        ("t/x.parquet", "t/x.parquet/below", "Not a directory"),
        ("t/_delta_log/0.json", "t", "t is a Delta table"),
        ("t/_delta_log/0.json", "t/day=1", "t is a Delta table"),
        ("t/day=1/_delta_log/0.json", "t", "day=1 is a Delta table"),
        ("t/metadata/v1.metadata.json", "t/data", "t is an Iceberg table"),
    ],
)
def test_what_is_not_a_plain_table_is_refused(session, tmp_path, name, target, cause):
    fill(tmp_path, "t/x.parquet", name)
    before = tree(tmp_path)
    with pytest.raises(js.Error, match=cause):
        overwrite(session, tmp_path / target)
    assert tree(tmp_path) == before


def test_links_are_replaced_but_not_what_they_lead_to(session, tmp_path):
    fill(tmp_path, "t/x.parquet", "elsewhere/x.parquet")
    (tmp_path / "current").symlink_to(tmp_path / "t")
    (tmp_path / "t/day=1").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "t/y.parquet").symlink_to(tmp_path / "elsewhere/x.parquet")
    overwrite(session, tmp_path / "current")
    assert (tmp_path / "current").is_symlink() and tree(tmp_path / "elsewhere") == ["x.parquet"]
    assert rows(pq.read_table(tmp_path / "t")) == [(2,)]


def test_the_folder_stays_and_private_rows_stay_private(session, tmp_path):
    fill(tmp_path, "t/x.parquet")
    (tmp_path / "t").chmod(0o750)
    (tmp_path / "t/x.parquet").chmod(0o600)
    before, parent = os.stat(tmp_path / "t"), os.stat(tmp_path)
    overwrite(session, tmp_path / "t")
    after = os.stat(tmp_path / "t")
    assert (after.st_ino, after.st_mode) == (before.st_ino, before.st_mode)
    assert os.stat(tmp_path).st_mtime_ns == parent.st_mtime_ns
    assert [file.stat().st_mode & 0o777 for file in (tmp_path / "t").iterdir()] == [0o600]


def test_a_query_may_replace_the_table_that_it_reads(session, tmp_path):
    fill(tmp_path, "x.parquet", "y.parquet")
    session.register("t", tmp_path)
    for _ in range(2):
        session.sql("SELECT a * 3 AS a FROM t").to_parquet(tmp_path, overwrite=True)
    assert rows(session.table("t").to_arrow()) == [(9,), (9,)]


def test_a_failed_first_write_leaves_no_folder(session, tmp_path):
    session.register("t", pa.table({"s": ["x"]}))
    with pytest.raises(js.Error, match=r"(?i)cast"):
        session.sql("SELECT CAST(s AS INT) AS n FROM t").to_parquet(tmp_path / "t")
    assert tree(tmp_path) == []


def test_a_bucketed_copy_follows_a_file_that_keeps_its_size_and_time(session, tmp_path):
    for value in (1, 2):
        pq.write_table(pa.table({"a": [value]}), tmp_path / "t.parquet")
        os.utime(tmp_path / "t.parquet", (1, 1))
        if value == 1:
            session.register("t", tmp_path, distributed_by="a", buckets=2)
        assert rows(session.table("t").to_arrow()) == [(value,)]


def test_layouts_that_arrow_cannot_write_keep_their_values(session, tmp_path):
    views = pa.array(["low", "high"], pa.string_view())
    columns = {
        "view": views,
        "grade": pa.DictionaryArray.from_arrays([1, 0], views, ordered=True),
        "runs": pa.RunEndEncodedArray.from_arrays([2], [7]),
        "price": pa.array([Decimal("1.25"), None], pa.decimal64(15, 2)),
        "pair": pa.array([[1, 2], None], pa.list_(pa.int16(), 2)),
        "words": pa.array([["a"], None], pa.list_view(pa.string_view())),
    }
    session.register("t", pa.table(columns))
    session.table("t").to_parquet(tmp_path / "t")
    written = pq.read_table(tmp_path / "t")
    assert rows(written) == rows(pa.table(columns))
    assert written.schema.field("grade").type.ordered
