"""Keeps whole values for each group, for the aggregates that pick or list them.

A *record* is a struct of sort keys, with the value as its last field. Each field's name says in which direction it
sorts, so a measure's type is all that its accumulator needs to know.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import flags, from_values, row_numbers
from joinshuffle.columns.views import values
from joinshuffle.expressions import call
from joinshuffle.expressions.aggregates.accumulator import Accumulator
from joinshuffle.expressions.aggregates.definitions import OrderKey, computed
from joinshuffle.kernels.compiler import Array, empty
from joinshuffle.keys.ordering import leading_words, run_starts, sort_order
from joinshuffle.plan.expressions import Column, Expr, SortKey
from joinshuffle.plan.types import INTEGER, INTERVAL, TEXT, is_comparable, stored

_DESCENDING, _NULLS_FIRST = " desc", " nulls first"
_GROUP = Column("group", INTEGER)


def is_present(*arguments: Expr) -> Expr:
    return call("and", *(call("not", call("is_null", value)) for value in arguments))


def has_order(value: Expr) -> bool:
    """Tells whether `Measures.ranked` takes the value, if any order will do."""
    return is_comparable(stored(value.type)) or value.type == INTERVAL


def record(keys: Sequence[OrderKey], where: Expr) -> Expr:
    """Returns a record of the keys, which is NULL unless `where` holds."""
    kind = pa.struct(
        (f"{position}{_DESCENDING * key.descending}{_NULLS_FIRST * key.nulls_first}", key.value.type)
        for position, key in enumerate(keys)
    )
    return computed("record", partial(_packed, stored(kind)), [where, *(key.value for key in keys)], kind)


def _packed(kind: pa.DataType, where: pa.Array, *fields: pa.Array) -> pa.Array:
    mask = None if where.true_count == len(where) else pa.array(~flags(where))
    return pa.StructArray.from_arrays(fields, fields=list(kind), mask=mask)


def value_of(records: pa.Array) -> pa.Array:
    return pc.struct_field(records, [records.type.num_fields - 1])


def _key(field: pa.Field, kind: pa.DataType) -> SortKey:
    return SortKey(Column(field.name, kind), _DESCENDING in field.name, _NULLS_FIRST in field.name)


def first_words(records: pa.Array) -> Array | None:
    """Returns words such that a record with a smaller word sorts earlier, or None if the first field has none."""
    field = records.type.field(0)
    if not is_comparable(field.type) or pa.types.is_nested(field.type):
        return None
    key = _key(field, field.type)
    return leading_words(Batch({key.column.id: records.field(0)}, len(records)), key)


def in_order(ids: Array, records: pa.Array, distinct: bool = False) -> Array:
    """Returns the records' numbers, sorted by group and then by their fields. With `distinct`, it omits repeats."""
    arrays, keys = {_GROUP.id: from_values(np.ascontiguousarray(ids, np.int32), INTEGER)}, [SortKey(_GROUP)]
    for field, array in zip(records.type, records.flatten(), strict=True):
        if not is_comparable(field.type):
            array = _tie_breakers(Batch(arrays, len(ids)), keys, array)
        keys.append(_key(field, array.type))
        arrays[keys[-1].column.id] = array
    batch = Batch(arrays, len(ids))
    order = sort_order(batch, keys)
    rows = values(order, np.int64)
    return rows[run_starts(batch.take(order), [key.column for key in keys])] if distinct else rows


def _tie_breakers(batch: Batch, keys: Sequence[SortKey], array: pa.Array) -> pa.Array:
    """Returns text that orders values which have no order of their own, in the rows that tie on the keys."""
    order = sort_order(batch, keys)
    starts = run_starts(batch.take(order), [key.column for key in keys])
    is_tied = np.empty(batch.rows, np.bool_)
    is_tied[values(order, np.int64)] = ~(starts & np.append(starts[1:], True))
    texts = np.full(batch.rows, None, object)
    texts[is_tied] = [str(value) if value.is_valid else None for value in array.filter(pa.array(is_tied))]
    return pa.array(texts, TEXT)


def unlisted(lists: pa.Array) -> tuple[Array, pa.Array]:
    """Returns the row of each item in the lists, and the items."""
    lengths = values(pc.list_value_length(lists).fill_null(0), np.int64)
    return np.repeat(np.arange(len(lists), dtype=np.int32), lengths), lists.flatten()


def listed(ids: Array, items: pa.Array, groups: int) -> pa.Array:
    """Returns a list for each group, or NULL if it has no item. The items are in the order of their groups."""
    lengths = np.bincount(ids, minlength=groups)
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), items, mask=pa.array(lengths == 0))


class Records(Accumulator):
    """Gives a list of each group's records, in no order. It takes records, or lists of them to merge.

    A subclass keeps fewer. Records then pile up, and are pruned whenever their number has doubled.
    """

    def __init__(self, kind: pa.DataType) -> None:
        super().__init__()
        self._ids = [empty(0, np.int32)]
        self._records = [pa.nulls(0, kind.value_type if pa.types.is_large_list(kind) else kind)]
        self._bytes = self._kept = self._piled = 0

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._bytes

    def add(self, ids: Array, groups: int, array: pa.Array) -> None:
        self._groups = groups
        if pa.types.is_large_list(array.type):
            rows, array = unlisted(array)
            ids = ids[rows]
        elif array.null_count:
            ids, array = ids[flags(array.is_valid())], array.drop_null()
        if len(ids):
            self._add(ids, array)

    def _add(self, ids: Array, array: pa.Array) -> None:
        if (promising := self._promising(ids, array)) is not None:
            ids, array = ids[promising], array.filter(pa.array(promising))
        self._ids.append(ids)
        self._records.append(array)
        self._bytes += ids.nbytes + array.nbytes
        self._piled += len(ids)
        if self._piled > self._kept:
            self._pruned()

    def _pruned(self) -> tuple[Array, pa.Array]:
        ids, records = np.concatenate(self._ids), pa.concat_arrays(self._records)
        if self._piled and (rows := self._survivors(ids, records)) is not None:
            ids, records = ids[rows], records.take(pa.array(rows))
        self._ids, self._records = [ids], [records]
        self._bytes, self._kept, self._piled = ids.nbytes + records.nbytes, len(ids), 0
        return ids, records

    def _promising(self, ids: Array, records: pa.Array) -> Array | None:
        """Returns a mask that drops new records which cannot survive, or None to keep all."""
        return None

    def _survivors(self, ids: Array, records: pa.Array) -> Array | None:
        """Returns the numbers of the records to keep, or None to keep all."""
        return None

    def _result(self) -> pa.Array:
        ids, records = self._pruned()
        order = np.argsort(ids, kind="stable").astype(np.int32)
        return listed(ids, records.take(row_numbers(order)), self._groups)
