"""Bind an aggregate over each row's frame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa

from joinshuffle.expressions import call, literal
from joinshuffle.expressions.values.literals import null
from joinshuffle.plan.expressions import Column, Expr
from joinshuffle.plan.types import BIGINT
from joinshuffle.plan.windows import COUNT_DISTINCT, NTH_RANK, PICKS, Frame
from joinshuffle.sql.bind.groups.grouping import AGGREGATES, Grouping
from joinshuffle.sql.bind.over.frame_groups import BoundAggregate
from joinshuffle.sql.bind.over.window_clauses import Over
from joinshuffle.sql.bind.over.windowing import Windowing
from joinshuffle.sql.bind.sort_terms import Ordering
from joinshuffle.sql.decorrelate.projection import require_comparable

_ONE = literal(1, BIGINT)
_PAST_ALL_ROWS = literal(1 << 62, BIGINT)


class Framed(Grouping):
    """An aggregate that is bound in this computes its measures over each row's frame."""

    def __init__(self, windows: Windowing, over: Over, frame: Frame) -> None:
        super().__init__("a window")
        self._windows, self._over, self._frame = windows, over, frame

    def aggregate(
        self,
        name: str,
        arguments: Sequence[Expr],
        *,
        distinct: bool = False,
        where: Expr | None = None,
        order: Sequence[Ordering] = (),
    ) -> Expr:
        bound = BoundAggregate(name, tuple(arguments), distinct, where, tuple(order))
        for value in (*arguments, *(key.value for key in order), *filter(None, [where])):
            self._windows.refuse(value, "another window function")
        function, is_moving = AGGREGATES[name], not self._frame.is_whole
        is_running = is_moving and self._frame.start is None
        if is_moving and function.picks_by_place and not distinct:
            return self._merged(bound)
        if is_moving and function.counts and distinct and not is_running:
            return super().aggregate(name, arguments, distinct=True, where=where)
        if function.is_holistic or (distinct and not is_running):
            return self._windows.add_grouped(self._over, self._frame, bound)
        return self._of_first_occurrences(bound) if distinct else self._merged(bound)

    def _merged(self, bound: BoundAggregate) -> Expr:
        return super().aggregate(bound.name, bound.arguments, where=bound.where, order=bound.order)

    def _of_first_occurrences(self, bound: BoundAggregate) -> Expr:
        """A frame that starts with its partition has a value just if it has the first row with that value."""
        over, windows = self._over, self._windows
        for value in bound.arguments:
            require_comparable(value, "DISTINCT on")
        if self._frame.unit == "rows":  # Both further windows must settle ties alike.
            over = _ordered_by(windows.add(over, "row_number", (), BIGINT), over.partition)
        where = [*filter(None, [bound.where])]
        same = Over((*over.partition, *bound.arguments, *where), over.order)
        is_first = call("=", windows.later().add(same, "row_number", (), BIGINT), _ONE)
        return Framed(windows.later().later(), over, self._frame)._merged(
            replace(bound, where=call("and", is_first, *where))
        )

    def measure(self, function: str, arguments: Sequence[Expr], kind: pa.DataType, distinct: bool = False) -> Column:
        if distinct:
            return self._distinct_count(*arguments)
        return self._windows.add(self._over, function, arguments, kind, self._frame)

    def nth_least(self, value: Expr, place: Callable[[Expr], Expr], distinct: bool) -> tuple[Expr, Expr]:
        """Ranks the partition's values, finds the frame's rank at that place, and fetches the value of that rank."""
        windows, size = self._windows, self.measure("count", [value], BIGINT)
        by_value = _ordered_by(value, self._over.partition)
        rank = _unless_null(value, windows.add(by_value, "row_number", (), BIGINT))
        found = self._slid(windows.later(), NTH_RANK, rank, place(size))
        return windows.later().later().add(by_value, PICKS[0], (value, found, null(value.type)), value.type), size

    def _distinct_count(self, value: Expr) -> Column:
        """Tells each row where its value comes before and after it, so that the count needs no table of values."""
        require_comparable(value, "DISTINCT on")
        later, number = self._windows.later(), self._windows.span(self._over, self._frame).number
        same = _ordered_by(number, (*self._over.partition, value))
        last = later.add(same, PICKS[1], (number, _ONE, literal(0, BIGINT)), BIGINT, Frame("rows", None, -1))
        following = later.add(same, PICKS[0], (number, _ONE, _PAST_ALL_ROWS), BIGINT, Frame("rows", 1, None))
        return self._slid(later.later(), COUNT_DISTINCT, _unless_null(value, last), following)

    def _slid(self, stage: Windowing, function: str, *arguments: Expr) -> Column:
        span = self._windows.span(self._over, self._frame)
        by_number = _ordered_by(span.number, self._over.partition)
        return stage.add(by_number, function, (span.start, span.end, *arguments), BIGINT)


def _ordered_by(value: Expr, partition: tuple[Expr, ...]) -> Over:
    return Over(partition, (Ordering(value, False, False),))


def _unless_null(value: Expr, result: Expr) -> Expr:
    return call("case", call("not", call("is_null", value)), result)
