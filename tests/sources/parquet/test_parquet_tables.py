import datetime as dt
import os
import pickle
from decimal import Decimal

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.source_samples import batches_of, collected, every_type, fields_of, split_rows
from support.versions import needs

import joinshuffle as js
from joinshuffle.columns.batch import BATCH_BYTES, BATCH_ROWS
from joinshuffle.plan.types import TEXT, engine_type
from joinshuffle.sources import open_table

WRITES_VIEWS = needs(pa, 21, "to write string views to Parquet")


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


@every_type
def test_any_type_that_parquet_holds(array, tmp_path):
    try:
        expected = pq.ParquetFile(write(tmp_path / "t", {"x": array})).read()
    except (pa.ArrowException, OSError):
        return
    table = open_table(tmp_path / "t", partitions=2)
    result = collected(table)
    assert result.schema == expected.schema
    assert result.to_pydict() == expected.to_pydict()
    statistics = table.statistics("x")
    assert statistics.low is None or statistics.low.type == engine_type(table.schema.field("x").type)


def test_a_folder_is_read_in_natural_order(tmp_path, monkeypatch):
    for number, name in enumerate(["a/p.2.parquet", "a/p.10.parquet", "b"]):
        write(tmp_path / "_t[1]" / name, {"n": [number]})
    (tmp_path / "_t[1]/c").symlink_to(write(tmp_path / "elsewhere/x", {"n": [3]}).parent)
    (tmp_path / "_t[1]/d").symlink_to(write(tmp_path / "y", {"n": [4]}))
    for name in ("_SUCCESS", ".b.crc", "_temporary/x.parquet"):
        write(tmp_path / "_t[1]" / name, {"n": [-1]})
    monkeypatch.chdir(tmp_path)
    tables = [open_table(path) for path in ("_t[1]/", "./_t[1]", "elsewhere/../_t[1]")]
    monkeypatch.chdir("/")
    for table in tables:
        assert collected(table).to_pydict() == {"n": [0, 1, 2, 3, 4]}


def test_another_filesystem():
    with fsspec.open("memory://sources/t/a.parquet", "wb") as stream:
        pq.write_table(pa.table({"n": [1]}), stream)
    assert collected(open_table("memory://sources/t")).to_pydict() == {"n": [1]}


@pytest.mark.parametrize("partitions", [1, 2, 7, 40])
def test_splits_are_even_and_in_order(tmp_path, partitions):
    for number, (start, stop) in enumerate([(0, 0), (0, 700), (700, 700), (700, 701), (701, 1000)]):
        numbers = pa.array(np.arange(start, stop))
        write(tmp_path / str(number), {"n": numbers, "s": numbers.cast(TEXT)}, row_group_size=300)
    table = open_table(tmp_path, partitions=partitions)
    assert split_rows(table) == pytest.approx([1000 / partitions] * partitions, rel=0.1)
    result = collected(table, splits=pickle.loads(pickle.dumps(table.splits(partitions))))
    assert result.to_pydict() == {"n": list(range(1000)), "s": list(map(str, range(1000)))}


def test_default_splits_follow_row_groups(tmp_path):
    path = write(tmp_path / "t", {"n": np.zeros(900_000, np.int8)}, row_group_size=200_000)
    assert split_rows(open_table(path)) == [400_000, 500_000]
    assert split_rows(open_table(write(path, {"n": [1]}), partitions=3)) == [0, 0, 1]


def test_dotted_names_and_a_field_read_twice(tmp_path):
    table = open_table(write(tmp_path / "t", {"a": [{"b": 1, "c": 2}], "a.b": [3]}))
    (batch,) = batches_of(table, fields_of(table, ["a.b", "a", "a.b"]))
    assert [array.to_pylist() for array in batch.arrays.values()] == [[3], [{"b": 1, "c": 2}], [3]]


@pytest.mark.parametrize("text", [pa.string(), pa.large_string(), pytest.param(pa.string_view(), marks=WRITES_VIEWS)])
def test_encodings_and_statistics(tmp_path, text):
    columns = {
        "few": pa.array(["a" * 40, "b" * 40] * 1000, text),
        "many": pa.array([f"{number:020}" for number in range(2000)], text),
        "price": pa.array([Decimal("1.50"), None] * 1000, pa.decimal128(30, 2)),
        "n": np.arange(2000) % 50 + 10,
    }
    table = open_table(write(tmp_path / "t", columns, row_group_size=500))
    (batch,) = batches_of(table, fields_of(table))
    assert [array.type for array in batch.arrays.values()][:3] == [pa.dictionary(pa.int32(), TEXT), TEXT, pa.int64()]
    few, many, price, n = map(table.statistics, columns)
    assert (few.width, few.distinct, many.distinct) == (48, 2, None)
    assert 24 <= many.width <= 30
    assert (price.null_fraction, price.high.as_py()) == (0.5, Decimal("1.50"))
    assert (n.distinct, n.low.as_py(), n.high.as_py()) == (50, 10, 59)


