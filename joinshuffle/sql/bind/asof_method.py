"""Bind `Frame.join_asof`."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.expressions import call, cast, fold, interval, literal, to_hugeint
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import Call, Column, Expr, Literal, conjuncts, substitute
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Join, Project, Shared, new_shared_key
from joinshuffle.plan.types import DATE, INTERVAL
from joinshuffle.sql.bind.asof import asof_on
from joinshuffle.sql.bind.join_conditions import using_keys
from joinshuffle.sql.bind.methods import KEY_LABEL, Rows, as_sides
from joinshuffle.sql.category_order import compared
from joinshuffle.sql.hints.hint_binding import HintBinder

_KINDS = {
    "left": JoinKind.ASOF_LEFT,
    "inner": JoinKind.ASOF,
    "right": JoinKind.ASOF_RIGHT,
    "full": JoinKind.ASOF_FULL,
    "semi": JoinKind.ASOF_SEMI,
    "anti": JoinKind.ASOF_ANTI,
}
_DIRECTIONS = ("backward", "forward", "nearest")

Tolerance = float | Decimal | datetime.timedelta | np.timedelta64 | str


@dataclass(frozen=True)
class AsofSpec:
    """Holds and checks the arguments of `Frame.join_asof`."""

    on: str
    by: tuple[str, ...] = ()
    direction: str = "backward"
    tolerance: Tolerance | None = None
    how: str = "left"

    def __post_init__(self) -> None:
        if not isinstance(self.on, str):
            raise Error(f"on must be the name of one column that both Frames have, not {self.on!r}.")
        if self.on.lower() in (name.lower() for name in self.by):
            raise Error(f'"{self.on}" cannot be in both on and by.')
        for name, given, allowed in ("direction", self.direction, _DIRECTIONS), ("how", self.how, tuple(_KINDS)):
            if given not in allowed:
                raise Error(f"{name} must be one of {', '.join(allowed)}, not {given!r}.")


def joined_asof(left: Rows, right: Rows, spec: AsofSpec, hints: HintBinder) -> Rows:
    kind = _KINDS[spec.how]
    left, right, visible = as_sides(left, right, hints)
    scope = using_keys(kind, (*spec.by, spec.on), visible, right.scope, KEY_LABEL)[1]
    equalities = conjuncts(using_keys(kind.plain, spec.by, visible, right.scope, KEY_LABEL)[0])
    times = _Times(visible.find(spec.on).value, right.scope.find(spec.on).value, spec)
    join = hints.join(Join(kind, left.plan, right.plan, ()))
    if spec.direction == "nearest":
        plan = _to_nearest(join, equalities, times)
    else:
        plan = times.joined(join, equalities, spec.direction == "backward")
    return Rows(plan, scope if kind.emits_right else left.scope, None, left.sides + right.sides)


def _to_nearest(join: Join, equalities: Sequence[Expr], times: _Times) -> Node:
    """Finds the nearest time in each direction, and then joins the right row at the better one.

    Only the last join reads the right side's other columns, which therefore pass through unchanged.
    """
    plan, right = join.left, Shared(join.right, new_shared_key(), "frame", join.right.columns)
    found = []
    for is_backward in (True, False):
        copy, new = fresh_copy(right)
        looking = replace(times, theirs=substitute(times.theirs, new))
        conditions = [substitute(equality, new) for equality in equalities]
        plan = looking.joined(Join(JoinKind.ASOF_LEFT, plan, copy, ()), conditions, is_backward)
        found.append(looking.theirs)
    before, after = found
    is_later = call("<", times.distance(times.ours, after), times.distance(before, times.ours))
    chosen = Column("nearest", after.type)
    plan = Project.adding(plan, (chosen, Call("case", (is_later, after, call("coalesce", before, after)), after.type)))
    return asof_on(join.with_children([plan, right]), [*equalities, call(">=", chosen, times.theirs)])


@dataclass(frozen=True)
class _Times:
    ours: Expr
    theirs: Expr
    spec: AsofSpec

    def joined(self, join: Join, equalities: Sequence[Expr], is_backward: bool) -> Join:
        earlier, later = (self.theirs, self.ours) if is_backward else (self.ours, self.theirs)
        join = asof_on(join, [*equalities, compared("<=", earlier, later)])
        if self.spec.tolerance is None:
            return join
        return replace(join, conditions=(self._is_near(self.distance(earlier, later), is_backward), *join.conditions))

    def _is_near(self, distance: Expr, is_backward: bool) -> Expr:
        limit = _limit(self.spec.tolerance)
        if limit.type == INTERVAL and (pa.types.is_timestamp(self.ours.type) or self.ours.type == DATE):
            furthest = call("-" if is_backward else "+", self.ours, limit)  # This counts months by the calendar.
            return call(">=" if is_backward else "<=", self.theirs, furthest)
        if (limit.type == INTERVAL) != (distance.type == INTERVAL):
            wanted = "a timedelta or interval text" if distance.type == INTERVAL else "a number"
            raise Error(f'The tolerance for "{self.spec.on}" must be {wanted}, not {self.spec.tolerance!r}.')
        return call("<=", distance, limit)

    def distance(self, earlier: Expr, later: Expr) -> Expr:
        try:
            return call("-", _subtractable(later), _subtractable(earlier))
        except Error:
            raise Error(f'"{self.spec.on}" must hold numbers or times for a tolerance or for nearest.') from None


def _subtractable(time: Expr) -> Expr:
    if pa.types.is_time(time.type):
        return call("+", literal(datetime.date(1970, 1, 1)), time)
    return to_hugeint(time) if pa.types.is_integer(time.type) else time


def _limit(tolerance: Any) -> Expr:
    """Returns the tolerance as a constant, which is a number or an interval."""
    if isinstance(tolerance, np.timedelta64):
        limit = cast(literal(pa.scalar(tolerance.astype("m8[ns]"))), INTERVAL)
    elif isinstance(tolerance, str):
        limit = interval(literal(str(tolerance)))
    elif isinstance(tolerance, numbers.Real | Decimal | datetime.timedelta) and not isinstance(tolerance, bool):
        limit = literal(tolerance.item() if isinstance(tolerance, np.generic) else tolerance)
    else:
        raise Error(f'A tolerance is a number, a timedelta or text such as "5 minutes", not {tolerance!r}.')
    is_valid = fold(call(">=", limit, literal(datetime.timedelta(0) if limit.type == INTERVAL else 0)))
    if tolerance != tolerance or not (isinstance(is_valid, Literal) and is_valid.scalar.as_py()):
        raise Error(f"A tolerance must be a distance of zero or more, not {tolerance!r}.")
    return limit
