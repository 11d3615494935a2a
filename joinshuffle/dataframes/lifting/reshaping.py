"""Lift the steps that choose, add or rename columns, and those that choose or stack rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.columns.boundary import to_plain
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.lifting.elementwise import aligned, spread
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.procedures import checked_presence
from joinshuffle.dataframes.lifting.rows import Lifted, Rows, shareable
from joinshuffle.dataframes.lifting.values import TRUTHS, Gap, Refused, Value
from joinshuffle.expressions import call, literal
from joinshuffle.expressions.values.literals import TypedLiteral, null
from joinshuffle.plan.expressions import Column, Expr, SortKey, conjuncts
from joinshuffle.plan.nodes import Filter, Union
from joinshuffle.plan.types import BLOB, NULL, logical_type


def positions_of(labels: pd.Index, wanted: Any) -> list[int]:
    """Return the positions of the columns that `frame[wanted]` has."""
    if labels.nlevels == 1 and labels.is_unique:
        known = {label: at for at, label in enumerate(labels)}
        listed = wanted if isinstance(wanted, list | pd.Index) else [wanted]
        if all(isinstance(label, str) and label in known for label in listed):
            return [known[label] for label in listed]
    try:
        return [int(at) for at in np.ravel(pd.DataFrame([range(len(labels))], columns=labels)[wanted])]
    except (KeyError, ValueError, TypeError):
        raise Refused(f"{wanted!r} is not the label of a column") from None


def column_of(step: Step, lifted: Lifted, label: Any) -> Value:
    """Return the one column with this label, or else the index level with that name."""
    meta = step.meta
    if step.ndim == 2 and label in meta.columns and len(found := positions_of(meta.columns, label)) == 1:
        return lifted.columns[found[0]]
    if label is not None and label in meta.index.names and lifted.index:
        return lifted.index[list(meta.index.names).index(label)]
    raise Refused(f"{label!r} is not the label of one column")


def projection(lifter: Lifter, step: Step) -> Lifted:
    frame = lifter.of(given := step["frame"])
    if given.ndim != 2:
        raise Refused("it looks up rows of a Series")
    return replace(frame, columns=tuple(frame.columns[at] for at in positions_of(given.meta.columns, step["columns"])))


def drop(lifter: Lifter, step: Step) -> Lifted:
    frame, labels = lifter.of(step["frame"]), step["frame"].meta.columns
    kept = labels.isin(step.meta.columns)
    return replace(frame, columns=tuple(value for value, is_kept in zip(frame.columns, kept, strict=True) if is_kept))


def relabelled(lifter: Lifter, step: Step) -> Lifted:
    """Lift a step that changes only labels, which are always taken from a step's meta."""
    if step.kind == "RenameSeries" and not isinstance(step["index"], str | int | tuple | None):
        raise Refused("it changes the values of the index")
    return lifter.of(step["frame"])


def index(lifter: Lifter, step: Step) -> Lifted:
    return replace(lifter.of(step["frame"]), columns=())


def reset_index(lifter: Lifter, step: Step) -> Lifted:
    frame = lifter.of(step["frame"])
    levels = () if step["drop"] else frame.index or (lifter.unknown(step, "it makes a column of row numbers"),)
    # Without a merge, the rows are in Dask's partitions, whose numbering only Dask knows.
    numbers = () if frame.rows.has_merge else (lifter.unknown(step, "its row numbers are used"),)
    return Lifted(frame.rows, lifter.once(("numbers", frame.rows), lambda: numbers), levels + frame.columns)


def assign(lifter: Lifter, step: Step) -> Lifted:
    frame, labels = lifter.of(step["frame"]), step["frame"].meta.columns
    if labels.nlevels > 1 or not labels.is_unique:
        raise Refused("its frame has repeated or nested labels")
    columns, pairs = dict(zip(labels, frame.columns, strict=True)), step.further_arguments
    for label, given in zip(pairs[::2], pairs[1::2], strict=True):
        columns[label] = _assigned(lifter, frame, given) if isinstance(given, Step) else _constant(given)
    return replace(frame, columns=tuple(columns.values()))


def _assigned(lifter: Lifter, frame: Lifted, given: Step) -> Value:
    lifted = lifter.of(given)
    if given.ndim == 2 or isinstance(given.meta, pd.Index):
        raise Refused("it assigns a DataFrame or an index")
    if given.ndim == 1:
        aligned([frame, lifted])
        return lifted.columns[0]
    scalar = spread(lifter, given)
    if scalar.carrier.numpy_kind not in ("i", "u", "f") and (scalar.may_lack or not scalar.carrier.is_like(TRUTHS)):
        raise Refused("pandas infers the dtype from the scalar's value")
    return scalar


def _constant(constant: Any) -> Value:
    refusal = Refused(f"it assigns a {type(constant).__name__}")
    if not pd.api.types.is_scalar(constant):
        raise refusal
    series = pd.DataFrame(index=range(1)).assign(value=constant)["value"]
    carrier = Carrier.for_values(series)
    typed, kind = carrier.typed(series), logical_type(carrier.type)
    if carrier.type == NULL or not carrier.holds(series, typed):
        raise refusal
    scalar = to_plain(typed.combine_chunks() if isinstance(typed, pa.ChunkedArray) else typed, kind)[0]
    return Value(TypedLiteral.of(scalar, kind), carrier, may_lack=not scalar.is_valid)


def filter_rows(lifter: Lifter, step: Step) -> Lifted:
    return masked(lifter, step, step["predicate"])


