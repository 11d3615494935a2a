"""Bind a call of an aggregate, with its DISTINCT, ORDER BY, WITHIN GROUP and FILTER, or a call of GROUPING."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Expr, columns_of
from joinshuffle.sql.bind.clause_binder import ClauseBinder
from joinshuffle.sql.bind.groups.grouping import AGGREGATES, Grouping
from joinshuffle.sql.bind.sort_terms import Ordering
from joinshuffle.sql.decorrelate.correlation import Parameter, row_columns
from joinshuffle.sql.parse.syntax import expect_only, unsupported

_GROUPING = ("grouping", "grouping_id")
# These take their first argument from WITHIN GROUP, and are then the aggregate that is named here.
_ORDERED_SETS = {"percentile_cont": "quantile_cont", "percentile_disc": "quantile_disc", "mode": "mode"}


def is_aggregate(node: exp.Expr) -> bool:
    if not isinstance(node, exp.Anonymous):
        return isinstance(node, exp.Filter | exp.WithinGroup)
    return any(node.name.lower() in names for names in (AGGREGATES, _ORDERED_SETS, _GROUPING))


@dataclass(frozen=True)
class WrittenAggregate:
    """Holds the parts of a call, before they are bound."""

    name: str
    arguments: Sequence[exp.Expr]
    distinct: bool
    order: Sequence[exp.Expr]
    where: exp.Expr | None

    @staticmethod
    def of(node: exp.Expr) -> WrittenAggregate:
        node, where = _without_filter(node)
        function, within = _without_within_group(node)
        if not isinstance(function, exp.Anonymous):
            raise Error("FILTER and WITHIN GROUP follow an aggregate, as in COUNT(*) FILTER (WHERE a > 0)")
        name = function.name.lower()
        if not is_aggregate(function):
            raise unsupported(f"{name.upper()} as an aggregate")
        expect_only(function, "this", "expressions")
        nodes, order = _without_order(function.expressions)
        distinct = len(nodes) == 1 and isinstance(nodes[0], exp.Distinct)
        if distinct:
            expect_only(nodes[0], "expressions")
            nodes = nodes[0].expressions
        elif name == "count" and len(nodes) == 1 and isinstance(nodes[0], exp.Star):
            expect_only(nodes[0])
            nodes = []
        if within and order:
            raise Error(f"{name.upper()} cannot have both ORDER BY and WITHIN GROUP")
        if name in _ORDERED_SETS and (within or name not in AGGREGATES):
            if len(within) != 1 or len(nodes) != AGGREGATES[_ORDERED_SETS[name]].parameters[0]:
                fraction = "" if name == "mode" else "fraction"
                raise Error(f"write {name.upper()}({fraction}) WITHIN GROUP (ORDER BY value)")
            name, nodes = _ORDERED_SETS[name], [within[0].this, *nodes]
        return WrittenAggregate(name, nodes, distinct, order or within, where)


def bind_aggregate(binder: ClauseBinder, node: exp.Expr, grouping: Grouping | None) -> Expr:
    """Binds the call's arguments with `binder`, and its measures in `grouping`, which is None where none is allowed."""
    written = WrittenAggregate.of(node)
    name, has_over = written.name, _has_over(node)
    arguments = [binder.bind(argument) for argument in written.arguments]
    order = [Ordering.of(binder.bind(key.this), key, "ORDER BY") for key in written.order]
    condition = None if written.where is None else binder.condition(written.where)
    read = columns_of([*arguments, *(key.value for key in order), *([condition] if condition else [])])
    is_outer = any(isinstance(column, Parameter) for column in read) and not any(map(row_columns, read))
    if is_outer and not has_over and binder.context and binder.context.outer:
        return binder.context.outer.bind(node)  # SQL makes it an aggregate of the query whose columns it reads.
    if grouping is None:
        raise Error(f"the aggregate {name.upper()} is not allowed in {binder.clause}")
    if name in _GROUPING:
        if written.distinct or order or condition or has_over:
            raise Error(f"{name.upper()} takes no DISTINCT, ORDER BY, FILTER or OVER")
        return grouping.flags(arguments)
    if written.distinct and any(key.value not in arguments for key in order):
        raise Error(f"with DISTINCT, {name.upper()} can only be ordered by its arguments")
    return grouping.aggregate(name, arguments, distinct=written.distinct, where=condition, order=order)


def _has_over(node: exp.Expr) -> bool:
    while isinstance(node.parent, exp.IgnoreNulls | exp.RespectNulls):
        node = node.parent
    return isinstance(node.parent, exp.Window) and node.arg_key == "this"


def _without_filter(node: exp.Expr) -> tuple[exp.Expr, exp.Expr | None]:
    if not isinstance(node, exp.Filter):
        return node, None
    expect_only(node, "this", "expression")
    if not isinstance(where := node.expression, exp.Where):
        raise Error("FILTER follows an aggregate, as in COUNT(*) FILTER (WHERE a > 0)")
    expect_only(where, "this")
    return node.this, where.this


def _without_within_group(node: exp.Expr) -> tuple[exp.Expr, Sequence[exp.Expr]]:
    if not isinstance(node, exp.WithinGroup):
        return node, ()
    expect_only(node, "this", "expression")
    if not isinstance(order := node.expression, exp.Order):
        raise Error("WITHIN GROUP takes an ORDER BY")
    expect_only(order, "expressions")
    return node.this, order.expressions


def _without_order(nodes: Sequence[exp.Expr]) -> tuple[Sequence[exp.Expr], Sequence[exp.Expr]]:
    """Returns the arguments and the keys of their ORDER BY, which sqlglot wraps around the last argument."""
    if not nodes or not isinstance(last := nodes[-1], exp.Order):
        return nodes, ()
    expect_only(last, "this", "expressions")
    if any(isinstance(key.this, exp.Var) for key in last.expressions):
        raise unsupported("ORDER BY ALL in an aggregate")
    return [*nodes[:-1], *([last.this] if last.this else [])], last.expressions
