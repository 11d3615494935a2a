"""Lift `merge_asof` as an ASOF join in each direction that it looks in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinshuffle.cluster.dask_internals.frame_expressions import spec_of
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.merge_keys import are_compared_alike, check_families
from joinshuffle.dataframes.lifting.merge_sides import Side, padded, result_of
from joinshuffle.dataframes.lifting.merging import equalities, keyed_sides
from joinshuffle.dataframes.lifting.procedures import applied
from joinshuffle.dataframes.lifting.rows import Lifted, shareable
from joinshuffle.dataframes.lifting.values import Gap, Value
from joinshuffle.dataframes.merges.merge_dtypes import key_name
from joinshuffle.dataframes.merges.merge_layout import Slot
from joinshuffle.dataframes.merges.merge_spec import MergeSpec, Nearness
from joinshuffle.errors import Error
from joinshuffle.expressions import call, literal
from joinshuffle.expressions.values.literals import null
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import Call, Column, Expr, SortKey, substitute
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, GroupLimit, Join
from joinshuffle.plan.types import BIGINT, BOOLEAN


def merge_asof(lifter: Lifter, step: Step) -> Lifted:
    spec: MergeSpec = spec_of(step)
    nearness = spec.nearness
    assert nearness
    names = [key_name(spec.metas, slot) for slot in spec.layout.keys[-1]]
    sides = keyed_sides(lifter, spec, len(spec.layout.keys) - 1)
    left, right = (_with_checked_time(lifter, side, name) for side, name in zip(sides, names, strict=True))
    left, right = _with_comparable_times(lifter, left, right, names)

    node, matches = left.node, []
    for direction in ("backward", "forward") if nearness.direction == "nearest" else (nearness.direction,):
        node, renamed = _joined(node, left, right, direction, nearness.allow_exact_matches)
        matches.append(renamed)
    choice: Expr | None = None
    if len(matches) > 1 or nearness.tolerance is not None:
        times = [replace(right.keys[-1].mapped(partial(_renamed, each)), may_lack=True) for each in matches]
        choose = partial(_chosen, nearness)
        picked = applied(f"choice {spec.token}", "nearest", choose, [left.keys[-1], *map(_nullable, times)], BIGINT)
        node, (choice,) = lifter.defined(node, [picked], ["nearest"])

    def of_match(expression: Expr) -> Expr:
        if choice is None:
            return _renamed(matches[0], expression)
        branches = [(call("=", choice, literal(at)), _renamed(each, expression)) for at, each in enumerate(matches)]
        return Call("case", (*(part for branch in branches for part in branch), null(expression.type)), expression.type)

    is_absent = call("is_null", of_match(right.mark))
    gap = Gap((step.name, 1), partial(Filter, node, (is_absent,)))

    def value_of(slots: Sequence[Slot]) -> Value | None:
        if not slots or (value := sides[slots[0].side].values[slots[0].position]) is None:
            return None
        return padded(value.mapped(of_match), spec, gap, is_absent) if slots[0].side else value

    result = result_of(lifter, spec, node, [left, right], value_of, left.rows.order)
    return replace(result, rows=replace(result.rows, shown_gaps=left.rows.shown_gaps | {gap.name}))


def _renamed(new: dict[Column, Column], expression: Expr) -> Expr:
    return substitute(expression, new)


def _nullable(value: Value) -> Value:
    """Return integers in a dtype that keeps them exact beside missing ones."""
    if value.carrier.numpy_kind not in ("i", "u"):
        return value
    return replace(value, carrier=replace(value.carrier, dtype=pd.ArrowDtype(value.carrier.type)))


def _with_checked_time(lifter: Lifter, side: Side, name: str) -> Side:
    """Refuse missing times, as pandas does."""
    time = side.keys[-1]
    if not time.may_lack or time.pickled:
        return side
    checked = applied(f"present {name}", "present", partial(_present, name, time), [time], time.carrier.type)
    node, (made,) = lifter.materialized(
        side.node, [replace(time, typed=checked, may_lack=False, has_nan=False)], ["key"]
    )
    return replace(side, node=node, keys=[*side.keys[:-1], made])


def _present(name: str, time: Value, series: pd.Series) -> pa.Array:
    if series.isna().any():
        raise Error(f"Cannot merge_asof: {name} has missing values. Drop those rows first, as with dropna.")
    return time.carrier.typed(series)


def _with_comparable_times(lifter: Lifter, left: Side, right: Side, names: Sequence[str]) -> list[Side]:
    """Return the sides, with a time that is NULL in the place of one that cannot be compared with the other."""
    times = [left.keys[-1], right.keys[-1]]
    is_ordered = [time.dtype.kind in "iufmM" and time.sorts_as_in_pandas for time in times]
    if all(is_ordered) and are_compared_alike(*times):
        return [left, right]
    check_families(lifter, times, names)
    if all(time.families for time in times):
        both = " and ".join(f"{name} ({time.dtype})" for name, time in zip(names, times, strict=True))
        lifter.problems.append(Error(f"Cannot merge_asof on {both}: they must both be numbers, times or durations."))
    # A side that has no times has no real dtype either. The plan still reads both, so that they get surveyed.
    sides = []
    for side, time in zip((left, right), times, strict=True):
        absent = applied("absent", "absent", _no_values, [time], BIGINT)
        node, (column,) = lifter.defined(side.node, [absent], ["key"])
        made = Value(column, replace(time.carrier, dtype=np.dtype("int64"), type=BIGINT))
        sides.append(replace(side, node=node, keys=[*side.keys[:-1], made]))
    return sides


def _no_values(series: pd.Series) -> pa.Array:
    return pa.nulls(len(series), BIGINT)


def _joined(
    node: Node, left: Side, right: Side, direction: str, allows_equal: bool
) -> tuple[Node, dict[Column, Column]]:
    """Join a copy of the right side, and return the copy's columns by those of the side.

    Of right rows that tie, pandas takes the last when it looks backward, and the first when it looks forward.
    """
    is_backward = direction == "backward"
    keys = tuple(dict.fromkeys(key.typed for key in right.keys if isinstance(key.typed, Column)))
    order = tuple(
        SortKey(k.column, k.descending != is_backward, k.nulls_first != is_backward) for k in right.rows.order
    )
    untied, new = fresh_copy(GroupLimit(shareable(right.node), keys, order, 1))
    theirs = [key.mapped(partial(_renamed, new)) for key in right.keys]
    operator = (">" if is_backward else "<") + "=" * allows_equal
    nearest = call(operator, left.keys[-1].typed, theirs[-1].typed)
    assert nearest.type == BOOLEAN
    return Join(JoinKind.ASOF_LEFT, node, untied, (*equalities(left.keys[:-1], theirs[:-1]), nearest)), new


def _chosen(nearness: Nearness, time: pd.Series, *candidates: pd.Series) -> pa.Array:
    """Return the number of the nearest candidate, or NULL if none is within the tolerance. The first wins a tie."""
    is_backward = [nearness.direction != "forward", False]
    distances: list[Any] = [
        time - other if backward else other - time for other, backward in zip(candidates, is_backward, strict=False)
    ]
    fits = [
        distance.notna() if nearness.tolerance is None else distance <= nearness.tolerance for distance in distances
    ]
    first, *others = [_flags(fit) for fit in fits]
    second = others[0] & ~(first & _flags(distances[0] <= distances[1])) if others else np.zeros(len(time), bool)
    return pa.array(second.astype(np.int64), mask=~(first | second))


def _flags(mask: pd.Series) -> np.ndarray[Any, Any]:
    flags: np.ndarray[Any, Any] = mask.to_numpy(bool, na_value=False)
    return flags
