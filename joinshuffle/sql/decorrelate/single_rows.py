"""Join the subqueries that give at most one row for each outer row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from joinshuffle.expressions import call, literal
from joinshuffle.expressions.aggregates.aggregate_table import measure_function
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import Column, Expr, SortKey, conjuncts
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Filter, Join, Limit, Measure, OneRow, Project, Sort, Values
from joinshuffle.plan.types import BIGINT
from joinshuffle.sql.decorrelate.correlation import Arguments, Subquery, inlined, parameters_in
from joinshuffle.sql.decorrelate.domain import correlated_nodes, zero_if_missing
from joinshuffle.sql.decorrelate.flattening import Flat, flatten
from joinshuffle.sql.decorrelate.grafting import grafted
from joinshuffle.sql.decorrelate.projection import require_comparable
from joinshuffle.sql.decorrelate.sharing import may_vary
from joinshuffle.sql.limits import check_expression, check_plan


@dataclass(frozen=True)
class Peeled:
    """Describes a plan as `SELECT values FROM core WHERE conditions`, ignoring row order and duplicates."""

    core: Node
    values: tuple[Expr, ...]
    conditions: tuple[Expr, ...]

    @staticmethod
    def of(plan: Node, outputs: Sequence[Expr]) -> Peeled:
        values, conditions = tuple(outputs), tuple[Expr, ...]()
        while isinstance(plan, Project | Filter | Sort | Aggregate):
            if isinstance(plan, Aggregate) and plan.measures:
                break
            if isinstance(plan, Filter):
                conditions = plan.conditions + conditions
            if isinstance(plan, Project):
                items = dict(plan.items)
                values = tuple(inlined(value, items) for value in values)
                conditions = tuple(inlined(condition, items) for condition in conditions)
                for value in values + conditions:
                    check_expression(value)
            plan = plan.child
        return Peeled(plan, values, conditions)

    @property
    def has_no_table(self) -> bool:
        return isinstance(self.core, Values) and self.core.rows == 1 and not self.core.columns

    @property
    def is_one_group(self) -> bool:
        return isinstance(self.core, Aggregate) and not self.core.keys


def join_single_row(outer: Node, peeled: Peeled, arguments: Arguments) -> tuple[Node, list[Expr], Expr]:
    """Joins a subquery whose core has exactly one row to the outer rows.

    It returns the joined plan, the subquery's values, and the condition under which the subquery keeps its row.
    """
    replacements = dict(arguments)
    if isinstance(peeled.core, Aggregate):
        outer, counts = _join_group(outer, peeled.core, arguments)
        replacements |= counts
    is_kept = call("and", *(inlined(condition, replacements) for condition in peeled.conditions))
    return outer, [inlined(value, replacements) for value in peeled.values], is_kept


def lateral(left: Node, right: Node, arguments: Arguments, *, is_outer: bool = False) -> Flat:
    """Decorrelates the right side of an inner join or, with `is_outer`, of a left join that has no condition.

    A SELECT without FROM only names expressions, so they are computed on the left rows. So is an UNNEST.
    """
    if arguments and (peeled := Peeled.of(right, right.columns)).has_no_table and not peeled.conditions:
        named = zip(right.columns, (inlined(value, arguments) for value in peeled.values), strict=True)
        return Flat(Project.adding(left, *named), peeled.core, ())
    if arguments and (flat := grafted(left, right, arguments, is_outer=is_outer)):
        return flat
    return flatten(left, right, arguments)


def _join_group(outer: Node, group: Aggregate, arguments: Arguments) -> tuple[Node, dict[Column, Expr]]:
    """Joins an aggregate without keys to the outer rows, and returns the join and replacements for its counts.

    An outer row with no group gets NULLs, which is right for every measure but a count.
    """
    if not correlated_nodes(group, arguments):
        return Join(JoinKind.INNER, outer, group, ()), {}
    joined = flatten(outer, group, arguments, omit_empty=True).join(JoinKind.LEFT)
    return joined, {
        m.column: zero_if_missing(m.column) for m in group.measures if measure_function(m.function).is_count
    }


def join_scalar(outer: Node, subquery: Subquery) -> tuple[Node, Expr]:
    subquery = subquery.copy()
    plan, (output,) = subquery.plan, subquery.outputs
    peeled = Peeled.of(plan, [output])
    if not parameters_in(plan) and not peeled.has_no_table:
        is_one_row = peeled.is_one_group and not peeled.conditions
        return Join(JoinKind.INNER, outer, plan if is_one_row else OneRow(plan), ()), output
    if not peeled.is_one_group and not peeled.has_no_table:
        peeled = _as_one_group(plan, output)
    outer, (value,), is_kept = join_single_row(outer, peeled, subquery.arguments)
    return outer, call("case", is_kept, value, literal(None, value.type))


def _as_one_group(plan: Node, output: Column) -> Peeled:
    """Rewrites a scalar subquery as an aggregate without keys, since the minimum of a single value is that value."""
    require_comparable(output, "a correlated subquery that gives", any_order=True)
    value, rows = Column(output.name, output.type), Column("count(*)", BIGINT)
    if first := _first_value(plan, output):
        source, function = first
        return Peeled(Aggregate(source, (), (Measure(value, function, output),)), (value,), ())
    group = Aggregate(plan, (), (Measure(value, "min", output), Measure(rows, "count", None)))
    return Peeled(group, (call("single_row", value, rows),), ())


def _first_value(plan: Node, output: Column) -> tuple[Node, str] | None:
    """Returns the input and the aggregate that do the work of `[ORDER BY ...] LIMIT 1` without a sort, or None."""
    if isinstance(plan, Project) and plan.items == ((output, output),):
        plan = plan.child  # This projection only drops the sort keys.
    if not isinstance(plan, Limit) or (plan.count, plan.offset) != (1, 0):
        return None
    if not isinstance(plan.child, Sort):
        return None if any(isinstance(node, Sort) for node in plan.walk()) else (plan.child, "min")
    rows = plan.child.child
    for key in plan.child.keys:
        if key.nulls_first:
            return None
        if key.column == output:
            return rows, _extreme(key)
        if may_vary(rows):
            return None
        rows = _tied_for_first(rows, key)
    return rows, "min"


def _extreme(key: SortKey) -> str:
    return "max" if key.descending else "min"


def _tied_for_first(rows: Node, key: SortKey) -> Node:
    """Returns the rows that tie for first place on `key`.

    NULLs sort last, so they come first only if every key is NULL.
    """
    again, renamed = fresh_copy(rows)
    first = Column(f"{_extreme(key)}({key.column.name})", key.column.type)
    extreme = Aggregate(again, (), (Measure(first, _extreme(key), renamed[key.column]),))
    tied = Join(JoinKind.LEFT_SEMI, rows, extreme, conjuncts(call("<=>", key.column, first)))
    check_plan(tied)
    return tied
