"""Prepare the two sides of a merge for a join, and make the columns and the order of its result from theirs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinshuffle.cluster.dask_internals.frame_expressions import step_of
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.columns.pandas_io import nullable
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.lifting.lifter import PICKLED_NAN, Lifter
from joinshuffle.dataframes.lifting.procedures import applied
from joinshuffle.dataframes.lifting.rows import Lifted, Place, Rows, shareable
from joinshuffle.dataframes.lifting.scans import computed_by_dask
from joinshuffle.dataframes.lifting.values import Gap, Value
from joinshuffle.dataframes.merges.merge_dtypes import common_dtype
from joinshuffle.dataframes.merges.merge_layout import SIDES
from joinshuffle.dataframes.merges.merge_spec import MergeSpec
from joinshuffle.expressions import call, cast, literal
from joinshuffle.expressions.values.literals import null
from joinshuffle.plan.expressions import TRUE, Column, Expr, SortKey
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Join, Project
from joinshuffle.plan.types import BIGINT, BLOB, BOOLEAN, NULL

_MOST_NODES = 2_000  # A frame that is merged with itself doubles its plan each time.


@dataclass(frozen=True)
class Side:
    rows: Rows
    node: Node  # It has columns for the keys and the mark.
    values: Sequence[Value | None]  # by position; None is an index that only numbers the rows
    keys: Sequence[Value]
    mark: Column  # It is NULL in a row of the result that lacks this side.


def lifted_sides(lifter: Lifter, spec: MergeSpec) -> list[Lifted]:
    sides: list[Lifted] = []
    kept = spec.kept_side if _is_watched(lifter, spec) else None
    for number, step in enumerate(spec.inputs):
        side = lifter.attempt(step)
        reads_index = any(pair[number].position < step.meta.index.nlevels for pair in spec.layout.keys)
        if isinstance(side, str) or (reads_index and not side.index) or _is_large(side.rows.node):
            side = computed_by_dask(lifter, step)
        elif number == kept and not side.rows.place and not side.rows.has_merge and step.npartitions > 1:
            side = computed_by_dask(lifter, step)  # Only Dask knows where it cuts the files.
        sides.append(side.apart_from([earlier.rows.node for earlier in sides]))
    return sides


def _is_watched(lifter: Lifter, spec: MergeSpec) -> bool:
    return spec.original is not None and step_of(spec) in lifter.facts.watched


def _is_large(node: Node) -> bool:
    return next((True for count, _ in enumerate(node.walk()) if count > _MOST_NODES), False)


def by_position(side: Lifted) -> list[Any]:
    return [*(side.index or [None]), *side.columns]


def prepared(lifter: Lifter, step: Step, side: Lifted, keys: Sequence[Value], number: int, is_padded: bool) -> Side:
    """Compute a side's keys before the join, and its other values too if they are to be NULL in some rows.

    Values that are left for later let the optimizer move this join among those of the side.
    """
    labels = [*(level or "index" for level in step.meta.index.names[: len(side.index)]), *step.meta.columns]
    has_joins = any(isinstance(node, Join) for node in side.rows.node.walk())
    early = list(side.values) if is_padded or not has_joins else []
    names = [*map(str, labels[: len(early)]), *["key"] * len(keys)]
    node, made = lifter.materialized(side.rows.node, [*early, *keys], names)
    values = by_position(side.with_values(made[: len(early)]) if early else side)
    mark = Column(f"in {SIDES[number]}", BOOLEAN)
    return Side(side.rows, Project.adding(node, (mark, TRUE)), values, made[len(early) :], mark)


def padded(value: Value, spec: MergeSpec, gap: Gap, is_absent: Expr) -> Value:
    """Return a value of a side that some rows lack. For Dask's own merge, they then hold NaN as in pandas."""
    value, carrier = replace(value, may_lack=True), value.carrier
    if not value.pickled and carrier.numpy_kind in ("i", "u", "b") and (spec.original or value.gaps):
        return replace(value, gaps=value.gaps | {gap})
    if spec.original and carrier.is_object:
        return replace(value, pickled=call("case", is_absent, PICKLED_NAN, value.pickled or null(BLOB)))
    if spec.original and carrier.numpy_kind:
        return value
    return replace(value, carrier=replace(carrier, dtype=nullable(carrier.dtype)))


def first_present(values: Sequence[Value]) -> Value:
    """Return a key's value from whichever side has the row."""
    values = [value for value in values if value.families] or values
    if not all(value.carrier.is_like(values[0].carrier) for value in values):
        carrier = Carrier.of(common_dtype([value.dtype for value in values]), is_shared=True)
        values = [converted(value, carrier) for value in values]
    pickles = [value.pickled for value in values if value.pickled]
    return Value(
        call("coalesce", *(value.typed for value in values)),
        values[0].carrier,
        call("coalesce", *pickles) if pickles else None,
        any(value.may_lack for value in values),
        any(value.has_nan for value in values),
        frozenset().union(*(value.gaps for value in values)),
        found_families=frozenset().union(*(value.families for value in values)),
        terms=1 + sum(value.terms for value in values),
    )


