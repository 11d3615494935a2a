"""Reduce each side of a join to its distinct keys, and the number of rows that have each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from joinshuffle.api.frame import Frame
from joinshuffle.common.quoting import quoted_name
from joinshuffle.expressions import cast
from joinshuffle.expressions.casts.conversion import seconds_type
from joinshuffle.plan.expressions import Column, Expr
from joinshuffle.plan.nodes import Aggregate, Measure, Project, Query
from joinshuffle.plan.types import BIGINT, INTERVAL
from joinshuffle.sql.bind.row_order import without_sort
from joinshuffle.sql.parse.lexer import RESERVED


@dataclass(frozen=True)
class CountedSide:
    keys: Sequence[str]  # as the user wrote them
    operands: Sequence[str]  # the same keys as SQL, with any quotes that a name needs
    counts: Query  # Its outputs are the keys, and then their rows.


def counted_sides(
    left: Frame, left_keys: Sequence[str], right: Frame, right_keys: Sequence[str]
) -> tuple[CountedSide, CountedSide]:
    ours, theirs = _key_rows(left, left_keys), _key_rows(right, right_keys)
    pairs = [_groupable(a, b) for (_, a), (_, b) in zip(ours.outputs, theirs.outputs, strict=True)]
    return (
        _counted(left, left_keys, ours, [a for a, _ in pairs]),
        _counted(right, right_keys, theirs, [b for _, b in pairs]),
    )


def _column_named(frame: Frame, key: str) -> str | None:
    """Returns the column that a join takes the key for, or None if the key is an expression."""
    if key in frame.columns:
        return key
    return next((name for name in frame.columns if name.lower() == key.lower() and "'" not in key), None)


def _operand(frame: Frame, key: str) -> str:
    if (name := _column_named(frame, key)) is None:
        return key
    return name if name.isascii() and name.isidentifier() and name.upper() not in RESERVED else quoted_name(name)


def _key_rows(frame: Frame, keys: Sequence[str]) -> Query:
    return frame.select(**{f"key {at}": _column_named(frame, key) or key for at, key in enumerate(keys)}).view.bind()


def _groupable(left: Expr, right: Expr) -> tuple[Expr, Expr]:
    """Replaces intervals, which cannot be grouped, with the lengths by which a join compares them."""
    if INTERVAL not in (left.type, right.type):
        return left, right
    return cast(left, seconds_type(INTERVAL)), cast(right, seconds_type(INTERVAL))


def _counted(frame: Frame, keys: Sequence[str], rows: Query, values: Sequence[Expr]) -> CountedSide:
    # New columns forget any order of categories, so that every key sorts by value.
    columns, count = tuple(Column("key", value.type) for value in values), Column("rows", BIGINT)
    projected = Project(without_sort(rows.plan), tuple(zip(columns, values, strict=True)))
    groups = Aggregate(projected, columns, (Measure(count, "count", None),))
    outputs = tuple((f"column {at}", column) for at, column in enumerate((*columns, count)))
    return CountedSide(keys, [_operand(frame, key) for key in keys], replace(rows, plan=groups, outputs=outputs))
