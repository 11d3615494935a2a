"""Collect the GROUP BY keys and the aggregates of one query block."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.expressions import call, literal, render
from joinshuffle.expressions.aggregates.aggregate_table import AGGREGATES
from joinshuffle.expressions.aggregates.definitions import AggregateCall, AggregateFunction, OrderKey
from joinshuffle.plan import types
from joinshuffle.plan.expressions import TRUE, Column, Expr, Literal, substitute
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Project
from joinshuffle.sql.bind.groups.group_windows import GroupWindows
from joinshuffle.sql.bind.groups.grouping_sets import GroupingSets
from joinshuffle.sql.bind.groups.measures import Computation, aggregated, in_parts, only_where
from joinshuffle.sql.bind.sort_terms import Ordering
from joinshuffle.sql.category_order import category_at, order_of, positions
from joinshuffle.sql.decorrelate.correlation import row_columns
from joinshuffle.sql.decorrelate.projection import Projection, require_comparable, reuse, sortable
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
        self._sets = GroupingSets()
        self._group_windows = GroupWindows()
        self.windowed: set[Column] = set()  # These are computed after the grouping, by window functions.

    def __bool__(self) -> bool:
        return bool(self.keys or self._measures or self._sets.flags)

    def add_key(self, value: Expr, name: str | None = None) -> None:
        self.refuse_aggregates(value, self._clause)
        if not types.is_comparable(value.type) and (order := order_of(value)):  # such as the bins of pandas.cut
            (position,) = positions([value], order)
            self.add_key(position, name)
            self._bins[value] = category_at(self.keys[position], order)
            return
        require_comparable(value, self._clause)
        self.keys[value] = self._inputs.add(value, name)

    def group_by_sets(self, sets: Sequence[Collection[Expr]]) -> None:
        """Groups by each of these sets of the keys, which must all have been added."""
        self._sets.choose([{self._key(value) for value in each} for each in sets])
        self._bins = {value: substitute(category, self._sets.outputs) for value, category in self._bins.items()}

    def _key(self, value: Expr) -> Column:
        if value in self._bins and (order := order_of(value)):
            (value,) = positions([value], order)
        if value not in self.keys:
            raise Error(f"the argument {render(value)} of GROUPING must be a key of {self._clause}")
        return self.keys[value]

    def flags(self, values: Sequence[Expr]) -> Column:
        """Binds GROUPING, whose arguments are checked once the keys are known."""
        return self._sets.flag(values)

    def has_aggregate(self, value: Expr) -> bool:
        return not value.columns.isdisjoint([*self._results, *self.windowed])

    @property
    def _results(self) -> list[Column]:
        return [*self._measures.values(), *self._sets.flags.values()]

    def refuse_aggregates(self, value: Expr, where: str) -> None:
        for column in self._results:
            if column in value.columns:
                raise Error(f"the aggregate {column.name} is not allowed in {where}")
        for column in value.columns & self.windowed:
            raise Error(f"the window function {column.name} is not allowed in {where}")

    def aggregate(
        self,
        name: str,
        arguments: Sequence[Expr],
        *,
        distinct: bool = False,
        where: Expr | None = None,
        order: Sequence[Ordering] = (),
    ) -> Expr:
        for value in [*arguments, *([where] if where else []), *(key.value for key in order)]:
            self.refuse_aggregates(value, "another aggregate")
        function = AGGREGATES[name]
        _check_arity(name, function, len(arguments))
        arguments, parameters = arguments[: function.arity], arguments[function.arity :]
        for value in parameters:
            if value.columns:
                raise Error(f"{name.upper()} needs a constant as its last argument, not {render(value)}")
        if where is not None:
            arguments = only_where(where, arguments, counted=function.counts and not distinct)
        keys = [OrderKey(sortable(key.value), key.descending, key.nulls_first) for key in order]
        return function.bind(AggregateCall(name, arguments, distinct, self, parameters, keys, where or TRUE))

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

    def nth_least(self, value: Expr, place: Callable[[Expr], Expr], distinct: bool) -> tuple[Expr, Expr]:
        """A window numbers each group's values, so that a MIN can see only the one with the right number."""
        column, number, total = self._group_windows.positions(self._inputs.add(value), distinct)
        chosen = call("case", call("=", number, place(total)), column, literal(None, column.type))
        return self.measure("min", [chosen], column.type), self.measure("max", [total], types.BIGINT)

    def frequency(self, value: Expr) -> Column:
        return self._group_windows.frequency(self._inputs.add(value))

    def over(self, child: Node) -> Node:
        """Returns a plan with a row for each group. It reads `child` once."""
        wanted: Mapping[Column, Computation] = {column: each for each, column in self._measures.items()}
        keys, sets, windows = tuple(self.keys.values()), self._sets, self._group_windows
        if sets.flags and not keys:
            raise Error(f"GROUPING needs a {self._clause} with keys")
        flags = {flag: [self._key(value) for value in values or self.keys] for values, flag in sets.flags.items()}
        plan = projected(child, windows.before(self._inputs))
        if not sets:
            plan = aggregated(windows.over(plan, keys, self._inputs), keys, wanted)
            return Project.adding(plan, *((flag, literal(0, flag.type)) for flag in flags)) if flags else plan
        if not windows:  # The finest groups are found first, so that only those are repeated for each set.
            plan, wanted = in_parts(plan, keys, wanted)
        plan, keys, wanted = sets.repeated(plan, flags, wanted)
        return aggregated(windows.over(plan, keys, self._inputs), keys, wanted)

    def lift(self, value: Expr) -> Expr:
        """Rewrites `value` in terms of the Aggregate's columns, and refuses a column that is not grouped."""
        keys = {key: self._sets.outputs.get(column, column) for key, column in self.keys.items()}
        # A constant that is a key may be NULL in some sets, but an equal constant inside an expression is not.
        parts = {key: column for key, column in keys.items() if key == value or not isinstance(key, Literal)}
        lifted = reuse(value, {**parts, **self._bins})
        if ungrouped := row_columns(lifted).difference(keys.values(), self._results, self.windowed):
            column = min(ungrouped, key=lambda column: column.id)
            raise Error(f'column "{render(column)}" must be in {self._clause} or inside an aggregate')
        return lifted


def _check_arity(name: str, function: AggregateFunction, given: int) -> None:
    if given == function.unsupported_arity:
        raise unsupported(f"{name.upper()} with {_arguments(given)}")
    least, most = (function.arity + count for count in function.parameters)
    if not least <= given <= most and not (function.counts and not given):
        expected = _arguments(least) if least == most else f"{least} or {most} arguments"
        raise Error(f"{name.upper()} takes {expected}, not {given}")


def _arguments(count: int) -> str:
    return {1: "one argument", 2: "two arguments"}.get(count, f"{count} arguments")
