"""Plan the windows below an Aggregate, for measures that must know where a value stands in its group.

A window sorts on disk and spreads over the cluster, so no group has to fit in memory.
"""

from collections.abc import Sequence
from typing import NamedTuple

from joinshuffle.expressions import call
from joinshuffle.plan.expressions import Column, Expr, SortKey
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Project
from joinshuffle.plan.types import BIGINT
from joinshuffle.plan.windows import Window, WindowCall
from joinshuffle.sql.decorrelate.correlation import row_columns
from joinshuffle.sql.decorrelate.projection import Projection
from joinshuffle.sql.decorrelate.subqueries import projected


class Positions(NamedTuple):
    """These columns place each input row among the values of its group. NULLs come last, and are not counted."""

    value: Column
    number: Column  # It starts at 1.
    total: Column


class GroupWindows:
    def __init__(self) -> None:
        self._positions: dict[tuple[Column, bool], Positions] = {}
        self._frequencies: dict[Column, Column] = {}
        self._columns: set[Column] = set()

    def __bool__(self) -> bool:
        return bool(self._columns)

    def positions(self, value: Column, distinct: bool) -> Positions:
        if (value, distinct) not in self._positions:
            number = self._new("dense_rank()" if distinct else "row_number()")
            self._positions[value, distinct] = Positions(value, number, self._new(f"count({value.name})"))
        return self._positions[value, distinct]

    def frequency(self, value: Column) -> Column:
        if value not in self._frequencies:
            self._frequencies[value] = self._new("count(*)")
        return self._frequencies[value]

    def _new(self, name: str) -> Column:
        self._columns.add(column := Column(name, BIGINT))
        return column

    def _comes_after(self, value: Expr) -> bool:
        return not value.columns.isdisjoint(self._columns)

    def before(self, inputs: Projection) -> Projection:
        """Returns the inputs of the Aggregate that need no window, and the columns that the others read."""
        early = Projection()
        early.columns = {value: column for value, column in inputs.columns.items() if not self._comes_after(value)}
        made = {*early.columns.values(), *self._columns}
        for value in filter(self._comes_after, inputs.columns):
            for column in sorted(row_columns(value) - made, key=lambda column: column.id):
                early.add(column)
        return early

    def over(self, plan: Node, keys: Sequence[Column], inputs: Projection) -> Node:
        """Adds the windows over the groups of `keys`, and then the inputs that `before` left out."""
        for (_, distinct), positions in self._positions.items():
            plan = _numbered(plan, tuple(keys), positions, distinct)
        for value, count in self._frequencies.items():
            plan = Window(plan, tuple(dict.fromkeys([*keys, value])), (), (WindowCall(count, "count"),))
        late = Projection(plan.columns)
        late.columns |= {value: column for value, column in inputs.columns.items() if self._comes_after(value)}
        return projected(plan, late)


def _numbered(plan: Node, keys: tuple[Column, ...], positions: Positions, distinct: bool) -> Node:
    value, number, total = positions
    order = (SortKey(value),)
    if not distinct:
        return Window(plan, keys, order, (WindowCall(number, "row_number"), WindowCall(total, "count", (value,))))
    plan = Window(plan, keys, order, (WindowCall(number, "dense_rank"),))
    counted = Column(number.name, BIGINT)
    plan = Project.adding(plan, (counted, call("case", call("not", call("is_null", value)), number)))
    return Window(plan, keys, order, (WindowCall(total, "max", (counted,)),))
