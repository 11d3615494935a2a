import itertools
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.source_samples import batches_of, fields_of
from support.versions import is_before

from joinshuffle.plan.types import engine_type
from joinshuffle.sources import Range, open_table

NAN = float("nan")
DECIMALS = [Decimal(text) for text in ("-2.56", "-0.01", "1.27", "1.28")]
ASCENDING = [
    pa.array([-128, -1, 0, 127], pa.int8()),
    pa.array([0, 1, 2**31, 2**32 - 1], pa.uint32()),
    pa.array([0, 2**63 - 1, 2**63, 2**64 - 1], pa.uint64()),
    pa.array([False, True]),
    *[pa.array(DECIMALS, pa.decimal128(precision, 2)) for precision in (5, 15)],
    pa.array([-(10**37), 0, 10**37, 10**37 + 1], pa.decimal128(38, 0)),
    *[pa.array([-1, 0, 10**12, 10**12 + 1], pa.timestamp(unit, "UTC")) for unit in ("s", "ms", "us", "ns")],
    *[pa.array([0, 1, 2], kind) for kind in (pa.time32("s"), pa.time64("ns"), pa.duration("s"), pa.date32())],
    pa.array([-86_400_000, 0, 86_400_000], pa.date64()),
    pa.array(["", "a", "z", "ż", "😀"], pa.large_string() if is_before(pa, 21) else pa.string_view()),
    pa.array([b"\x00", b"\x7f", b"\x80", b"\xff"], pa.binary(1)),
]


def kept(table, low, high):
    """The values of column `row` in the row groups that are read."""
    kind = engine_type(table.schema.field("x").type)
    ends = [pa.scalar(end, kind) if isinstance(end, int | float | str) else end for end in (low, high)]
    batches = batches_of(table, fields_of(table, ["row"]), [Range("x", *ends)])
    return [row for batch in batches for array in batch.arrays.values() for row in array.to_pylist()]


def written(path, values, row_group_size=1, **options):
    pq.write_table(pa.table({"x": values, "row": range(len(values))}), path, row_group_size=row_group_size, **options)
    return open_table(path)


@pytest.mark.parametrize("integers", [False, True])
@pytest.mark.parametrize("values", ASCENDING, ids=lambda values: str(values.type))
def test_exactly_the_groups_in_range_are_read(tmp_path, values, integers):
    padded = pa.concat_arrays([values, pa.nulls(1, values.type)])
    table = written(tmp_path / "t", padded, store_decimal_as_integer=integers)
    ends = values.cast(engine_type(table.schema.field("x").type))
    for low, high in itertools.combinations_with_replacement(range(len(values)), 2):
        assert kept(table, ends[low], ends[high]) == list(range(low, high + 1))
    assert kept(table, ends[1], None) == list(range(1, len(values)))
    assert kept(table, None, ends[1]) == [0, 1]
    assert (table.statistics("x").low, table.statistics("x").high) == (ends[0], ends[-1])


def test_nan_is_above_every_number(tmp_path):
    table = written(tmp_path / "t", [1.0, NAN, 7.0, 8.0, -0.0, -0.0], row_group_size=2)
    assert {0, 1, 2, 3} <= set(kept(table, 5.0, None))
    assert {0, 1, 2, 3} <= set(kept(table, 5.0, NAN))
    assert 1 in kept(table, NAN, NAN)
    assert kept(table, 5.0, 9.0) == [2, 3]
    assert kept(table, 0.0, 0.0) == [4, 5]


def test_without_statistics_everything_is_read(tmp_path):
    table = written(tmp_path / "t", [1, None, 3], write_statistics=False)
    assert kept(table, 9, 9) == [0, 1, 2]
    assert table.statistics("x").distinct is None


def test_long_text(tmp_path):
    long = "ż" * 5000
    assert kept(written(tmp_path / "arrow", [long]), long, long) == [0]
    duckdb.sql(f"SELECT '{long}' AS x, 0 AS row").write_parquet(str(tmp_path / "shortened"))
    table = open_table(tmp_path / "shortened")
    assert kept(table, long, long) == [0]
    assert table.statistics("x").width > 10_000


def test_files_with_other_units_or_without_the_column(tmp_path):
    written(tmp_path / "1", pa.array([1, 2], pa.timestamp("ms")))
    written(tmp_path / "2", pa.array([1, 2, 1500], pa.timestamp("us")))
    pq.write_table(pa.table({"row": [9]}), tmp_path / "3")
    assert kept(open_table(tmp_path), 1001, 2000) == [1, 2]
