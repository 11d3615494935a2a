"""Bind UNNEST in a select list. All those of one query block run side by side, in one Unnest node.

It comes after the block's aggregates and windows, or before them if GROUP BY reads an UNNEST.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.expressions import cast, render
from joinshuffle.expressions.functions.nested import series
from joinshuffle.plan.expressions import Column, Expr, columns_of
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.types import NULL, sql_name
from joinshuffle.plan.unnest import Expansion, Unnest
from joinshuffle.sql.bind.clause_binder import ClauseBinder
from joinshuffle.sql.bind.groups.grouping import Grouping
from joinshuffle.sql.bind.struct_fields import fields_of
from joinshuffle.sql.decorrelate.correlation import inlined, row_columns, subqueries_in
from joinshuffle.sql.decorrelate.subqueries import answered
from joinshuffle.sql.parse.syntax import expect_only, unsupported, without_parentheses
from joinshuffle.sql.scope import Field

UNNEST_NAMES = ("unnest", "unlist")
_CLAUSES = ("SELECT", "GROUP BY")


def is_call_of(node: exp.Expr, names: Sequence[str]) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() in names


def series_of(binder: ClauseBinder, node: exp.Expr) -> Expansion:
    """Binds a call of RANGE or GENERATE_SERIES without computing it, since it may have any length."""
    expect_only(node, "this", "expressions")
    bound = series.bind(node.name.lower(), [binder.bind(argument) for argument in node.expressions])
    return Expansion(Column(bound.name, bound.type.value_type), bound.args, bound.name)


def expansion_of(binder: ClauseBinder, node: exp.Expr) -> Expansion:
    """Binds a call of UNNEST on a list."""
    return _of_list(_argument(binder, node))


def _argument(binder: ClauseBinder, node: exp.Expr) -> Expansion | Expr:
    expect_only(node, "this", "expressions")
    if len(node.expressions) != 1:
        raise Error(f"UNNEST takes one list, not {len(node.expressions)}; to pair lists up, select an UNNEST of each")
    argument = without_parentheses(node.expressions[0])
    return series_of(binder, argument) if is_call_of(argument, series.NAMES) else binder.bind(argument)


def _of_list(value: Expansion | Expr) -> Expansion:
    if isinstance(value, Expansion):
        return value
    lists = cast(value, pa.large_list(NULL)) if value.type == NULL else value
    if pa.types.is_struct(lists.type):
        raise unsupported("UNNEST of a struct, other than as a whole item of the select list with no alias,")
    if not pa.types.is_large_list(lists.type):
        raise Error(f"UNNEST takes a list, but {render(lists)} is {sql_name(lists.type)}")
    return Expansion(Column(f"unnest({render(lists)})", lists.type.value_type), (lists,))


def unnested(plan: Node, expansions: Sequence[Expansion], ordinality: Column | None = None) -> Unnest:
    """Returns the plan with the expansions' columns. Their arguments may hold subqueries."""
    plan, answers = answered(plan, subqueries_in(value for one in expansions for value in one.arguments))
    return Unnest(plan, tuple(expansions), ordinality).map_arguments(lambda value: inlined(value, answers))


class Unnesting:
    """Collects the UNNESTs of one query block. Each is bound as the column that it will have."""

    def __init__(self) -> None:
        self._pending: dict[tuple[str | None, tuple[Expr, ...]], Expansion] = {}

    def __bool__(self) -> bool:
        return bool(self._pending)

    def bind(self, binder: ClauseBinder, node: exp.Expr) -> Column:
        if binder.clause not in _CLAUSES:
            raise misplaced(binder.clause)
        return self._add(expansion_of(binder, node))

    def items(self, binder: ClauseBinder, node: exp.Expr, written: str) -> list[Field]:
        """Binds an UNNEST that is a whole select item. That of a struct gives its fields, and no new rows."""
        value = _argument(binder, node)
        if not isinstance(value, Expansion) and pa.types.is_struct(value.type):
            return fields_of(value)
        return [Field(written, self._add(_of_list(value)))]

    def _add(self, expansion: Expansion) -> Column:
        if not self._columns.isdisjoint(columns_of(expansion.arguments)):
            raise Error("an UNNEST cannot read another in the same select list: put the inner one in FROM")
        return self._pending.setdefault((expansion.series, expansion.arguments), expansion).column

    @property
    def _columns(self) -> set[Column]:
        return {expansion.column for expansion in self._pending.values()}

    def below_groups(self, plan: Node, grouping: Grouping) -> Node:
        """Adds the UNNESTs that the keys read, and tells `grouping` that the others are computed after it."""
        read = columns_of(grouping.keys)
        early = [self._pending.pop(key) for key, one in list(self._pending.items()) if one.column in read]
        grouping.windowed |= self._columns
        if any(not row_columns(value) <= plan.column_set for one in early for value in one.arguments):
            raise Error("GROUP BY cannot have an UNNEST of an aggregate or of a window function")
        return _checked(plan, early, lambda value: value)

    def over(self, plan: Node, lift: Callable[[Expr], Expr]) -> Node:
        """Adds the remaining UNNESTs. `lift` rewrites an expression in terms of the plan's columns."""
        return _checked(plan, list(self._pending.values()), lift)


def misplaced(where: str) -> Error:
    return Error(f"UNNEST is not allowed in {where}: put it in FROM, or in the select list of a subquery")


def _checked(plan: Node, expansions: Sequence[Expansion], lift: Callable[[Expr], Expr]) -> Node:
    if not expansions:
        return plan
    columns = {expansion.column for expansion in expansions}
    if any(not node.reads.isdisjoint(columns) for node in plan.walk()):  # An alias may have brought one in.
        raise misplaced("a condition, an aggregate or a window function")
    return unnested(plan, [replace(one, arguments=tuple(map(lift, one.arguments))) for one in expansions])
