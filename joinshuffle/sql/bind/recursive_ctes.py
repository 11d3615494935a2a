"""Bind a CTE of WITH RECURSIVE. It has the form `anchor UNION [ALL] term`, and the anchor gives the columns' types."""

from collections.abc import Callable

from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.expressions import call, cast
from joinshuffle.plan.expressions import Column, conjuncts
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.nodes import Aggregate, Join, Query, Union
from joinshuffle.plan.recursion import Recursion, RecursionPart, Role, WorkTable, reads_work_table
from joinshuffle.plan.types import NULL
from joinshuffle.sql.bind import sets
from joinshuffle.sql.category_order import inherited
from joinshuffle.sql.decorrelate.correlation import parameters_in
from joinshuffle.sql.decorrelate.projection import Projection, require_comparable
from joinshuffle.sql.decorrelate.subqueries import projected
from joinshuffle.sql.parse.syntax import unsupported


def recursive_union(body: exp.Expr) -> exp.Union | None:
    """Returns the UNION that is the body of a CTE, or None if the body has no form that may recurse."""
    while not any(body.args.get(name) for name in ("order", "limit", "offset", "by_name")):
        if not isinstance(body, exp.Subquery) or body.args.get("with_"):
            return body if isinstance(body, exp.Union) else None
        body = body.this
    return None


def misplaced_reference(name: str) -> Error:
    return Error(
        f'the recursive CTE "{name}" must have the form "anchor UNION [ALL] term", with no ORDER BY or LIMIT on the '
        f'whole, and only the term after the last UNION may read "{name}"'
    )


def bind_recursion(
    name: str, key: int, anchor: Query, bind_term: Callable[[Callable[[], Query]], Query], *, distinct: bool
) -> Query:
    """`bind_term` is given a function that binds one use of the CTE's name inside the term."""

    def new_columns(*others: Query) -> tuple[tuple[str, Column], ...]:
        sides = zip(anchor.outputs, *map(_columns, others), strict=True)
        return tuple((label, Column(label, own.type, name, **inherited(own, *rest))) for (label, own), *rest in sides)

    def found_rows(is_cumulative: bool = False) -> Query:
        outputs = new_columns()
        return Query(WorkTable.scan(name, key, [column for _, column in outputs], is_cumulative), outputs)

    term = bind_term(found_rows)
    recurses = reads_work_table(term.plan, key)
    if recurses or all(column.type != NULL for column in _columns(anchor)):
        term = _typed_as(anchor, term, name)
    if not recurses:
        return sets.union([anchor, term], distinct=distinct)
    if parameters_in(anchor.plan) or parameters_in(term.plan):
        raise unsupported("WITH RECURSIVE that reads a column of an enclosing query")
    if distinct:
        anchor, term = _distinct(anchor), _without(_distinct(term), found_rows(is_cumulative=True))
    parts = RecursionPart(anchor.plan, Role.ANCHOR), RecursionPart(term.plan, Role.TERM)
    outputs = new_columns(term)
    union = Union(parts, tuple(column for _, column in outputs), (_columns(anchor), _columns(term)))
    return Query(Recursion(union, key, name), outputs)


def _columns(query: Query) -> tuple[Column, ...]:
    return tuple(column for _, column in query.outputs)


def _typed_as(anchor: Query, term: Query, name: str) -> Query:
    if len(anchor.outputs) != len(term.outputs):
        raise Error(f'the sides of UNION in "{name}" have {len(anchor.outputs)} and {len(term.outputs)} columns')
    projection, outputs = Projection(), []
    for (label, wanted), given in zip(anchor.outputs, _columns(term), strict=True):
        if wanted.type == NULL and given.type != NULL:
            raise Error(
                f'column "{label}" of "{name}" takes its type from the anchor, where it is NULL: '
                "write CAST(NULL AS ...) there"
            )
        outputs.append((label, projection.add(cast(given, wanted.type), label)))
    return Query(projected(term.plan, projection), tuple(outputs))


def _distinct(query: Query) -> Query:
    keys = tuple(dict.fromkeys(_columns(query)))
    for column in keys:
        require_comparable(column, "a recursive UNION on")
    return Query(Aggregate(query.plan, keys, ()), query.outputs)


def _without(new: Query, known: Query) -> Query:
    same = call("and", *(call("<=>", *pair) for pair in zip(_columns(new), _columns(known), strict=True)))
    return Query(Join(JoinKind.LEFT_ANTI, new.plan, known.plan, conjuncts(same)), new.outputs)
