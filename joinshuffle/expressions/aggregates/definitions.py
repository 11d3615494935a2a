"""What a family of aggregates declares, and what it is given to bind a call with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.expressions import cast, render
from joinshuffle.expressions.aggregates.accumulator import Accumulator
from joinshuffle.plan import types
from joinshuffle.plan.expressions import Column, Expr


class Measures(Protocol):
    """The query block in which an aggregate is bound."""

    def measure(self, function: str, arguments: Sequence[Expr], kind: pa.DataType, distinct: bool = False) -> Column:
        """The column, of type `kind`, that has this measure for each group."""

    def ranked(self, value: Expr, use: str, *, any_order: bool = False) -> tuple[Expr, Callable[[Expr], Expr]]:
        """A stand-in whose stored order is the SQL order of `value`, and the function that turns it back."""


@dataclass(frozen=True)
class AggregateCall:
    """One use of an aggregate. Its arguments are NULL in the rows that its FILTER leaves out."""

    name: str
    arguments: Sequence[Expr]
    distinct: bool
    block: Measures

    def condition(self) -> Expr:
        """The only argument, which must be a BOOLEAN."""
        (value,) = self.arguments
        if value.type not in (types.BOOLEAN, types.NULL):
            raise Error(f"{self.name.upper()} needs a BOOLEAN, but {render(value)} is {types.sql_name(value.type)}")
        return cast(value, types.BOOLEAN)


@dataclass(frozen=True)
class AggregateFunction:
    bind: Callable[[AggregateCall], Expr]  # checks the types, and gives the result in terms of measures
    arity: int = 1
    counts: bool = False  # it only asks whether its argument is NULL, and without one it counts rows
    unsupported_arity: int | None = None  # of a form that SQL has, and that is not implemented


@dataclass(frozen=True)
class MeasureFunction:
    """A measure's value is also its partial state. Only its rounding may depend on the order of the rows.

    With several arguments, its accumulator is given a struct of them, which is NULL where any of them is.
    """

    accumulator: Callable[[pa.DataType], Accumulator]  # is given the stored type of the result
    merged_by: str  # the measure that makes one result, of the same type, out of partial ones
    is_count: bool  # it gives 0 for no rows, where the others give NULL
    width: float | None = None  # the bytes of a result, if not those of its first argument
