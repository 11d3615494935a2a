"""The keys and aggregates of one query block."""

from collections.abc import Sequence

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.expressions import call, cast, literal, render
from joinshuffle.plan import types
from joinshuffle.plan.expressions import Column, Expr, Literal
from joinshuffle.plan.nodes import Node
from joinshuffle.sql.bind.measures import Computation, aggregated, only_where
from joinshuffle.sql.category_order import category_at, order_of, positions
from joinshuffle.sql.decorrelate.correlation import row_columns
from joinshuffle.sql.decorrelate.projection import Projection, require_comparable, reuse
from joinshuffle.sql.decorrelate.subqueries import projected
from joinshuffle.sql.parse.syntax import unsupported

# ANY_VALUE is the least value, so that the answer does not depend on the plan.
_EXTREMES = {"min": "min", "max": "max", "any_value": "min", "bool_and": "min", "bool_or": "max"}
_OF_CONDITIONS = ("bool_and", "bool_or", "count_if", "countif")
_LOST_DEGREES = {"variance": 1, "var_samp": 1, "var_pop": 0, "stddev": 1, "stddev_samp": 1, "stddev_pop": 0}
AGGREGATES = {"count", "sum", "avg", "mean", *_EXTREMES, *_OF_CONDITIONS, *_LOST_DEGREES}


class Grouping:
    """Expressions are bound over the block's input and its measures, and then moved above the Aggregate by `lift`."""

    def __init__(self, clause: str) -> None:
        self._clause = clause  # what errors call the keys
        self.keys: dict[Expr, Column] = {}
        self._bins: dict[Expr, Expr] = {}  # keys that are grouped by position, in terms of that position's column
        self._inputs = Projection()
        self._measures: dict[Computation, Column] = {}

    def __bool__(self) -> bool:
        return bool(self.keys or self._measures)

    def add_key(self, value: Expr, name: str | None = None) -> None:
        self.refuse_aggregates(value, self._clause)
        if not types.is_comparable(value.type) and (order := order_of(value)):  # such as the bins of pandas.cut
            (position,) = positions([value], order)
            self.add_key(position, name)
            self._bins[value] = category_at(self.keys[position], order)
            return
        require_comparable(value, self._clause)
        self.keys[value] = self._inputs.add(value, name)

    def has_aggregate(self, value: Expr) -> bool:
        return not value.columns.isdisjoint(self._measures.values())

    def refuse_aggregates(self, value: Expr, where: str) -> None:
        for column in self._measures.values():
            if column in value.columns:
                raise Error(f"the aggregate {column.name} is not allowed in {where}")

    def aggregate(
        self, name: str, arguments: Sequence[Expr], *, distinct: bool = False, where: Expr | None = None
    ) -> Expr:
        for value in [*arguments, *([where] if where else [])]:
            self.refuse_aggregates(value, "another aggregate")
        argument = _only_argument(name, arguments)
        if where is not None:
            argument = only_where(where, argument, counted=name == "count" and not distinct)
        if name == "count" or argument is None:
            counts_rows = isinstance(argument, Literal) and argument.scalar.is_valid and not distinct
            return self._measure("count", None if counts_rows else argument, types.BIGINT, distinct)
        if name in _OF_CONDITIONS:
            argument = cast(argument, types.BOOLEAN)
        if name in _EXTREMES and (order := order_of(argument)) and (name != "any_value" or order.categories):
            return category_at(self.aggregate(name, positions([argument], order)), order)
        if name in _EXTREMES and argument.type == types.INTERVAL:
            return call("sorted_interval", self.aggregate(name, [call("sortable_interval", argument)]))
        if name in _EXTREMES:
            require_comparable(argument, f"{name.upper()} of", any_order=name == "any_value")
            return self._measure(_EXTREMES[name], argument, argument.type)
        summand, total_type = _summand(name, argument)
        if name in _LOST_DEGREES:
            return self._spread(name, cast(summand, types.DOUBLE), distinct)
        total = self._measure("sum", summand, total_type, distinct)
        if name not in ("avg", "mean"):
            return total
        count = self.aggregate("count", [summand if distinct else argument], distinct=distinct)
        return call("/", cast(total, types.DOUBLE), cast(count, types.DOUBLE))

    def _spread(self, name: str, value: Expr, distinct: bool) -> Expr:
        deviations = self._measure("squared_deviations", value, types.DOUBLE, distinct)
        degrees = call("-", self.aggregate("count", [value], distinct=distinct), literal(_LOST_DEGREES[name]))
        variance = call("case", call(">", degrees, literal(0)), call("/", deviations, cast(degrees, types.DOUBLE)))
        return call("sqrt", variance) if name.startswith("stddev") else variance

    def _measure(self, function: str, value: Expr | None, kind: pa.DataType, distinct: bool = False) -> Column:
        if distinct and value is not None:
            require_comparable(value, "DISTINCT on")
        argument = None if value is None else self._inputs.add(value)
        computation = Computation(function, argument, distinct)
        if computation not in self._measures:
            name = f"{function}({'DISTINCT ' if distinct else ''}{argument.name if argument else '*'})"
            self._measures[computation] = Column(name, kind)
        return self._measures[computation]

    def over(self, child: Node) -> Node:
        wanted = {column: computation for computation, column in self._measures.items()}
        return aggregated(projected(child, self._inputs), tuple(self.keys.values()), wanted)

    def lift(self, value: Expr) -> Expr:
        """`value` in terms of the Aggregate's columns."""
        lifted = reuse(value, {**self.keys, **self._bins})
        if ungrouped := row_columns(lifted).difference(self.keys.values(), self._measures.values()):
            column = min(ungrouped, key=lambda column: column.id)
            raise Error(f'column "{render(column)}" must be in {self._clause} or inside an aggregate')
        return lifted


def _only_argument(name: str, arguments: Sequence[Expr]) -> Expr | None:
    if name == "count" and not arguments:
        return None
    if name in ("min", "max") and len(arguments) == 2:
        raise unsupported(f"{name.upper()} with two arguments")
    if len(arguments) != 1:
        raise Error(f"{name.upper()} takes one argument, not {len(arguments)}")
    (argument,) = arguments
    if name in _OF_CONDITIONS and argument.type not in (types.BOOLEAN, types.NULL):
        raise Error(f"{name.upper()} needs a BOOLEAN, but {render(argument)} is {types.sql_name(argument.type)}")
    return argument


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
