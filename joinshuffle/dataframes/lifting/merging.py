"""Lift a merge as a join. Its rows are in pandas' order: that of the left side, of the right, or of the keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from joinshuffle.cluster.dask_internals.frame_expressions import spec_of
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.merge_keys import are_compared_alike, comparable_keys
from joinshuffle.dataframes.lifting.merge_sides import (
    Side,
    by_position,
    converted,
    first_present,
    lifted_sides,
    padded,
    prepared,
    result_of,
)
from joinshuffle.dataframes.lifting.rows import Lifted
from joinshuffle.dataframes.lifting.values import COUNTS, Gap, Value
from joinshuffle.dataframes.merges.merge_dtypes import INDICATOR, common_dtype, is_padded, key_name
from joinshuffle.dataframes.merges.merge_layout import Slot
from joinshuffle.dataframes.merges.merge_spec import MergeSpec
from joinshuffle.expressions import call, literal
from joinshuffle.expressions.values.literals import null
from joinshuffle.plan.expressions import TRUE, Column, Expr, SortKey, conjuncts, substitute
from joinshuffle.plan.hints import Hint
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Filter, Join, Limit, Measure, Scan, Sort
from joinshuffle.plan.types import BIGINT, INTEGER

_SHOWN_KEYS = 5


def keyed_sides(lifter: Lifter, spec: MergeSpec, equal_keys: int) -> list[Side]:
    """Return the sides, with the first so many keys encoded for equality, and the others as they are."""
    sides = lifted_sides(lifter, spec)
    positions, keys = [by_position(side) for side in sides], []
    for at, pair in enumerate(spec.layout.keys):
        values = [positions[slot.side][slot.position] for slot in pair]
        names = [key_name(spec.metas, slot) for slot in pair]
        keys.append(comparable_keys(lifter, values, names) if at < equal_keys else values)
    return [
        prepared(lifter, spec.inputs[at], side, [pair[at] for pair in keys], at, is_padded(spec.layout.kind, at))
        for at, side in enumerate(sides)
    ]


def equalities(left: Sequence[Value], right: Sequence[Value]) -> tuple[Expr, ...]:
    """Return the conditions on the keys. Plain equality is used where it can be, since it filters the scans."""
    pairs = zip(left, right, strict=True)
    tests = [
        call("<=>" if ours.may_lack and theirs.may_lack else "=", ours.typed, theirs.typed) for ours, theirs in pairs
    ]
    return tuple(part for test in tests for part in conjuncts(test))


def merge(lifter: Lifter, step: Step) -> Lifted:
    spec: MergeSpec = spec_of(step)
    kind, sides = spec.layout.kind, keyed_sides(lifter, spec, len(spec.layout.keys))
    left, right = sides
    join = Join(kind, left.node, right.node, equalities(left.keys, right.keys))
    is_emitted = (kind.emits_left, kind.emits_right)
    absences = [
        call("is_null", side.mark) if emitted else TRUE for side, emitted in zip(sides, is_emitted, strict=True)
    ]
    early = [frozenset() if kind is JoinKind.FULL else side.node.column_set for side in sides]
    gaps = [
        Gap((step.name, 0), lambda: replace(join, kind=JoinKind.RIGHT_ANTI), early[1]),
        Gap((step.name, 1), lambda: replace(join, kind=JoinKind.LEFT_ANTI), early[0]),
    ]

    def value_of(slots: Sequence[Slot]) -> Value | None:
        found = [(slot.side, sides[slot.side].values[slot.position]) for slot in slots]
        values = [value for side, value in found if value and is_emitted[side]]
        if not all(value for _, value in found):
            return None
        if len(found) != 1:
            return first_present(values) if values else Value(null(BIGINT), COUNTS, gaps=frozenset([Gap(0, None)]))
        ((side, value),) = found
        assert value
        value = value if is_emitted[side] else value.mapped(lambda expression: null(expression.type))
        if spec.original and kind is JoinKind.RIGHT:
            value = _with_dtype_of_both(value, slots[0], spec, sides)
        return padded(value, spec, gaps[side], absences[side]) if is_padded(kind, side) else value

    indicator = [_indicator(kind, absences)] * spec.layout.has_indicator
    result = result_of(lifter, spec, _hinted(join, spec.broadcast), sides, value_of, _order(spec, sides), indicator)
    shown = {gap.name for gap in gaps}
    shown = shown.union(*(side.rows.shown_gaps for at, side in enumerate(sides) if is_padded(kind, 1 - at)))
    is_unsorted = kind is JoinKind.FULL and bool(spec.known_divisions) and not _has_ordered_keys(spec, sides)
    return replace(result, rows=replace(result.rows, shown_gaps=frozenset(shown), sorts_index=is_unsorted))


def _with_dtype_of_both(value: Value, slot: Slot, spec: MergeSpec, sides: Sequence[Side]) -> Value:
    """Give a key that is one column for both sides a dtype for both, as pandas does in a right merge."""
    shown = {each for slots in [*spec.layout.columns, *(slots for _, slots in spec.layout.index)] for each in slots}
    for ours, theirs in spec.layout.keys:
        if theirs == slot and ours not in shown and (other := sides[0].values[ours.position]) and other.families:
            return converted(value, Carrier.of(common_dtype([other.dtype, value.dtype]), is_shared=True))
    return value


def _has_ordered_keys(spec: MergeSpec, sides: Sequence[Side]) -> bool:
    pairs = [[sides[slot.side].values[slot.position] for slot in pair] for pair in spec.layout.keys]
    return all(left and right and are_compared_alike(left, right) for left, right in pairs)


def _order(spec: MergeSpec, sides: Sequence[Side]) -> list[Expr | SortKey]:
    kind, (left, right) = spec.layout.kind, sides
    if not (kind.emits_left and kind.emits_right):
        return [*sides[not kind.emits_left].rows.order]
    if kind is JoinKind.RIGHT:
        return [*right.rows.order, *left.rows.order]
    pairs = zip(left.keys, right.keys, strict=True) if kind is JoinKind.FULL and _has_ordered_keys(spec, sides) else []
    return [
        *(call("coalesce", ours.typed, theirs.typed) for ours, theirs in pairs),
        *left.rows.order,
        *right.rows.order,
    ]


def _indicator(kind: JoinKind, absences: Sequence[Expr]) -> Value:
    left_only, right_only, both = (literal(code, INTEGER) for code in range(3))
    code = both if kind is JoinKind.LEFT_SEMI else call("case", absences[1], left_only, absences[0], right_only, both)
    return Value(code, Carrier.of(INDICATOR), may_lack=False, terms=7)


def _hinted(join: Join, broadcast: bool | None) -> Join:
    if broadcast is None:
        return join
    keeps_right = join.kind.keeps_unmatched_right and join.kind is not JoinKind.FULL
    may_swap = join.kind is JoinKind.INNER or not broadcast
    if (may_swap and _rows_read(join.left) < _rows_read(join.right)) or (keeps_right and broadcast):
        join = join.mirrored()
    strategy = "broadcast" if broadcast else "shuffle"
    return replace(join, hints=(Hint(f"[{strategy}]", strategy, builds="right"),))


def _rows_read(plan: Node) -> int:
    return sum(scan.source.rows for scan in plan.walk() if isinstance(scan, Scan))


def repeated_keys(lifter: Lifter, step: Step) -> Lifted:
    """Lift the search for the commonest keys that one side of a merge repeats. Each comes with its number of rows."""
    spec, number = spec_of(step).merge, spec_of(step).side
    side = keyed_sides(lifter, spec, len(spec.layout.keys))[number]
    written = [side.values[pair[number].position] for pair in spec.layout.keys]
    node, shown = lifter.materialized(side.node, [value for value in written if value])
    node, keys = lifter.defined(node, [key.typed for key in side.keys])
    node, parts = lifter.defined(node, [expression for value in shown for expression in value.expressions])
    examples = {column: column.twin() for column in parts}
    count, grouped = Column("rows", BIGINT), tuple(dict.fromkeys(keys))
    measures = (Measure(count, "count", None), *(Measure(example, "min", given) for given, example in examples.items()))
    order = (SortKey(count, descending=True), *map(SortKey, grouped))
    repeated = Filter(Aggregate(node, grouped, measures), (call(">", count, literal(1)),))
    rows = side.rows.derived(Limit(Sort(repeated, order), _SHOWN_KEYS), order=order, place=None, has_merge=True)
    rows = replace(rows, counted_like=None, sorts_index=False)
    return Lifted(
        rows, (), (*(value.mapped(partial(substitute, replacements=examples)) for value in shown), Value(count, COUNTS))
    )
