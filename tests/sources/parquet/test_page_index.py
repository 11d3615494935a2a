"""A page index spares the pages that cannot match, and a damaged one never shifts a row."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.harness import check
from support.source_samples import collected

import joinshuffle as js
from joinshuffle.plan.types import engine_type
from joinshuffle.sources import Range, open_table
from joinshuffle.sources.parquet import slab_reader

ROWS = 20_000
_NUMBERS = np.arange(ROWS)
SORTED = {
    "signed": pa.array(_NUMBERS // 3 - 2000, pa.int32()),
    "unsigned": pa.array(_NUMBERS.astype(np.uint64) * (2**64 // ROWS)),
    "falling": pa.array(-_NUMBERS / 4),
    "text": pa.array([f"{'é' * (n > 9000)}{n:05}" for n in range(ROWS)]),
    "money": pa.array(_NUMBERS - 9000, pa.int32()).cast(pa.decimal128(14, 2)),
    "at": pa.array(_NUMBERS * 7, pa.timestamp("ms")),
    "gaps": pa.array(_NUMBERS, mask=_NUMBERS % 8000 > 5000),
}


def written(path, values, writer="pyarrow", **options):
    """`list` is left to pyarrow's reader, and the other columns are not."""
    table = pa.table(
        {"x": values, "row": _NUMBERS, "word": (_NUMBERS % 7).astype(str), "list": list(_NUMBERS[:, None])}
    )
    if writer == "polars":
        pl.from_arrow(table).write_parquet(path, data_page_size=2000)
    else:
        options = {"write_page_index": True, "use_dictionary": ["word"], **options}
        pq.write_table(table, path, data_page_size=2000, write_batch_size=100, **options)
    return pq.read_table(path)


def between(table, low, high, partitions=1):
    kind = engine_type(table.schema.field("x").type)
    ends = [None if end is None else pa.scalar(end, kind) for end in (low, high)]
    return collected(table, [Range("x", *ends)], table.splits(partitions))


@pytest.mark.parametrize("writer", ["pyarrow", "polars"])
@pytest.mark.parametrize("name", SORTED)
def test_only_the_pages_in_range_are_read(tmp_path, monkeypatch, name, writer):
    monkeypatch.setattr(slab_reader, "Irregular", ())  # Nothing is left to Arrow unseen.
    whole, rng = written(path := tmp_path / "t.parquet", SORTED[name], writer), np.random.default_rng(1)
    values = whole["x"].to_pylist()
    for first in [0, ROWS - 301, *rng.integers(0, 4500, 4), *rng.integers(8000, 12_500, 4)]:
        low, high = sorted((values[first], values[first + rng.choice([0, 300])]))
        got = between(open_table(path), low, high, partitions=int(rng.choice([1, 9])))
        rows = got["row"].to_pylist()
        assert got.to_pylist() == whole.take(rows).to_pylist()
        assert {n for n, value in enumerate(values) if value is not None and low <= value <= high} <= set(rows)
        # Polars gives each page of a dictionary's codes the bounds of the whole chunk.
        assert len(rows) < ROWS / 4 or (writer == "polars" and name in ("signed", "gaps"))


def test_a_value_between_two_pages_reads_none(tmp_path):
    written(path := tmp_path / "t.parquet", pa.array(_NUMBERS + 10**6 * (_NUMBERS >= 6000)), data_page_version="2.0")
    assert between(open_table(path), 7000, 8000).num_rows in range(400)
    written(path, pa.array(_NUMBERS + 10**6 * (_NUMBERS >= 6000)), write_page_index=False)
    assert between(open_table(path), 7000, 8000).num_rows == ROWS


@pytest.mark.parametrize("writer", ["pyarrow", "polars"])
def test_nan_is_found_in_any_page(session, tmp_path, writer):
    values = np.where((_NUMBERS % 9000 < 1500) | (_NUMBERS == 5555), np.nan, _NUMBERS)
    table = written(path := tmp_path / "t.parquet", pa.array(values), writer)
    session.register("t", path)
    for condition in "x > 15000", "x = 'NaN'::DOUBLE", "x BETWEEN 1400 AND 1600", "x < 5556", "x IN (5554, 10501)":
        check(session, {"t": table}, f"SELECT COUNT(*), SUM(row) FROM t WHERE {condition}")


def test_a_join_reads_only_the_pages_with_its_keys(session, tmp_path):
    tables = {"t": written(path := tmp_path / "t.parquet", SORTED["signed"]), "keys": pa.table({"k": [7, 90]})}
    session.register("t", path)
    session.register("keys", tables["keys"])
    profile = check(session, tables, "SELECT row, word FROM t JOIN keys ON x = k")
    assert max(scan["rows_read"] for scan in profile["scans"]) < ROWS / 10


@pytest.mark.parametrize("seed", range(3))
def test_damage_to_the_index_or_the_pages_shifts_no_row(tmp_path, seed):
    whole = written(path := tmp_path / "t.parquet", SORTED["signed"], compression="none", write_page_checksum=True)
    data, footer, rng = path.read_bytes(), pq.read_metadata(path), np.random.default_rng(seed)
    last = footer.row_group(0).column(3)
    index = range(last.data_page_offset + last.total_compressed_size, len(data) - footer.serialized_size - 8)
    headers = [at for at in range(index.start) if data[at : at + 3] == b"\x15\x00\x15"]
    whole_reads = 0
    for attempt in range(150):
        damaged = bytearray(data)
        at = rng.choice(index) if attempt % 3 else rng.choice(headers) + rng.integers(20)
        damaged[at] = rng.choice([0, 255, damaged[at] ^ 1 << rng.integers(8)])
        (path := tmp_path / f"{attempt}.parquet").write_bytes(damaged)
        try:
            got = between(open_table(path), 1000, 1500).drop_columns("list")
        except js.Error as problem:
            assert path.name in str(problem)
        else:
            assert got == whole.drop_columns("list").take(got["row"])
            whole_reads += set(range(9000, 10_503)) <= set(got["row"].to_pylist())
    assert whole_reads > 120
