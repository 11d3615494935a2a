"""Our own decoder gives what pyarrow gives, for any rows of any writer's file, and no damage makes it give less."""

import datetime as dt
import os
from decimal import Decimal
from types import SimpleNamespace

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import joinshuffle as js
from joinshuffle.columns.batch import Batch, concat
from joinshuffle.columns.boundary import to_engine
from joinshuffle.columns.encodings import flags, plain
from joinshuffle.kernels.compiler import frozen
from joinshuffle.plan.nodes import Scan
from joinshuffle.sources import open_table
from joinshuffle.sources.parquet import pages, slab_reader

SEEDS = int(os.environ.get("JOINSHUFFLE_SEEDS", "6"))


def random_table(rng, rows):
    def numbers():
        values = rng.integers(0, rng.choice([1, 2, 9, 300, 70_000, 2**31]), rows)
        return np.repeat(values, rng.choice([1, 1, 3, 40]))[:rows]

    def holes(values, kind=None):
        is_null = np.repeat(rng.random(rows) < rng.choice([0, 0, 0.03, 0.5, 1]), rng.choice([1, 1, 100]))[:rows]
        return pa.array(values, kind, mask=is_null)

    def decimals(precision, modulus):
        return holes(
            [Decimal(int(n) % modulus - modulus // 2).scaleb(-2) for n in numbers()], pa.decimal128(precision, 2)
        )

    columns = {
        "i32": holes(numbers() - 5, pa.int32()),
        "u32": holes(numbers() * 2, pa.uint32()),
        "i64": holes(numbers() * -(2**31)),
        "f32": holes(numbers() / 4, pa.float32()),
        "f64": holes(numbers() / 3),
        "day": holes((numbers() % 30_000).astype(np.int32), pa.date32()),
        "at": holes(numbers() * 1000, pa.timestamp("us", dt.UTC)),
        "small": decimals(7, 10**6),
        "large": decimals(18, 10**9),
        "text": holes([f"{'é' * (n % 23)}{n}" if n % 5 else "" for n in numbers()], pa.string()),
        "blob": holes([bytes(int(n % 7)) for n in numbers()], pa.binary()),
        "flag": holes(numbers() % 2 == 0),
    }
    return pa.table([*columns.values()], pa.schema(pa.field(k, a.type, a.null_count > 0) for k, a in columns.items()))


def write(writer, table, path, rng):
    codec, group = str(rng.choice(["snappy", "zstd", "gzip", "uncompressed"])), int(rng.choice([2048, 100_000]))
    if writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(str(path), compression=codec, row_group_size=group)
    elif writer == "polars":
        pl.from_arrow(table).write_parquet(path, compression=codec, row_group_size=group, data_page_size=700)
    else:
        pq.write_table(
            table,
            path,
            compression=codec.replace("uncompressed", "none"),
            row_group_size=group,
            data_page_version=writer,
            data_page_size=int(rng.choice([300, 5000, 1 << 20])),
            write_batch_size=int(rng.choice([77, 1024])),
            dictionary_pagesize_limit=int(rng.choice([500, 1 << 20])),
            use_dictionary=bool(rng.random() < 0.8),
            write_page_checksum=bool(rng.random() < 0.3),
            store_decimal_as_integer=bool(rng.random() < 0.5),
            write_page_index=bool(rng.random() < 0.5),
        )


def sifted(path, rng, partitions=1):
    """Return some random rows, with their numbers, and the columns that had a decoder."""
    table = open_table(str(path))
    fields, numbers, decoded, position = Scan.of("t", "t", table).fields, [], set(), 0
    columns = [column for column, _ in fields]

    def sieve(slab):
        nonlocal position
        rows = np.flatnonzero(rng.random(slab.rows) < rng.choice([0.002, 0.1, 0.7, 1])).astype(np.int32)
        rows = None if len(rows) == slab.rows else frozen(rows)
        if slab.count(rows) and rng.random() < 0.5:
            rows = slab.passing([tested := columns[rng.integers(len(columns))]], tests[tested], rows)
        batch = slab.take(columns, rows) if slab.count(rows) else Batch({}, 0)
        numbers.extend(position + (np.arange(slab.rows) if rows is None else rows))
        decoded.update(name for column, name in fields if column.id in slab.undecoded)
        position += slab.rows
        return batch

    tests = {c: lambda batch, c=c: np.flatnonzero(flags(batch[c].is_valid())).astype(np.int32) for c in columns}
    batches = [batch for split in table.splits(partitions) for batch in split.sifted(fields, [], sieve)]
    whole = concat(batches) if batches else None
    return whole and {name: (plain(whole[c], c.type), c.type) for c, name in fields}, numbers, decoded


def assert_as_in_pyarrow(path, got, numbers):
    want = pq.read_table(path).take(pa.array(numbers, pa.int64()))
    for name, (array, kind) in (got or {}).items():
        expected = plain(to_engine(want[name], kind), kind)
        if pa.types.is_floating(kind):  # Damage may make a NaN.
            array, expected = (one.view(f"int{kind.bit_width}") for one in (array, expected))
        assert array.equals(expected), name


@pytest.mark.parametrize("writer", ["1.0", "2.0", "duckdb", "polars"])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_rows_are_pyarrows(tmp_path, monkeypatch, writer, seed):
    rng = np.random.default_rng([seed, len(writer), ord(writer[0])])
    monkeypatch.setattr(slab_reader, "_SLAB_ROWS", int(rng.choice([333, 1 << 18])))
    monkeypatch.setattr(pages, "_BLOCK_BYTES", int(rng.choice([50, 1 << 20])))
    monkeypatch.setattr(slab_reader, "Irregular", ())  # Nothing is left to Arrow unseen.
    write(writer, random_table(rng, 5000), path := tmp_path / "t.parquet", rng)
    got, numbers, decoded = sifted(path, rng, partitions=int(rng.choice([1, 7])))
    assert_as_in_pyarrow(path, got, numbers)
    assert {"f64", "text", "i64", "small"} & decoded and "flag" not in decoded


@pytest.mark.parametrize("seed", range(SEEDS))
def test_damaged_pages_give_an_error_or_pyarrows_rows(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table = random_table(rng, 600).drop_columns("flag")
    options = {"compression": "snappy" if seed % 3 == 2 else "none", "data_page_version": f"{1 + seed % 2}.0"}
    pq.write_table(table, whole := tmp_path / "t.parquet", data_page_size=200, write_batch_size=99, **options)
    data, refused = whole.read_bytes(), 0
    end = len(data) - pq.read_metadata(whole).serialized_size - 8
    for attempt in range(40):
        damaged = bytearray(data)
        for at in rng.integers(4, end, rng.choice([1, 1, 4])):
            damaged[at] = rng.choice([0, 255, damaged[at] ^ 1 << rng.integers(8)])
        (path := tmp_path / f"{attempt}.parquet").write_bytes(damaged)
        try:
            got, numbers, _ = sifted(path, rng)
        except js.Error as problem:
            refused += 1
            assert path.name in str(problem)
            continue
        try:
            pq.read_table(path).validate(full=True)
        except (OSError, pa.ArrowException):  # The damage lies in rows that were not asked for.
            continue
        assert_as_in_pyarrow(path, got, numbers)
    assert refused < 40


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize("count", [b"\xce\x0f", b"\xd2\x0f"], ids=["999", "1001"])
def test_a_wrong_count_in_a_skipped_page_shifts_no_row(session, tmp_path, partitions, count):
    table = pa.table({"a": np.arange(600_000), "b": np.arange(600_000)})
    options = {"use_dictionary": False, "data_page_size": 1, "write_batch_size": 1000, "write_statistics": False}
    pq.write_table(table, path := tmp_path / "t.parquet", **options)
    data, start = path.read_bytes(), pq.read_metadata(path).row_group(0).column(1).data_page_offset
    at = data.index(b"\x15\xd0\x0f", start, start + 40) + 1
    path.write_bytes(data[:at] + count + data[at + 2 :])
    session.register("t", str(path), partitions=partitions)
    with pytest.raises(js.Error, match=r"t\.parquet"):
        session.sql("SELECT a, b FROM t WHERE a = 5000").to_arrow()


def test_pages_that_are_larger_than_the_footer_says_are_left_to_arrow(tmp_path):
    pq.write_table(
        pa.table({"n": np.arange(9000)}), path := tmp_path / "t.parquet", data_page_size=1, use_dictionary=False
    )
    chunk = pq.read_metadata(path).row_group(0).column(0)
    told = SimpleNamespace(**chunk.to_dict() | {"total_uncompressed_size": chunk.total_uncompressed_size // 2})
    with pa.OSFile(str(path)) as file:
        pages.ChunkPages(file, chunk, is_optional=True).reach(9000)
        with pytest.raises(pages.Irregular):
            pages.ChunkPages(file, told, is_optional=True).reach(9000)
