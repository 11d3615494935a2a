"""Arrange a query's rows for writing."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from joinshuffle.expressions import procedure_call
from joinshuffle.plan.expressions import Column, Procedure, SortKey
from joinshuffle.plan.nodes import Project, Query, Sort
from joinshuffle.plan.types import NULL, TEXT, is_bytes, is_scalar_key
from joinshuffle.sources.files.partition_values import partition_texts
from joinshuffle.sources.writers.file_layout import Layout, written_positions
from joinshuffle.sql.bind.row_order import to_sort_again

_SPLITTING_KEYS = 3


def with_distinct_names(query: Query) -> Query:
    positions = written_positions([name for name, _ in query.outputs])
    return replace(query, outputs=tuple(query.outputs[position] for position in positions))


def laid_out(query: Query, partition_names: tuple[str, ...], compression: str) -> tuple[Query, Layout]:
    """Returns the query sorted by its partition columns, and then as it was, with the layout of its files.

    A large sort gives each task a range of about equal size. A small partition so falls to one task, or to two at the
    end of a range. A few more keys let the ranges cut through a large one, which many tasks then write.
    """
    if not partition_names:
        return query, Layout(query.outputs, compression=compression)
    plan, order = to_sort_again(query.plan)
    columns, keys = dict(query.outputs), []
    for name in partition_names:
        key = columns[name]
        if pa.types.is_floating(key.type):  # -0.0 and 0.0 tie in a sort, but each has its own folder.
            spelling = Procedure(pa.scalar("folder", TEXT), code=functools.partial(_spelled, name), label="folder")
            key = Column(name, TEXT)
            plan = Project.adding(plan, (key, procedure_call(spelling, [columns[name]], TEXT)))
        keys.append(key)
    layout = Layout(query.outputs, partition_names, tuple(keys), compression)
    others = [column for _, column in layout.stored if is_scalar_key(column.type) and column.type != NULL]
    splitting = sorted(others, key=lambda column: is_bytes(column.type))[:_SPLITTING_KEYS]
    distinct: dict[Column, SortKey] = {}
    for sort_key in (*map(SortKey, keys), *order, *map(SortKey, splitting)):
        distinct.setdefault(sort_key.column, sort_key)
    outputs = (*query.outputs, *(("partition", key) for key in keys))
    return replace(query, plan=Sort(plan, tuple(distinct.values())), outputs=outputs), layout


def _spelled(name: str, arrays: Sequence[pa.Array]) -> pa.Array:
    return pa.array(partition_texts(name, arrays[0]), TEXT)
