"""Compute over frames the aggregates that cannot be merged from parts, such as MEDIAN or any with DISTINCT.

Each distinct frame is joined to its rows and grouped as by GROUP BY. The results are then joined to the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from joinshuffle.expressions import call
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import Column, Expr, conjunction, conjuncts, substitute
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Join, Project, Shared, new_shared_key
from joinshuffle.sql.bind.groups.grouping import Grouping
from joinshuffle.sql.bind.sort_terms import Ordering
from joinshuffle.sql.decorrelate.correlation import parameters_in
from joinshuffle.sql.decorrelate.projection import Projection
from joinshuffle.sql.decorrelate.sharing import repeatable
from joinshuffle.sql.decorrelate.subqueries import projected


@dataclass(frozen=True)
class BoundAggregate:
    name: str
    arguments: tuple[Expr, ...]
    distinct: bool
    where: Expr | None
    order: tuple[Ordering, ...]

    def mapped(self, rewrite: Callable[[Expr], Expr]) -> BoundAggregate:
        order = tuple(replace(key, value=rewrite(key.value)) for key in self.order)
        where = self.where and rewrite(self.where)
        return replace(self, arguments=tuple(map(rewrite, self.arguments)), where=where, order=order)

    def added_to(self, grouping: Grouping) -> Expr:
        return grouping.aggregate(self.name, self.arguments, distinct=self.distinct, where=self.where, order=self.order)


@dataclass(frozen=True)
class Span:
    """These columns hold a row's number in its partition, and the numbers at which its frame starts and ends."""

    number: Column
    start: Column
    end: Column


def with_frame_groups(
    plan: Node, partition: Sequence[Expr], span: Span | None, wanted: Mapping[Column, BoundAggregate]
) -> Node:
    """Returns the plan with the wanted columns. With no `span`, each frame is a whole partition."""
    inputs = Projection(plan.columns)
    keys = [*map(inputs.add, partition), *((span.start, span.end) if span else ())]
    wanted = {c: each.mapped(lambda v: inputs.add(v) if v.columns else v) for c, each in wanted.items()}
    rows = projected(plan, inputs)
    rows = repeatable(rows) if parameters_in(rows) else Shared(rows, new_shared_key(), "window", rows.columns)
    members, in_members = fresh_copy(rows)
    wanted = {column: each.mapped(partial(substitute, replacements=in_members)) for column, each in wanted.items()}
    groups = [in_members[key] for key in keys]
    if span:
        frames, in_frames = fresh_copy(Aggregate(rows, tuple(keys), ()))
        number, (*sections, start, end) = in_members[span.number], (in_frames[key] for key in keys)
        inside = *_same(sections, groups[:-2]), call("<=", start, number), call("<", number, end)
        members, groups = Join(JoinKind.LEFT, frames, members, inside), [*sections, start, end]
        wanted = {column: _over_members(each, number) for column, each in wanted.items()}
    grouping = Grouping("a window")
    for key in groups:
        grouping.add_key(key)
    results = {column: each.added_to(grouping) for column, each in wanted.items()}
    totals = Project.adding(grouping.over(members), *((column, grouping.lift(v)) for column, v in results.items()))
    return Join(JoinKind.INNER, rows, totals, _same(keys, groups))


def _over_members(aggregate: BoundAggregate, number: Column) -> BoundAggregate:
    """Leaves out the row of NULLs that stands for an empty frame, and takes the others in the window's order."""
    where = conjunction([call("not", call("is_null", number)), *filter(None, [aggregate.where])])
    order = aggregate.order or (() if aggregate.distinct else (Ordering(number, False, False),))
    return replace(aggregate, where=where, order=order)


def _same(first: Sequence[Column], second: Sequence[Column]) -> tuple[Expr, ...]:
    return tuple(part for pair in zip(first, second, strict=True) for part in conjuncts(call("<=>", *pair)))
