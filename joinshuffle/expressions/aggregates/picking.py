"""Implements ARG_MIN, ARG_MAX, FIRST, LAST and MODE. The `first_record` measure gives each group's least record."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import row_numbers_or_null
from joinshuffle.expressions.aggregates.definitions import (
    AggregateCall,
    AggregateFunction,
    MeasureFunction,
    OrderKey,
    computed,
)
from joinshuffle.expressions.aggregates.records import (
    Records,
    first_words,
    has_order,
    in_order,
    is_present,
    record,
    value_of,
)
from joinshuffle.kernels import accumulate
from joinshuffle.kernels.compiler import Array, empty, frozen, full, grown
from joinshuffle.plan.expressions import Expr


class FirstRecord(Records):
    def __init__(self, kind: pa.DataType) -> None:
        super().__init__(kind)
        self._best = empty(0, np.int64)  # This has the complement of each group's least word.

    def _promising(self, ids: Array, records: pa.Array) -> Array | None:
        if (words := first_words(records)) is None:
            return None
        self._best = grown(self._best, self._groups, np.iinfo(np.int64).min)
        accumulate.keep_largest(frozen(ids), words := frozen(~words), self._best)
        return np.asarray(words == self._best[ids])

    def _survivors(self, ids: Array, records: pa.Array) -> Array:
        rows = in_order(ids, records)
        return np.asarray(rows[np.diff(ids[rows], prepend=-1) != 0])

    def _result(self) -> pa.Array:
        ids, records = self._pruned()
        rows = full(self._groups, -1, np.int32)
        rows[ids] = np.arange(len(ids))
        return records.take(row_numbers_or_null(rows))


def _first(use: AggregateCall, keys: Sequence[OrderKey], where: Expr, descending: bool = False) -> Expr:
    """Picks the first argument from the first row in the order of the keys, and among ties by its own value."""
    value = use.arguments[0]
    ranked, restore = use.block.ranked(value, "", any_order=True) if has_order(value) else (value, None)
    records = record([*keys, OrderKey(ranked, descending)], where)
    picked = computed("value", value_of, [use.block.measure("first_record", [records], records.type)], ranked.type)
    return restore(picked) if restore else picked


def first_present(use: AggregateCall) -> Expr:
    return _first(use, use.order, is_present(*use.arguments))


def _last(use: AggregateCall) -> Expr:
    backwards = [OrderKey(key.value, not key.descending, not key.nulls_first) for key in use.order]
    return _first(use, backwards, use.where, descending=True)


def _at_extreme(use: AggregateCall, descending: bool, keeps_nulls: bool = False) -> Expr:
    key, _ = use.block.ranked(use.arguments[1], f"{use.name.upper()} by")
    return _first(use, [OrderKey(key, descending), *use.order], is_present(*use.arguments[keeps_nulls:]))


def _mode(use: AggregateCall) -> Expr:
    ranked, _ = use.block.ranked(use.arguments[0], "MODE of")
    commonest = [] if use.distinct else [OrderKey(use.block.frequency(ranked), descending=True)]
    return _first(use, [*commonest, *use.order], is_present(*use.arguments))


def _by_key(descending: bool, keeps_nulls: bool = False) -> AggregateFunction:
    bind = partial(_at_extreme, descending=descending, keeps_nulls=keeps_nulls)
    return AggregateFunction(bind, arity=2, unsupported_arity=3)


AGGREGATES = {
    **dict.fromkeys(("arg_min", "argmin", "min_by"), _by_key(descending=False)),
    **dict.fromkeys(("arg_max", "argmax", "max_by"), _by_key(descending=True)),
    "arg_min_null": _by_key(descending=False, keeps_nulls=True),
    "arg_max_null": _by_key(descending=True, keeps_nulls=True),
    **dict.fromkeys(
        ("first", "arbitrary"), AggregateFunction(lambda use: _first(use, use.order, use.where), is_holistic=True)
    ),
    "last": AggregateFunction(_last, is_holistic=True),
    "mode": AggregateFunction(_mode, is_holistic=True),
}
MEASURES = {"first_record": MeasureFunction(FirstRecord, merged_by="first_record", is_count=False)}