@pytest.mark.parametrize("shape", ["repeated", "distinct", "in_lists", "long"])
def test_memory_is_bounded_for_a_large_row_group(tmp_path, shape):
    repeated = pa.DictionaryArray.from_arrays(np.zeros(2000, np.int32), ["x" * 50_000])
    rng = np.random.default_rng(0)
    column = {
        "repeated": lambda: repeated,
        "distinct": lambda: pa.array([rng.bytes(50_000) for _ in range(2000)]),
        "in_lists": lambda: pa.ListArray.from_arrays(np.arange(2001, dtype=np.int32), repeated),
        "long": lambda: pa.array(np.arange(10_000_000)),
    }[shape]()
    options = {"write_batch_size": 16} if shape == "distinct" else {}
    path = write(tmp_path / "t", {"x": column}, row_group_size=1 << 24, store_schema=False, compression=None, **options)
    table = open_table(path, partitions=1)
    before, rows = pa.total_allocated_bytes(), 0
    for batch in table.splits(1)[0].read(fields_of(table), []):
        rows += batch.rows
        assert batch.rows <= BATCH_ROWS
        assert batch.nbytes <= 2 * BATCH_BYTES
        assert pa.total_allocated_bytes() - before < 6 * BATCH_BYTES
    assert rows == len(column)


def test_spark_timestamps_do_not_wrap(tmp_path):
    columns = {"t": [dt.datetime(9999, 12, 31)]}
    path = write(tmp_path / "t", columns, use_deprecated_int96_timestamps=True, store_schema=False)
    assert collected(open_table(path)).to_pydict() == columns


@pytest.mark.parametrize(
    ("first", "second", "united"),
    [
        (pa.array([1], pa.int8()), pa.array([2**40]), pa.int64()),
        (pa.array([-1], pa.int8()), pa.array([255], pa.uint8()), pa.int16()),
        (pa.array([-1]), pa.array([2**64 - 1], pa.uint64()), pa.decimal128(20, 0)),
        (pa.array([1]), pa.array([0.5], pa.float32()), pa.float64()),
        (pa.array([Decimal("100.5")]), pa.array([Decimal("0.125")]), pa.decimal128(6, 3)),
        (pa.array([7], pa.int8()), pa.array([Decimal("0.5")]), pa.decimal128(4, 1)),
        (pa.array([1], pa.timestamp("ms")), pa.array([1], pa.timestamp("us")), pa.timestamp("us")),
        pytest.param(pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.string_view()), TEXT, marks=WRITES_VIEWS),
        (pa.nulls(1), pa.array([[1]]), pa.list_(pa.int64())),
    ],
)
def test_files_are_united_by_name(tmp_path, first, second, united):
    write(tmp_path / "1", {"x": first, "old": [1]})
    write(tmp_path / "2", {"new": ["n"], "x": second})
    table = open_table(tmp_path)
    assert table.schema.field("x").type == united
    expected = {"x": first.to_pylist() + second.to_pylist(), "old": [1, None], "new": [None, "n"]}
    assert collected(table).to_pydict() == expected
    assert [table.statistics(name).null_fraction for name in expected][1:] == [0.5, 0.5]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"x": [1]}, {"x": ["1"]}),
        ({"x": [1]}, {"X": [1]}),
        ({"x": [0.5]}, {"x": [2**53 + 1]}),
        ({"x": [{"a": 1}]}, {"x": [{"b": 1}]}),
        ({"x": pa.array([1], pa.timestamp("us"))}, {"x": pa.array([1], pa.timestamp("us", "UTC"))}),
        ({"x": pa.array([1], pa.timestamp("ns"))}, {"x": [dt.datetime(9999, 1, 1)]}),
    ],
)
def test_files_that_cannot_be_united_are_named(tmp_path, first, second):
    write(tmp_path / "1.parquet", first)
    write(tmp_path / "2.parquet", second)
    with pytest.raises(js.Error, match=r"2\.parquet"):
        collected(open_table(tmp_path))


def test_bad_paths(tmp_path):
    for path, message in [
        (tmp_path / "nowhere", "nowhere: no such file"),
        (tmp_path, "no Parquet files"),
        ("", "empty"),
    ]:
        with pytest.raises(js.Error, match=message):
            open_table(path)
    for content in (b"", b"a,b\n1,2\n", b"PAR1" + b"\xff" * 20 + b"\x10\0\0\0PAR1"):
        (tmp_path / "bad.parquet").write_bytes(content)
        with pytest.raises(js.Error, match=r"bad\.parquet"):
            open_table(tmp_path)


def test_changes_are_noticed(tmp_path):
    first = write(tmp_path / "1.parquet", {"n": [1]})
    table = open_table(tmp_path, partitions=2)
    assert table.refreshed() is table
    write(tmp_path / "2.parquet", {"n": [2]})
    assert split_rows(table.refreshed()) == [1, 1]
    os.utime(write(first, {"n": [3]}), (1, 1))
    with pytest.raises(js.Error, match=r"1\.parquet changed"):
        collected(table)
    assert collected(table.refreshed()).to_pydict() == {"n": [3, 2]}
    first.unlink()
    with pytest.raises(js.Error, match=r"1\.parquet.*gone"):
        collected(table)
    assert table.refreshed().rows == 1


def test_corrupt_pages_are_named_and_counting_does_not_read_them(tmp_path):
    path = write(tmp_path / "t.parquet", {"n": range(1000)})
    path.write_bytes(b"PAR1" + b"\xff" * 100 + path.read_bytes()[104:])
    table = open_table(path)
    assert split_rows(table) == [1000]
    with pytest.raises(js.Error, match=r"t\.parquet"):
        collected(table)


def test_a_code_outside_the_dictionary_is_an_error(tmp_path):
    path = write(tmp_path / "t.parquet", {"s": ["a", "b", "c", "c"] * 500}, compression=None)
    content, packed_codes = path.read_bytes(), bytes([0b10_10_01_00])
    assert packed_codes * 8 in content
    path.write_bytes(content.replace(packed_codes * 8, b"\xff" * 8, 1))
    with pytest.raises(js.Error, match=r"t\.parquet"):
        collected(open_table(path))
