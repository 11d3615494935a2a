"""Give expressions columns of their own."""

from collections.abc import Iterable, Mapping

from joinshuffle.expressions import cast, render
from joinshuffle.expressions.values.intervals import SECONDS
from joinshuffle.plan.expressions import Call, Column, Expr
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Project
from joinshuffle.plan.types import INTERVAL, is_comparable, sql_name, stored
from joinshuffle.sql.category_order import comparable_in_order, inherited
from joinshuffle.sql.decorrelate.correlation import Subquery, is_stand_in
from joinshuffle.sql.parse.syntax import unsupported


class Projection:
    """Builds a Project node. Equal expressions share a column, and a column that passes through stays itself."""

    def __init__(self, passed: Iterable[Column] = ()) -> None:
        self.columns: dict[Expr, Column] = {column: column for column in passed}

    def add(self, value: Expr, name: str | None = None) -> Column:
        if isinstance(value, Column) and not is_stand_in(value):
            return self.columns.setdefault(value, value)
        if value not in self.columns:
            self.columns[value] = Column(name or render(value), value.type, **inherited(value))
        return self.columns[value]

    def over(self, child: Node) -> Node:
        items = tuple((column, value) for value, column in self.columns.items())
        return child if tuple(self.columns) == child.columns else Project(child, items)


def reuse(value: Expr, computed: Mapping[Expr, Expr]) -> Expr:
    """Rewrites `value` so that its largest parts that are already computed are read from their columns."""
    if value in computed:
        return computed[value]
    if isinstance(value, Call):
        return Call(value.name, tuple(reuse(arg, computed) for arg in value.args), value.type)
    return value.map_inputs(lambda part: reuse(part, computed)) if isinstance(value, Subquery) else value


def sortable(value: Expr) -> Expr:
    """Returns the expression by which `value` sorts.

    Intervals sort by their length, so that 2 days ties with 48 hours. Ordered categoricals sort by position.
    """
    return cast(value, SECONDS) if value.type == INTERVAL else comparable_in_order([value])[0]


def require_comparable(value: Expr, use: str, *, any_order: bool = False) -> None:
    """Refuses a value whose type cannot be compared.

    With `any_order`, the caller only picks among values in a repeatable way, so a comparable storage type will do.
    """
    if not is_comparable(stored(value.type) if any_order else value.type):
        raise unsupported(f"{use} {render(value)}, which is of type {sql_name(value.type)},")
