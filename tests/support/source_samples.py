"""An array of every Arrow type, and ways to read a table back."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

from joinshuffle.columns.boundary import to_table
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.types import engine_type

WORDS = ["b", None, "", "longer than twelve bytes", "żółć", "b"]
BLOBS = [word if word is None else word.encode() for word in WORDS]
NUMBERS = [1, None, 0, 100, 7, 1]
DECIMALS = [Decimal("1.25"), None, Decimal("-0.01"), Decimal(0), Decimal("999.99"), Decimal("1.25")]
LISTS = [["x", None], None, [], ["longer than twelve bytes"], ["y", "z"], []]
PAIRS = [[1, None], None, [3, 4], [5, 6], None, [7, 8]]
RECORDS = [{"n": index, "s": word} if index != 2 else None for index, word in enumerate(WORDS)]
MAPS = [[("a", 1), ("b", None)], None, [], [("c", 3)], [("a", 4)], []]


def coded(entries, index=None, ordered=False):
    return pa.DictionaryArray.from_arrays(pa.array([3, None, 0, 1, 5, 0], index or pa.int8()), entries, ordered=ordered)


def runs(entries, ends=None):
    return pa.RunEndEncodedArray.from_arrays(pa.array([2, 3, 4, 6], ends or pa.int32()), entries.slice(0, 4))


def listed(items):
    return pa.ListArray.from_arrays([0, 2, 2, 2, 3, 6, 6], items, mask=pa.array([0, 1, 0, 0, 0, 0]).cast(pa.bool_()))


def _samples():
    for bits in (8, 16, 32, 64):
        yield pa.array(NUMBERS, f"int{bits}")
        yield pa.array([2**bits - 1, *NUMBERS[1:]], f"uint{bits}")
        yield coded(pa.array(WORDS), pa.type_for_alias(f"uint{bits}"))
    for kind in (pa.float16(), pa.float32(), pa.float64(), pa.bool_()):
        yield pa.array(NUMBERS).cast(kind)
    for unit in ("s", "ms", "us", "ns"):
        time = pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
        for kind in (pa.timestamp(unit), pa.timestamp(unit, "Asia/Tokyo"), pa.duration(unit), time):
            yield pa.array([n and n * (1000 if unit == "ns" else 1) for n in NUMBERS], kind)
    for kind in (pa.date32(), pa.date64()):
        yield pa.array([n if n is None else dt.date(1960 + n, 1, 2) for n in NUMBERS], kind)
    for kind in (pa.decimal32(7, 2), pa.decimal64(15, 2), pa.decimal128(15, 2), pa.decimal256(20, 2)):
        yield pa.array(DECIMALS, kind)
    yield pa.array([Decimal(10**30), *DECIMALS[1:]], pa.decimal128(38, 2))
    yield pa.array([Decimal(10**50), *DECIMALS[1:]], pa.decimal256(60, 2))
    yield pa.array([n and Decimal(n * 100) for n in NUMBERS], pa.decimal128(5, -2))
    yield pa.array([n if n is None else (n, 2, 3) for n in NUMBERS], pa.month_day_nano_interval())
    yield pa.nulls(6)
    for kind in (pa.string(), pa.large_string(), pa.string_view()):
        yield pa.array(WORDS, kind)
    for kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        yield pa.array(BLOBS, kind)
    sixteen = pa.array([blob if blob is None else blob[:16].ljust(16) for blob in BLOBS], pa.binary(16))
    views, records = pa.array(WORDS, pa.string_view()), pa.array(RECORDS)
    uuids = pa.ExtensionArray.from_storage(pa.uuid(), sixteen)
    yield from (sixteen, records, uuids)
    yield pa.ExtensionArray.from_storage(pa.json_(pa.string_view()), views)
    yield pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.int64(), [2]), pa.array(PAIRS, pa.list_(pa.int64(), 2))
    )
    yield coded(pa.array(WORDS), ordered=True)
    yield coded(pa.array(["x" * 1000, *WORDS[1:]]), pa.int16())
    for entries in (views, pa.array(NUMBERS), pa.array(DECIMALS), pa.array(LISTS), sixteen, pa.nulls(6)):
        yield coded(entries, pa.int32())
        yield runs(entries)
    yield runs(pa.array(WORDS), pa.int16())
    for make in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view):
        yield pa.array(LISTS, make(pa.string_view()))
    yield pa.array(PAIRS, pa.list_(pa.int16(), 2))
    for items in (coded(pa.array(WORDS)), runs(views), uuids, records, listed(views), pa.array(DECIMALS)):
        yield listed(items)
    yield pa.array(RECORDS, pa.struct([pa.field("n", pa.int8(), nullable=False), ("s", pa.string_view())]))
    yield pa.StructArray.from_arrays([coded(pa.array(WORDS)), pa.array(PAIRS, pa.list_(pa.int8(), 2))], ["c", "p"])
    yield pa.array([{}, None] * 3, pa.struct([]))
    yield pa.array(MAPS, pa.map_(pa.string(), pa.int64()))
    yield pa.array(MAPS, pa.map_(pa.string_view(), pa.int8(), keys_sorted=True))
    tags = pa.array([0, 1, 1, 0, 1, 0], pa.int8())
    yield pa.UnionArray.from_sparse(tags, [pa.array(NUMBERS), views])
    yield pa.UnionArray.from_dense(tags, pa.array([0, 0, 1, 1, 3, 2], pa.int32()), [pa.array(NUMBERS), views])


every_type = pytest.mark.parametrize("array", list(_samples()), ids=lambda array: str(array.type))


def column_for(name, declared):
    return Column(name, engine_type(declared), declared=declared)


def fields_of(table, names=None):
    return [(column_for(name, table.schema.field(name).type), name) for name in names or table.schema.names]


def batches_of(table, fields, ranges=()):
    return [batch for split in table.splits(table.partitions(2)) for batch in split.read(fields, ranges)]


def collected(table, ranges=(), splits=None):
    fields = fields_of(table)
    outputs = [(name, column) for column, name in fields]
    splits = table.splits(table.partitions(2)) if splits is None else splits
    parts = [to_table(batch, outputs) for split in splits for batch in split.read(fields, ranges)]
    return pa.concat_tables(parts) if parts else pa.Table.from_batches([], table.schema)


def split_rows(table):
    return [sum(batch.rows for batch in split.read([], [])) for split in table.splits(table.partitions(2))]
