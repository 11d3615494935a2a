"""Lift the steps that reduce rows: by groups, or to the distinct ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.lifting.elementwise import aligned
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.procedures import checked_key, usual_example
from joinshuffle.dataframes.lifting.reductions import ANY_VALUE, FUNCTIONS, reduced
from joinshuffle.dataframes.lifting.reshaping import column_of, moved
from joinshuffle.dataframes.lifting.rows import Lifted, Rows
from joinshuffle.dataframes.lifting.values import Refused, Value
from joinshuffle.expressions import call
from joinshuffle.plan.expressions import Column, Expr, SortKey
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Filter, GroupLimit
from joinshuffle.plan.types import DOUBLE
from joinshuffle.sql.bind.groups.measures import Computation, aggregated

_Wanted = Sequence[tuple[str, Value]]  # Each column of a result is a function of a value.


def group_by(lifter: Lifter, step: Step) -> Lifted:
    frame = lifter.of(given := step["frame"])
    keys, names = [], [str(name) for name in step.meta.index.names]
    for by in step.further_arguments:
        if isinstance(by, Step) and by.ndim == 1 and not isinstance(by.meta, pd.Index):
            aligned([frame, key := lifter.of(by)])
            keys.append(key.columns[0])
        elif isinstance(by, Step) or callable(by) or not pd.api.types.is_hashable(by):
            raise Refused("it groups by something other than columns")
        else:
            keys.append(column_of(given, frame, by))
    if any(key.carrier.is_categorical for key in keys) and not step["observed"]:
        raise Refused("it makes a group of each category, even of those that no row has")
    wanted = _wanted(step, frame)
    return _grouped(lifter, step, frame.rows, keys, names, wanted, step["dropna"] is not False, bool(step["sort"]))


def _wanted(step: Step, frame: Lifted) -> _Wanted:
    given = step["frame"]

    def source(label: Any) -> Value:
        return frame.columns[0] if given.ndim == 1 else column_of(given, frame, label)

    labels = list(step.meta.columns) if step.ndim == 2 else [step["_slice"]]
    if step.kind == "groupby.GroupbyAggregation":
        listed = step.aggregations()
        if any(function not in FUNCTIONS for _, function, _ in listed):
            raise Refused(f"its functions are not all among {', '.join(FUNCTIONS)}")
        if len(listed) != len(labels) or (step.ndim == 2 and given.ndim == 2 and not _agree(listed, labels)):
            raise Refused("its columns are not in the order of its functions")
        return [(str(function), source(label)) for _, function, label in listed]
    function = step.kind.removeprefix("groupby.").lower()
    if (step["chunk_kwargs"] or {}).keys() - {"numeric_only"}:
        raise Refused("it was given options")
    if function == "size":
        has_column = given.ndim == 1 or (pd.api.types.is_scalar(step["_slice"]) and step["_slice"] is not None)
        return [(function, source(step["_slice"]) if has_column else ANY_VALUE)]
    return [(function, source(label)) for label in labels]


def _agree(listed: Sequence[tuple[Any, Any, Any]], labels: Sequence[Any]) -> bool:
    return all(label in (result, function) for (result, function, _), label in zip(listed, labels, strict=True))


def _grouped(
    lifter: Lifter,
    step: Step,
    rows: Rows,
    keys: Sequence[Value],
    names: Sequence[str],
    wanted: _Wanted,
    drops_missing: bool,
    is_sorted: bool,
) -> Lifted:
    """Return the groups in the order of their keys. Dask promises that order only with `sort=True`."""
    keys = [lifter.settled(key) if key.dtype.kind == "b" else key for key in keys]
    if any((key.carrier.is_object and pd.Index(["text"]).dtype != object) or key.dtype == "float16" for key in keys):
        raise Refused("pandas infers another dtype for the index from its keys")
    measures: dict[tuple[str, Expr | None, bool], Column] = {}

    def measure(function: str, argument: Expr | None, kind: pa.DataType, distinct: bool) -> Expr:
        return measures.setdefault((function, argument, distinct), Column(function, kind))

    results = [reduced(lifter, step, function, value, measure, is_grouped=True) for function, value in wanted]
    given = [checked_key(step, key, "group by") for key in keys]
    given += [argument for _, argument, _ in measures if argument]
    node, columns = lifter.defined(rows.node, given, [*names, *["value"] * (len(given) - len(names))])
    defined, key_columns = dict(zip(given, columns, strict=True)), columns[: len(keys)]
    absent = [column for column, key in zip(key_columns, keys, strict=True) if key.may_lack and drops_missing]
    if absent:
        node = Filter(node, tuple(call("not", call("is_null", column)) for column in absent))
    computations = {
        column: Computation(function, (defined[argument],) if argument else (), distinct)
        for (function, argument, distinct), column in measures.items()
    }
    unique = tuple(dict.fromkeys(key_columns))
    groups = _reordered(rows, aggregated(node, unique, computations), unique)
    is_rounded = any(function == "sum" and column.type == DOUBLE for (function, _, _), column in measures.items())
    groups = replace(
        groups, inputs=(rows, *lifter.reduced_rows(given)), is_rounded=is_rounded, numbers_matter=is_sorted
    )
    index = [
        _as_column(key, column, key.may_lack and not drops_missing)
        for key, column in zip(keys, key_columns, strict=True)
    ]
    return Lifted(groups, tuple(index), tuple(results))


def _reordered(rows: Rows, node: Node, keys: Sequence[Column]) -> Rows:
    changes = {"place": None, "counted_like": None, "numbers_matter": False, "sorts_index": False}
    return rows.derived(node, order=tuple(map(SortKey, keys)), **changes)


def _as_column(value: Value, column: Column, may_lack: bool) -> Value:
    return replace(value, typed=column, may_lack=may_lack, has_nan=False, test=None, terms=1)


def value_counts(lifter: Lifter, step: Step) -> Lifted:
    frame = lifter.of(step["frame"])
    if step["normalize"] or step["frame"].ndim != 1 or not frame.columns or frame.columns[0].carrier.is_categorical:
        raise Refused("it gives shares, or counts categories")
    if step["sort"] is False:
        raise Refused("its counts are not sorted")
    if usual_example(frame.columns[0].carrier).value_counts().dtype != step.meta.dtype:
        raise Refused("Dask expects another dtype for its counts than pandas gives")
    size = [("size", ANY_VALUE)]
    counts = _grouped(lifter, step, frame.rows, frame.columns, ["value"], size, step["dropna"], is_sorted=True)
    count = replace(counts.columns[0], carrier=Carrier.of(step.meta.dtype))  # Nullable values have nullable counts.
    assert isinstance(count.typed, Column)
    order = (SortKey(count.typed, descending=not step["ascending"]), *counts.rows.order)
    return Lifted(replace(counts.rows, order=order), counts.index, (count,))


def drop_duplicates(lifter: Lifter, step: Step) -> Lifted:
    frame = lifter.of(given := step["frame"])
    subset = step["subset"] if step.kind == "DropDuplicates" and given.ndim == 2 else None
    values = frame.columns if subset is None else [column_of(given, frame, label) for label in subset]
    if not values or frame.rows.sorts_index:
        raise Refused("it compares no column")
    node, columns = lifter.defined(frame.rows.node, [checked_key(step, value, "compare") for value in values])
    keys, rows = tuple(dict.fromkeys(columns)), frame.rows
    ignores_index = step.kind == "Unique" or step["ignore_index"]
    # Dask shuffles several partitions, and then promises only which row of each key it keeps.
    is_shuffled = (
        step["split_out"] is True and not rows.numbers_matter and not rows.counted_like and given.npartitions > 1
    )
    if is_shuffled and set(values) >= set(frame.columns):
        distinct = _reordered(rows, Aggregate(node, keys, ()), keys)
        made = {value: _as_column(value, column, value.may_lack) for value, column in zip(values, columns, strict=True)}
        index = () if ignores_index or not frame.index else (lifter.unknown(step, "its index is used"),)
        return Lifted(distinct, index, tuple(made[value] for value in frame.columns))
    is_last = step.kind == "DropDuplicates" and step["keep"] == "last"
    order = tuple(SortKey(key.column, key.descending != is_last, key.nulls_first != is_last) for key in rows.order)
    first = rows.derived(GroupLimit(node, keys, order, 1), place=None, counted_like=None)
    return Lifted(first, (), frame.columns) if ignores_index else moved(lifter, step, frame, first)
