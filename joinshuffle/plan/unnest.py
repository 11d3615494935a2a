"""This is the node that makes rows of the items of lists, and of the terms of series."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from joinshuffle.common.caching import cached_property
from joinshuffle.plan.expressions import Column, Expr, substitute
from joinshuffle.plan.node_base import Renaming, Traits, Unary


@dataclass(frozen=True)
class Expansion:
    """An expansion gives a sequence of values for each row: the items of one list, or the terms of a series."""

    column: Column
    arguments: tuple[Expr, ...]  # the list, or the start, stop and step
    series: str | None = None  # the name of the series' function. Its terms are never gathered into a list.


@dataclass(frozen=True, eq=False)
class Unnest(Unary):
    """This node repeats each row once for each value of its longest expansion. Shorter ones are padded with NULLs."""

    expansions: tuple[Expansion, ...]
    ordinality: Column | None = None  # It numbers the values of each row, from 1.
    is_outer: bool = False  # If this is true, a row with no values is kept, with NULLs.

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        numbers = (self.ordinality,) if self.ordinality else ()
        return (*self.child.columns, *(expansion.column for expansion in self.expansions), *numbers)

    @property
    def expressions(self) -> Sequence[Expr]:
        return [argument for expansion in self.expansions for argument in expansion.arguments]

    def map_arguments(self, rewrite: Callable[[Expr], Expr]) -> Self:
        expansions = (replace(one, arguments=tuple(map(rewrite, one.arguments))) for one in self.expansions)
        return replace(self, expansions=tuple(expansions))

    def renamed(self, new: Renaming) -> Self:
        expansions = tuple(replace(one, column=new[one.column]) for one in self.expansions)
        node = replace(self, expansions=expansions, ordinality=self.ordinality and new[self.ordinality])
        return node.map_arguments(lambda argument: substitute(argument, new))

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            groups=None,
            filterable=self.child.columns,
            keeps_empty=True,
            keeps_values=True,
            keeps_order=True,
            adds_rows=True,
            holds_rows=False,
            varies=False,
        )
