"""Lift the steps that sort rows, take the first of them, or change their partitions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.procedures import checked_key
from joinshuffle.dataframes.lifting.reshaping import column_of, filtered, moved
from joinshuffle.dataframes.lifting.rows import ONE_ROW, Lifted, Rows
from joinshuffle.dataframes.lifting.values import Refused
from joinshuffle.expressions import call, literal
from joinshuffle.plan.expressions import SortKey
from joinshuffle.plan.nodes import Limit, Sort


def sort_values(lifter: Lifter, step: Step) -> Lifted:
    given = step["frame"]
    if step["sort_function"] or step["sort_function_kwargs"] or step["npartitions"]:
        raise Refused("it was given a function or a number of partitions")
    frame = lifter.of(given)
    rows = _sorted(lifter, step, step["by"], step["ascending"], step["na_position"] == "first")
    counted = frame.rows.counted_like or given
    rows = lifter.once(("counted", rows), lambda: replace(rows, counted_like=counted))
    return Lifted(rows, (), frame.columns) if step["ignore_index"] else moved(lifter, step, frame, rows)


def _sorted(lifter: Lifter, step: Step, by: Any, ascending: Any, nulls_first: bool = False) -> Rows:
    frame = lifter.of(given := step["frame"])
    labels = by if isinstance(by, list) else [by]
    values = frame.columns if by is None else [column_of(given, frame, label) for label in labels]
    directions = tuple(ascending) if isinstance(ascending, Sequence) else (ascending,) * len(values)
    keys = tuple(checked_key(step, value, "sort") for value in values)

    def make() -> Rows:
        node, columns = lifter.defined(frame.rows.node, keys, [str(label) for label in labels])
        first = [SortKey(column, not up, nulls_first) for column, up in zip(columns, directions, strict=True)]
        order = (*first, *frame.rows.order)
        changes = {"place": None, "numbers_matter": True, "sorts_index": False, "shown_gaps": frame.rows.shown_gaps}
        return frame.rows.derived(node, order=order, **changes)

    rows: Rows = lifter.once(("sort", frame.rows, keys, directions, nulls_first), make)
    return rows


def top_rows(lifter: Lifter, step: Step) -> Lifted:
    """Lift `nlargest`, `nsmallest`, and `head` of sorted rows. Of rows that tie, the earlier come first."""
    frame = lifter.of(step["frame"])
    ascending = step["ascending"] if step.kind == "NFirst" else step.kind == "NSmallest"
    rows = _sorted(lifter, step, step["_columns"], ascending)
    return moved(lifter, step, frame, _first(lifter, rows, step["n"]))


def head(lifter: Lifter, step: Step) -> Lifted:
    """Lift `head`. Dask looks only at the first partitions, which matters only if they are Dask's own."""
    frame = lifter.of(step["frame"])
    rows, partitions = frame.rows, step["npartitions"]
    if rows is ONE_ROW or rows.sorts_index or not (rows.has_merge or rows.counted_like):
        raise Refused("Dask reads just the first partitions for it")
    if rows.place and partitions >= 0:
        frame = filtered(lifter, step, frame, call("<", rows.place.column, literal(partitions)))
    return replace(frame, rows=_first(lifter, frame.rows, step["n"]))


def _first(lifter: Lifter, rows: Rows, count: int) -> Rows:
    if count < 0:
        raise Refused("it counts from the end")

    def make() -> Rows:
        return rows.derived(Limit(Sort(rows.node, rows.order), int(count)), place=None, counted_like=None)

    first: Rows = lifter.once(("first", rows, count), make)
    return first


def repartition(lifter: Lifter, step: Step) -> Lifted:
    frame, count = lifter.of(step["frame"]), step["new_partitions"]
    rows = frame.rows
    if not isinstance(count, int) or step["new_divisions"] is not None or step["partition_size"] is not None:
        raise Refused("it is not given a number of partitions")
    if rows is ONE_ROW:
        return frame
    if count > 1 and divisions_of(lifter, step["frame"])[0] is not None:
        raise Refused("Dask chooses its divisions")
    if rows.has_merge and rows.place and rows.place.partitions > 1 and not frame.index:
        raise Refused("it joins partitions whose rows are each numbered from 0")
    changes = {"place": None, "counted_like": None, "shown_gaps": rows.shown_gaps}
    return replace(frame, rows=lifter.once(("repartition", rows, count), lambda: rows.derived(rows.node, **changes)))


def divisions_of(lifter: Lifter, step: Step, lifted: Lifted | None = None) -> tuple[Any, ...]:
    """Return the divisions of a lifted step. Asked for those of a sort or a repartitioning, Dask would set to work."""
    rows = (lifted or lifter.of(step)).rows
    if rows is ONE_ROW:
        return None, None
    if rows.counted_like:
        return (None,) * len(divisions_of(lifter, rows.counted_like))
    if step.kind != "Repartition":
        return step.divisions
    given = divisions_of(lifter, step["frame"])
    return (given[0], given[-1]) if step["new_partitions"] == 1 else (None,) * (step["new_partitions"] + 1)
