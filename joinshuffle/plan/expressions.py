"""Typed scalar expressions. Two expressions are equal when they compute the same thing in the same way.

Build a `Call` with `joinshuffle.expressions.call`, which checks and casts its arguments.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa

from joinshuffle.common.caching import cached_property
from joinshuffle.plan.types import BOOLEAN, INTERVAL, result_field

_MOST_INLINED_TERMS = 48
_WHOLE = 2**29  # Arrow prints so many items of a list before it leaves any out.
_column_ids = itertools.count()


@dataclass(frozen=True)
class Column:
    """A column is one output of one plan node, and is identified by its id. Its name is only for display."""

    name: str = field(compare=False)
    type: pa.DataType = field(compare=False)
    table: str | None = field(default=None, compare=False)
    declared: pa.DataType | None = field(default=None, compare=False)  # its table's Arrow type, restored in results
    categories: pa.Array | None = field(default=None, compare=False)  # of a declared dictionary, in their order
    # An ordered column sorts by its categories. If it has none, its order is unknown.
    ordered: bool = field(default=False, compare=False)
    id: int = field(default_factory=lambda: next(_column_ids))

    def __hash__(self) -> int:
        return self.id  # planning hashes little else, and the generated method takes three times as long

    @property
    def columns(self) -> frozenset[Column]:
        return frozenset((self,))

    def twin(self) -> Column:
        """Returns a new column that differs only in its id."""
        return Column(self.name, self.type, self.table, self.declared, self.categories, self.ordered)

    def result_field(self, name: str) -> pa.Field:
        natural = result_field(name, self.type)
        if self.ordered and self.categories is None and self.declared is not None:  # a result claims no false order
            return natural.with_type(pa.dictionary(self.declared.index_type, self.declared.value_type))
        return natural if self.declared is None else natural.with_type(self.declared)


@dataclass(frozen=True)
class Literal:
    scalar: pa.Scalar  # of an engine type
    logical: pa.DataType | None = None  # its type, if that is not the scalar's

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.has_value_of(other)

    def has_value_of(self, other: Literal) -> bool:
        """To Arrow 0.0 and -0.0 are equal, but they compute other things. So floats must also be spelled alike."""
        if (self.scalar, self.logical) != (other.scalar, other.logical):
            return False
        may_have_floats = pa.types.is_floating(self.scalar.type) or pa.types.is_nested(self.scalar.type)
        return not may_have_floats or _spelled(self.scalar) == _spelled(other.scalar)

    @classmethod
    def of(cls, scalar: pa.Scalar, kind: pa.DataType) -> Self:
        return cls(scalar, None if kind == scalar.type else kind)

    @property
    def type(self) -> pa.DataType:
        return self.scalar.type if self.logical is None else self.logical

    @property
    def columns(self) -> frozenset[Column]:
        return frozenset()

    def __getstate__(self) -> dict[str, Any]:
        """Pickles these scalars as arrays. Arrow goes by their Python values, which may round or fail to load."""
        is_at_risk = self.scalar.type == INTERVAL or pa.types.is_nested(self.scalar.type)
        return vars(self) | {"scalar": pa.repeat(self.scalar, 1)} if is_at_risk else vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        scalar = state["scalar"]
        vars(self).update(state, scalar=scalar[0] if isinstance(scalar, pa.Array) else scalar)


def _spelled(scalar: pa.Scalar) -> str:
    return str(pa.repeat(scalar, 1).to_string(window=_WHOLE, container_window=_WHOLE))


@dataclass(frozen=True)
class Procedure(Literal):
    """A procedure is Python code, as the first argument of the function `procedure`. Its scalar is text that names it.

    It is given the other arguments as plain arrays. Each row's result must depend on that row alone.
    """

    code: Callable[[Sequence[pa.Array]], pa.Array] = field(kw_only=True, compare=False)
    label: str = field(kw_only=True, compare=False)  # for people


@dataclass(frozen=True)
class Call:
    """A call applies a function or operator, named as in the function table.

    `and` and `or` take any number of arguments.
    """

    name: str
    args: tuple[Expr, ...]
    type: pa.DataType

    @cached_property
    def columns(self) -> frozenset[Column]:
        return columns_of(self.args)


Expr = Column | Literal | Call


@dataclass(frozen=True)
class SortKey:
    column: Column
    descending: bool = False
    nulls_first: bool = False

    def renamed(self, new: Mapping[Column, Column]) -> SortKey:
        return SortKey(new[self.column], self.descending, self.nulls_first)

    def reversed(self) -> SortKey:
        return SortKey(self.column, not self.descending, not self.nulls_first)


TRUE = Literal(pa.scalar(True))
FALSE = Literal(pa.scalar(False))


def columns_of(expressions: Iterable[Expr]) -> frozenset[Column]:
    return frozenset().union(*(expression.columns for expression in expressions))


def substitute(expression: Expr, replacements: Mapping[Column, Expr]) -> Expr:
    """Put expressions of the same type in the place of columns."""
    if isinstance(expression, Column):
        return replacements.get(expression, expression)
    if isinstance(expression, Call) and any(column in replacements for column in expression.columns):
        return Call(expression.name, tuple(substitute(arg, replacements) for arg in expression.args), expression.type)
    return expression


def stays_small(expression: Expr, replacements: Mapping[Column, Expr]) -> bool:
    """Tells whether the expression is still small enough after `substitute`.

    Through nested projections, an expression can double in size at each level.
    """
    if not any(isinstance(replacements.get(column), Call) for column in expression.columns):
        return True
    pending, terms = [substitute(expression, replacements)], 0
    while pending and terms <= _MOST_INLINED_TERMS:
        part, terms = pending.pop(), terms + 1
        pending += part.args if isinstance(part, Call) else ()
    return terms <= _MOST_INLINED_TERMS


def conjuncts(predicate: Expr) -> tuple[Expr, ...]:
    if isinstance(predicate, Call) and predicate.name == "and":
        return tuple(part for arg in predicate.args for part in conjuncts(arg))
    return () if predicate == TRUE else (predicate,)


def conjunction(predicates: Iterable[Expr]) -> Expr:
    parts = tuple(predicates)
    if len(parts) > 1:
        return Call("and", parts, BOOLEAN)
    return parts[0] if parts else TRUE
