"""Defines what a family of aggregates declares, and what it is given to bind a call with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.expressions import cast, procedure_call, render
from joinshuffle.expressions.aggregates.accumulator import Accumulator
from joinshuffle.plan import types
from joinshuffle.plan.expressions import TRUE, Column, Expr, Procedure


class OrderKey(NamedTuple):
    """This is a key of the ORDER BY inside an aggregate. The stored order of its value is the SQL order."""

    value: Expr
    descending: bool = False
    nulls_first: bool = False


class Measures(Protocol):
    """Describes the query block in which an aggregate is bound."""

    def measure(self, function: str, arguments: Sequence[Expr], kind: pa.DataType, distinct: bool = False) -> Column:
        """Returns the column, of type `kind`, that has this measure for each group."""

    def ranked(self, value: Expr, use: str, *, any_order: bool = False) -> tuple[Expr, Callable[[Expr], Expr]]:
        """Returns an expression whose stored order is the SQL order of `value`, and a function that undoes it."""

    def nth_least(self, value: Expr, place: Callable[[Expr], Expr], distinct: bool) -> tuple[Expr, Expr]:
        """Returns each group's value at a place in their stored order, and the number of its values.

        `place` is given that number, and counts from 1.
        """

    def frequency(self, value: Expr) -> Column:
        """Returns a column for the arguments of measures to read: how often each row's value occurs in its group."""


@dataclass(frozen=True)
class AggregateCall:
    """Describes one use of an aggregate. Its arguments are NULL in the rows that its FILTER leaves out."""

    name: str
    arguments: Sequence[Expr]
    distinct: bool
    block: Measures
    parameters: Sequence[Expr] = ()  # These are the constants after the arguments, such as a separator.
    order: Sequence[OrderKey] = ()
    where: Expr = TRUE  # An aggregate that keeps NULLs needs the FILTER itself.

    def condition(self) -> Expr:
        """Returns the only argument, which must be a BOOLEAN."""
        (value,) = self.arguments
        if value.type not in (types.BOOLEAN, types.NULL):
            raise Error(f"{self.name.upper()} needs a BOOLEAN, but {render(value)} is {types.sql_name(value.type)}")
        return cast(value, types.BOOLEAN)


@dataclass(frozen=True)
class AggregateFunction:
    bind: Callable[[AggregateCall], Expr]  # This checks the types, and gives the result in terms of measures.
    arity: int = 1
    counts: bool = False  # If true, it only asks whether its argument is NULL, and without one it counts rows.
    unsupported_arity: int | None = None  # SQL has a form with this many arguments, which is not implemented.
    parameters: tuple[int, int] = (0, 0)  # It takes at least and at most so many constants after its arguments.
    # If true, it cannot be merged over a window's frames: its state is large, or it needs its group's rows in order.
    is_holistic: bool = False
    picks_by_place: bool = False  # If true, it needs its group's rows only for `nth_least`.


@dataclass(frozen=True)
class MeasureFunction:
    """Declares how a measure is computed and merged.

    A measure's value is also its partial state. Only its rounding may depend on the order of the rows. With several
    arguments, its accumulator is given a struct of them, which is NULL where any of them is.
    """

    accumulator: Callable[[pa.DataType], Accumulator]  # It is given the stored type of the result.
    merged_by: str  # This names the measure that merges partial results into one of the same type.
    is_count: bool  # A count gives 0 for no rows, where other measures give NULL.
    width: float | None = None  # This is a result's size in bytes, if not that of the first argument.


def computed(label: str, code: Callable[..., pa.Array], arguments: Sequence[Expr], kind: pa.DataType) -> Expr:
    """Returns an expression that builds or reads a measure's state, by calling `code` with an array for each argument.

    Expressions with the same label, arguments and type are taken to be equal.
    """
    return procedure_call(Procedure(pa.scalar(label, types.TEXT), code=_Unpacking(code), label=label), arguments, kind)


@dataclass(frozen=True)
class _Unpacking:
    code: Callable[..., pa.Array]

    def __call__(self, arrays: Sequence[pa.Array]) -> pa.Array:
        return self.code(*arrays)