def converted(value: Value, carrier: Carrier) -> Value:
    """Return the same values in another carrier, which pickles those that it does not hold."""
    if value.carrier.is_like(carrier):
        return value
    kinds = {value.carrier.numpy_kind, carrier.numpy_kind}
    if not value.pickled and kinds <= {"i", "u", "f"} and np.can_cast(value.dtype, carrier.dtype):
        gaps = frozenset() if carrier.numpy_kind == "f" else value.gaps
        return replace(value, typed=cast(value.typed, carrier.type), carrier=carrier, gaps=gaps)
    name = f"as {carrier.dtype} {id(carrier)}"
    typed = null(NULL) if carrier.type == NULL else applied(name, "astype", carrier.typed, [value], carrier.type)
    is_lossless = not value.pickled and value.typed.type == typed.type and not carrier.is_categorical
    pickled = applied(f"pickled {name}", "pickled", partial(_pickled, carrier), [value], BLOB)
    if is_lossless and not value.carrier.is_categorical and not carrier.is_object:
        return replace(value, carrier=carrier, gaps=frozenset(), found_families=value.families)
    return Value(typed, carrier, pickled, value.may_lack, found_families=value.families)


def _pickled(carrier: Carrier, series: pd.Series) -> pa.Array:
    return carrier.pickled(series, carrier.typed(series))


def result_of(
    lifter: Lifter,
    spec: MergeSpec,
    node: Node,
    sides: Sequence[Side],
    value_of: Callable[[Any], Value | None],
    order: Sequence[Expr | SortKey],
    extra: Sequence[Value] = (),
) -> Lifted:
    """Return the result of a join. `value_of` gives a value from its slots, and `order` is that within a partition."""
    levels = [value_of(slots) for _, slots in spec.layout.index]
    index = [level for level in levels if level] if all(levels) else []
    unknown = partial(lifter.unknown, spec.inputs[0], "its row numbers are used")
    columns = [value_of(slots) or unknown() for slots in spec.layout.columns]
    node, place = _placed(lifter, spec, node, sides, index)
    node, made = lifter.defined(node, [key for key in order if not isinstance(key, SortKey)])
    leading = [SortKey(column) for column in ([place.column] if place else []) + made]
    total = tuple(dict.fromkeys([*leading, *(key for key in order if isinstance(key, SortKey))]))
    rows = Rows(shareable(node), total, place, tuple(side.rows for side in sides), has_merge=True)
    return Lifted(rows, tuple(index), (*columns, *extra))


def _placed(
    lifter: Lifter, spec: MergeSpec, node: Node, sides: Sequence[Side], index: Sequence[Value]
) -> tuple[Node, Place | None]:
    """Return the join with each row's partition, if Dask promises which that is."""
    kept, divisions = spec.kept_side, spec.known_divisions
    if kept is not None and (place := sides[kept].rows.place) and place.partitions == spec.inputs[kept].npartitions:
        return node, replace(place, gives_way=not divisions)
    if not divisions and not spec.nearness and len(spec.divisions) > 2 and _is_watched(lifter, spec):
        return _placed_by_key(lifter, spec, node, sides)
    if not divisions or len(divisions) == 2 or not index:
        return node, None
    number = applied(f"partition {spec.token}", "partition", partial(_partitions, divisions), index[:1], BIGINT)
    node, (column,) = lifter.defined(node, [number], ["partition"])
    return node, Place(column, len(divisions) - 1)


def _placed_by_key(lifter: Lifter, spec: MergeSpec, node: Node, sides: Sequence[Side]) -> tuple[Node, Place]:
    """Keep the rows of each key in one partition, as Dask's shuffle does."""
    count, emitted = len(spec.divisions) - 1, [side for side in sides if side.mark in node.column_set]
    keys = [call("coalesce", *(key.typed for key in same)) for same in zip(*(s.keys for s in emitted), strict=True)]
    number = cast(call("%", call("hashrow", *keys), literal(count)), BIGINT)
    node, (column,) = lifter.defined(node, [number], ["partition"])
    return node, Place(column, count, gives_way=True)


def _partitions(divisions: Sequence[Any], index: pd.Series) -> pa.Array:
    """Return the partition of each value of an index. Missing ones go last, as they sort."""
    is_present, numbers = index.notna().to_numpy(), np.full(len(index), len(divisions) - 2, np.int64)
    present = index[is_present]
    if isinstance(index.dtype, pd.CategoricalDtype):
        starts, present = pd.Index(index.cat.categories.get_indexer(list(divisions[1:-1]))), present.cat.codes
    else:
        starts = pd.Index(list(divisions[1:-1]), tupleize_cols=False)
    numbers[is_present] = starts.searchsorted(present, side="right") if len(present) else 0
    return pa.array(numbers)