def masked(lifter: Lifter, step: Step, given: Step) -> Lifted:
    frame, mask = lifter.of(step["frame"]), lifter.of(given)
    if given.ndim != 1 or not mask.columns:
        raise Refused("its condition is not a Series")
    condition = mask.columns[0].condition
    kept = filtered(lifter, step, aligned([frame, mask]), condition)

    def narrowed(gap: Gap) -> Gap:
        if not (rows := gap.missing_rows) or not condition.columns <= gap.early_columns:
            return gap
        return replace(gap, name=(gap.name, given.name), missing_rows=lambda: Filter(rows(), conjuncts(condition)))

    columns = (replace(v, gaps=frozenset(map(narrowed, v.gaps))) if v.gaps else v for v in kept.columns)
    return replace(kept, columns=tuple(columns))


def drop_missing(lifter: Lifter, step: Step) -> Lifted:
    frame, tested = lifter.of(given := step["frame"]), []
    if step.kind == "DropnaFrame" and step["thresh"] is not None:
        raise Refused("it was given thresh")
    subset = step["subset"] if step.kind == "DropnaFrame" else None
    for value in frame.columns if subset is None else [column_of(given, frame, label) for label in subset]:
        if value.pickled:
            raise Refused(f"it tests {value.description}")
        tested.append(call("not", call("is_null", checked_presence(step, value))))
    if not tested:
        raise Refused("it tests no column")
    needs_one = "how" in step and step["how"] == "all"
    return filtered(lifter, step, frame, call("or" if needs_one else "and", *tested))


def filtered(lifter: Lifter, step: Step, frame: Lifted, condition: Expr) -> Lifted:
    def make() -> Rows:
        node, (attached,) = lifter.attached(frame.rows.node, [condition])
        reduced = lifter.reduced_rows([condition])
        has_merge = frame.rows.has_merge or any(rows.has_merge for rows in reduced)
        rows = frame.rows.derived(Filter(node, conjuncts(attached)), is_subset=True, has_merge=has_merge)
        return replace(rows, inputs=(frame.rows, *reduced))

    return moved(lifter, step, frame, lifter.once(("filter", frame.rows, condition), make))


def moved(lifter: Lifter, step: Step, frame: Lifted, rows: Rows) -> Lifted:
    """Return the frame with some of its rows, or with them in another order. Each keeps its index."""
    if frame.index or not frame.rows.numbers_matter:
        return replace(frame, rows=rows)
    numbers = lifter.once(
        ("numbers", rows, step.kind), lambda: (lifter.unknown(step, "it keeps the numbers of sorted rows"),)
    )
    return Lifted(rows, numbers, frame.columns)


def concat(lifter: Lifter, step: Step) -> Lifted:
    given = step.further_arguments
    if step["axis"] != 0 or step["interleave_partitions"] or (step["_kwargs"] or {}).keys() - {"ignore_index"}:
        raise Refused("it does more than stack rows")
    frames: list[Lifted] = []
    for each in given:
        if each.ndim != step.ndim or (step.ndim == 2 and set(each.meta.columns) != set(step.meta.columns)):
            raise Refused("its inputs have different columns")
        frame = lifter.of(each).apart_from([earlier.rows.node for earlier in frames])
        if step.ndim == 2 and not each.meta.columns.equals(step.meta.columns):
            frame = replace(frame, columns=tuple(column_of(each, frame, label) for label in step.meta.columns))
        frames.append(frame.with_values([lifter.settled(value) for value in frame.values]))
    # Dask heeds `ignore_index` only for some inputs.
    may_renumber = (step["_kwargs"] or {}).get("ignore_index") and frames[0].index
    if may_renumber or not all(_are_alike(frame.index, frames[0].index) for frame in frames):
        unknown = lifter.unknown(step, "its index, which only Dask can make, is used")
        frames = [replace(frame, index=(unknown,)) for frame in frames]
    if not all(_are_alike(frame.columns, frames[0].columns) for frame in frames):
        raise Refused("its inputs have different dtypes")
    return _stacked(lifter, frames)


def _are_alike(first: Sequence[Value], second: Sequence[Value]) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(ours.carrier.is_like(theirs.carrier) for ours, theirs in pairs)


def _stacked(lifter: Lifter, frames: Sequence[Lifted]) -> Lifted:
    """Return the frames' rows one after the other. Each frame's order has columns of its own, NULL in the others."""
    stacks = list(zip(*(frame.values for frame in frames), strict=True))
    has_pickles = [any(value.pickled for value in stack) for stack in stacks]
    orders = [(number, key) for number, frame in enumerate(frames) for key in frame.rows.order]
    nodes, sources = [], []
    for number, frame in enumerate(frames):
        expressions: list[Expr] = [literal(number)]
        expressions += [key.column if owner == number else null(key.column.type) for owner, key in orders]
        for value, needs_pickles in zip(frame.values, has_pickles, strict=True):
            expressions += [value.typed, value.pickled or null(BLOB)] if needs_pickles else [value.typed]
        node, columns = lifter.defined(frame.rows.node, expressions)
        nodes.append(node)
        sources.append(tuple(columns))
    outputs = [Column(column.name, column.type) for column in sources[0]]
    made = iter(outputs)
    order = (SortKey(next(made)), *(replace(key, column=next(made)) for _, key in orders))
    values = [
        Value(
            next(made),
            stack[0].carrier,
            next(made) if needs_pickles else None,
            any(value.may_lack for value in stack),
            any(value.has_nan for value in stack),
            found_families=frozenset().union(*(value.families for value in stack)),
        )
        for stack, needs_pickles in zip(stacks, has_pickles, strict=True)
    ]
    inputs = tuple(frame.rows for frame in frames)
    node = shareable(Union(tuple(nodes), tuple(outputs), tuple(sources)))
    rows = Rows(node, order, inputs=inputs, has_merge=any(each.has_merge for each in inputs))
    return replace(frames[0], rows=rows).with_values(values)
