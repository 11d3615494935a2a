"""The keys and aggregates of one query block."""

from collections.abc import Sequence

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.expressions import call, cast, render
from joinshuffle.plan import types
from joinshuffle.plan.expressions import Column, Expr, Literal
from joinshuffle.plan.nodes import Aggregate, Measure, Node
from joinshuffle.sql.projection import Projection, require_comparable, reuse
from joinshuffle.sql.syntax import unsupported

AGGREGATES = ("count", "sum", "avg", "mean", "min", "max")


class Grouping:
    """Expressions are bound over the block's input and its measures, and then moved above the Aggregate by `lift`."""

    def __init__(self) -> None:
        self.keys: dict[Expr, Column] = {}
        self._inputs = Projection()
        self._measures: dict[tuple[str, Column | None], Column] = {}

    def __bool__(self) -> bool:
        return bool(self.keys or self._measures)

    def add_key(self, value: Expr, name: str | None = None) -> None:
        self.refuse_aggregates(value, "GROUP BY")
        require_comparable(value, "GROUP BY")
        self.keys[value] = self._inputs.add(value, name)

    def has_aggregate(self, value: Expr) -> bool:
        return not value.columns.isdisjoint(self._measures.values())

    def refuse_aggregates(self, value: Expr, where: str) -> None:
        for column in self._measures.values():
            if column in value.columns:
                raise Error(f"the aggregate {column.name} is not allowed in {where}")

    def aggregate(self, name: str, arguments: Sequence[Expr]) -> Expr:
        if name == "count" and not arguments:
            return self._measure("count", None, types.BIGINT)
        if name in ("min", "max") and len(arguments) == 2:
            raise unsupported(f"{name.upper()} with two arguments")
        if len(arguments) != 1:
            raise Error(f"{name.upper()} takes one argument, not {len(arguments)}")
        (argument,) = arguments
        self.refuse_aggregates(argument, "another aggregate")
        if name == "count":
            counts_rows = isinstance(argument, Literal) and argument.scalar.is_valid
            return self._measure("count", None if counts_rows else argument, types.BIGINT)
        if name in ("min", "max"):
            require_comparable(argument, f"{name.upper()} of")
            return self._measure(name, argument, argument.type)
        total = self._measure("sum", *_summand(name, argument))
        if name == "sum":
            return total
        return call("/", cast(total, types.DOUBLE), cast(self.aggregate("count", arguments), types.DOUBLE))

    def _measure(self, function: str, value: Expr | None, kind: pa.DataType) -> Column:
        argument = None if value is None else self._inputs.add(value)
        if (function, argument) not in self._measures:
            name = f"{function}({argument.name if argument else '*'})"
            self._measures[function, argument] = Column(name, kind)
        return self._measures[function, argument]

    def over(self, child: Node) -> Node:
        measures = tuple(Measure(column, *computation) for computation, column in self._measures.items())
        return Aggregate(self._inputs.over(child), tuple(self.keys.values()), measures)

    def lift(self, value: Expr) -> Expr:
        """`value` in terms of the Aggregate's columns."""
        lifted = reuse(value, self.keys)
        if ungrouped := lifted.columns.difference(self.keys.values(), self._measures.values()):
            column = min(ungrouped, key=lambda column: column.id)
            raise Error(f'column "{render(column)}" must be in GROUP BY or inside an aggregate')
        return lifted


def _summand(name: str, value: Expr) -> tuple[Expr, pa.DataType]:
    """The value as the sum measure takes it, and the type of the sum."""
    kind = value.type
    if pa.types.is_floating(kind):
        return cast(value, types.DOUBLE), types.DOUBLE
    if pa.types.is_integer(kind):
        return value, types.HUGEINT
    if kind in (types.BOOLEAN, types.NULL):
        return cast(value, types.INTEGER), types.HUGEINT
    if pa.types.is_decimal(kind) and types.is_comparable(kind):
        return value, pa.decimal128(types.MAX_PRECISION, kind.scale)
    if pa.types.is_decimal(kind) or pa.types.is_temporal(kind):
        raise unsupported(f"{name.upper()} of {types.sql_name(kind)}")
    raise Error(f"{name.upper()} needs a number, but {render(value)} is {types.sql_name(kind)}")
