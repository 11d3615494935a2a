"""Collect the GROUP BY keys and the aggregates of one query block."""

from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.expressions import call, render
from joinshuffle.expressions.aggregates.aggregate_table import AGGREGATES
from joinshuffle.expressions.aggregates.definitions import AggregateCall, AggregateFunction
from joinshuffle.plan import types
from joinshuffle.plan.expressions import Column, Expr
from joinshuffle.plan.node_base import Node
from joinshuffle.sql.bind.measures import Computation, aggregated, only_where
from joinshuffle.sql.category_order import category_at, order_of, positions
from joinshuffle.sql.decorrelate.correlation import row_columns
from joinshuffle.sql.decorrelate.projection import Projection, require_comparable, reuse
from joinshuffle.sql.decorrelate.subqueries import projected
from joinshuffle.sql.parse.syntax import unsupported

__all__ = ["AGGREGATES", "Grouping"]


class Grouping:
    """Builds the Aggregate node of a query block.

    Expressions are bound over the block's input and its measures, and then moved above the Aggregate by `lift`.
    """

    def __init__(self, clause: str) -> None:
        self._clause = clause  # Errors call the keys by this name.
        self.keys: dict[Expr, Column] = {}
        # For each key that is grouped by its category's position, this holds the key in terms of that position's
        # column.
        self._bins: dict[Expr, Expr] = {}
        self._inputs = Projection()
        self._measures: dict[Computation, Column] = {}
        self.windowed: set[Column] = set()  # These are computed after the grouping, by window functions.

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
        return not value.columns.isdisjoint([*self._measures.values(), *self.windowed])

    def refuse_aggregates(self, value: Expr, where: str) -> None:
        for column in self._measures.values():
            if column in value.columns:
                raise Error(f"the aggregate {column.name} is not allowed in {where}")
        for column in value.columns & self.windowed:
            raise Error(f"the window function {column.name} is not allowed in {where}")

    def aggregate(
        self, name: str, arguments: Sequence[Expr], *, distinct: bool = False, where: Expr | None = None
    ) -> Expr:
        for value in [*arguments, *([where] if where else [])]:
            self.refuse_aggregates(value, "another aggregate")
        function = AGGREGATES[name]
        _check_arity(name, function, len(arguments))
        if where is not None:
            arguments = only_where(where, arguments, counted=function.counts and not distinct)
        return function.bind(AggregateCall(name, arguments, distinct, self))

    def measure(self, function: str, arguments: Sequence[Expr], kind: pa.DataType, distinct: bool = False) -> Column:
        for value in arguments if distinct else ():
            require_comparable(value, "DISTINCT on")
        computation = Computation(function, tuple(self._inputs.add(value) for value in arguments), distinct)
        if computation not in self._measures:
            names = ", ".join(argument.name for argument in computation.arguments) or "*"
            self._measures[computation] = Column(f"{function}({'DISTINCT ' if distinct else ''}{names})", kind)
        return self._measures[computation]

    def ranked(self, value: Expr, use: str, *, any_order: bool = False) -> tuple[Expr, Callable[[Expr], Expr]]:
        if (order := order_of(value)) and (not any_order or order.categories):
            return positions([value], order)[0], partial(category_at, order=order)
        if value.type == types.INTERVAL:
            return call("sortable_interval", value), partial(call, "sorted_interval")
        require_comparable(value, use, any_order=any_order)
        return value, lambda chosen: chosen

    def over(self, child: Node) -> Node:
        wanted = {column: computation for computation, column in self._measures.items()}
        return aggregated(projected(child, self._inputs), tuple(self.keys.values()), wanted)

    def lift(self, value: Expr) -> Expr:
        """Rewrites `value` in terms of the Aggregate's columns, and refuses a column that is not grouped."""
        lifted = reuse(value, {**self.keys, **self._bins})
        if ungrouped := row_columns(lifted).difference(self.keys.values(), self._measures.values(), self.windowed):
            column = min(ungrouped, key=lambda column: column.id)
            raise Error(f'column "{render(column)}" must be in {self._clause} or inside an aggregate')
        return lifted


def _check_arity(name: str, function: AggregateFunction, given: int) -> None:
    if given == function.unsupported_arity:
        raise unsupported(f"{name.upper()} with {_arguments(given)}")
    if given != function.arity and not (function.counts and not given):
        raise Error(f"{name.upper()} takes {_arguments(function.arity)}, not {given}")


def _arguments(count: int) -> str:
    return {1: "one argument", 2: "two arguments"}.get(count, f"{count} arguments")
