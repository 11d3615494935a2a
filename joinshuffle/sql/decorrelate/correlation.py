"""These placeholders stand for subqueries and outer columns while a query is bound. The finished plan has none."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from joinshuffle.common.caching import cached_property
from joinshuffle.expressions import fold, render
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import Call, Column, Expr, columns_of
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Query
from joinshuffle.sql.category_order import inherited
from joinshuffle.sql.scope import Field

Arguments = Mapping[Column, Expr]  # This maps each parameter to its value in terms of the outer rows.


class Parameter(Column):
    """A parameter stands for a value of an enclosing query. To the plan that reads it, it is a constant."""


class Use(enum.Enum):
    SCALAR = enum.auto()
    EXISTS = enum.auto()
    ANY = enum.auto()  # IN is `= ANY`, and ALL is NOT ANY of the opposite comparison


@dataclass(frozen=True, eq=False, kw_only=True)
class Subquery(Column):
    """Stands for a subquery's result for each row, until the module `subqueries` turns it into joins."""

    use: Use
    plan: Node
    outputs: tuple[Column, ...]
    arguments: Arguments
    subjects: tuple[Expr, ...] = ()  # ANY compares these with the outputs.
    operator: str = "="

    @cached_property
    def inputs(self) -> frozenset[Column]:
        return columns_of([*self.subjects, *self.arguments.values()])

    @property
    def columns(self) -> frozenset[Column]:
        return self.inputs | {self}

    def map_inputs(self, rewrite: Callable[[Expr], Expr]) -> Subquery:
        arguments = {parameter: rewrite(value) for parameter, value in self.arguments.items()}
        return replace(self, subjects=tuple(map(rewrite, self.subjects)), arguments=arguments)

    def copy(self) -> Subquery:
        """Returns the subquery with a fresh copy of its plan, since each join needs a plan of its own."""
        plan, renamed = fresh_copy(self.plan)
        return replace(self, plan=plan, outputs=tuple(renamed[column] for column in self.outputs))


class Outer:
    """Resolves the names of the enclosing query. Each value that is read through it becomes a parameter."""

    def __init__(
        self,
        find: Callable[[str, str | None], Field],
        table: Callable[[str], Sequence[Field]],
        bind: Callable[[exp.Expr], Expr],
    ) -> None:
        self._find = find
        self._table = table
        self._bind = bind
        self.read: list[Expr] = []  # This records the value that each name resolved to.
        self._parameters: dict[Expr, Parameter] = {}

    def find(self, name: str, table: str | None) -> Field:
        return self._passed(self._find(name, table))

    def table(self, alias: str) -> list[Field]:
        return [self._passed(field) for field in self._table(alias)]

    def bind(self, node: exp.Expr) -> Expr:
        """Binds an expression that belongs to the enclosing query, as an aggregate of its columns does."""
        return self._passed(Field("", self._bind(node))).value

    def _passed(self, field: Field) -> Field:
        value = field.value
        self.read.append(value)
        if isinstance(value, Parameter) or not value.columns:
            return field
        if value not in self._parameters:
            self._parameters[value] = Parameter(render(value), value.type, **inherited(value))
        return replace(field, value=self._parameters[value])

    def arguments(self, plan: Node) -> Arguments:
        """Returns the outer value of each parameter that `plan` reads from this query.

        The plan may also read parameters of queries further out, which are left out.
        """
        read = parameters_in(plan) if self._parameters else frozenset()
        return {parameter: value for value, parameter in self._parameters.items() if parameter in read}


@dataclass(frozen=True)
class Context:
    """Holds what a query block can reach beyond its own FROM."""

    bind_query: Callable[[exp.Expr, Outer | None], Query]
    outer: Outer | None
    partitions: Callable[[], int]  # This gives the number of partitions that HASHAMP uses.


def is_stand_in(value: Expr) -> bool:
    return isinstance(value, Parameter | Subquery)


def row_columns(value: Expr) -> set[Column]:
    """Returns the columns of its own query block that `value` reads, directly or through subqueries."""
    return {column for column in value.columns if not is_stand_in(column)}


def subqueries_in(values: Iterable[Expr]) -> list[Subquery]:
    """Returns the subqueries in these values, each after the subqueries that it reads."""
    found = [column for column in columns_of(values) if isinstance(column, Subquery)]
    return sorted(found, key=lambda subquery: subquery.id)


def parameters_in(plan: Node) -> frozenset[Column]:
    return frozenset(column for node in plan.walk() for column in node.reads if isinstance(column, Parameter))


def inlined(value: Expr, replacements: Mapping[Column, Expr]) -> Expr:
    """Returns `value` with columns replaced, as `substitute` does, and folds the parts that become constant."""
    if isinstance(value, Column):
        return replacements.get(value, value)
    if isinstance(value, Call) and any(column in replacements for column in value.columns):
        return fold(Call(value.name, tuple([inlined(arg, replacements) for arg in value.args]), value.type))
    return value
