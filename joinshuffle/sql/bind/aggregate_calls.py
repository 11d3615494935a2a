"""Bind a call of an aggregate, with its DISTINCT and its FILTER."""

from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Expr, columns_of
from joinshuffle.sql.bind.clause_binder import ClauseBinder
from joinshuffle.sql.bind.grouping import AGGREGATES, Grouping
from joinshuffle.sql.decorrelate.correlation import Parameter, row_columns
from joinshuffle.sql.parse.syntax import expect_only, unsupported


def is_aggregate(node: exp.Expr) -> bool:
    return isinstance(node, exp.Filter) or (isinstance(node, exp.Anonymous) and node.name.lower() in AGGREGATES)


def bind_aggregate(binder: ClauseBinder, node: exp.Expr, grouping: Grouping | None) -> Expr:
    """Binds the call's arguments with `binder`, and its measures in `grouping`, which is None where none is allowed."""
    function, where = _without_filter(node)
    expect_only(function, "this", "expressions")
    name, nodes = function.name.lower(), function.expressions
    distinct = len(nodes) == 1 and isinstance(nodes[0], exp.Distinct)
    if distinct:
        expect_only(nodes[0], "expressions")
        nodes = nodes[0].expressions
    elif name == "count" and len(nodes) == 1 and isinstance(nodes[0], exp.Star):
        expect_only(nodes[0])
        nodes = []
    arguments = [binder.bind(node) for node in nodes]
    condition = None if where is None else binder.condition(where)
    read = columns_of([*arguments, *([condition] if condition else [])])
    if any(isinstance(column, Parameter) for column in read) and not any(map(row_columns, read)):
        # SQL makes it an aggregate of the outer query.
        raise unsupported(f"{name.upper()} in a subquery, over columns of the outer query only,")
    if grouping is None:
        raise Error(f"the aggregate {name.upper()} is not allowed in {binder.clause}")
    return grouping.aggregate(name, arguments, distinct=distinct, where=condition)


def _without_filter(node: exp.Expr) -> tuple[exp.Expr, exp.Expr | None]:
    if not isinstance(node, exp.Filter):
        return node, None
    expect_only(node, "this", "expression")
    function, where = node.this, node.expression
    if not isinstance(function, exp.Anonymous) or not isinstance(where, exp.Where):
        raise Error("FILTER follows an aggregate, as in COUNT(*) FILTER (WHERE a > 0)")
    if function.name.lower() not in AGGREGATES:
        raise unsupported(f"{function.name.upper()} as an aggregate")
    expect_only(where, "this")
    return function, where.this
