"""Bind comparisons, of values, of rows such as (a, b), and with subqueries."""

from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.expressions import call
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.types import BOOLEAN
from joinshuffle.sql.bind.clause_binder import ClauseBinder
from joinshuffle.sql.category_order import INEQUALITIES, comparable_in_order, compared, inherited
from joinshuffle.sql.decorrelate.correlation import Subquery, Use
from joinshuffle.sql.decorrelate.projection import Projection
from joinshuffle.sql.parse.syntax import expect_only, unsupported, without_parentheses

COMPARISONS: dict[type[exp.Expr], str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_OPPOSITES = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def comparison(binder: ClauseBinder, node: exp.Expr) -> Expr:
    expect_only(node, "this", "expression")
    if type(node.this) in COMPARISONS or type(node.expression) in COMPARISONS:
        raise Error("comparisons cannot be chained: join them with AND, or add parentheses")
    operator, left, right = COMPARISONS[type(node)], _row(binder, node.this), node.expression
    if isinstance(right, exp.Any | exp.All):
        expect_only(right, "this")
        quantifier, query = right.key.upper(), right.this
    elif isinstance(right, exp.Anonymous) and right.this in ("ALL", "SOME") and len(right.expressions) == 1:
        expect_only(right, "this", "expressions")  # `parse.dialect` rewrites the quantifier as a call.
        quantifier, query = right.this, right.expressions[0]
    else:
        return _compared(operator, left, _row(binder, right))
    if not isinstance(query, exp.Query | exp.Values):
        query = exp.Select(expressions=[exp.Anonymous(this="unnest", expressions=[query.copy()])])
    if quantifier != "ALL":
        return _subquery(binder, query, Use.ANY, left, operator)
    return call("not", _subquery(binder, query, Use.ANY, left, _OPPOSITES[operator]))


def null_safe(binder: ClauseBinder, node: exp.NullSafeEQ | exp.NullSafeNEQ) -> Expr:
    expect_only(node, "this", "expression")
    same = _compared("<=>", _row(binder, node.this), _row(binder, node.expression))
    return same if isinstance(node, exp.NullSafeEQ) else call("not", same)


def membership(binder: ClauseBinder, node: exp.In) -> Expr:
    expect_only(node, "this", "expressions", "query", "field")
    if container := node.args.get("field"):
        return call("contains", binder.bind(container), binder.bind(node.this))
    subjects, items = _row(binder, node.this), node.expressions
    if query := node.args.get("query"):
        return _subquery(binder, query, Use.ANY, subjects)
    if not items:
        raise Error("IN needs at least one value")
    if len(items) == 1 and isinstance(items[0], exp.Values):
        return _subquery(binder, items[0], Use.ANY, subjects)
    if len(subjects) > 1:
        return call("or", *(_compared("=", subjects, _row(binder, item)) for item in items))
    return call("in", *subjects, *map(binder.bind, items))


def exists(binder: ClauseBinder, node: exp.Exists) -> Expr:
    expect_only(node, "this")
    if not isinstance(node.this, exp.Query | exp.Values):
        raise Error("EXISTS takes a subquery")
    return _subquery(binder, node.this, Use.EXISTS)


def scalar_subquery(binder: ClauseBinder, node: exp.Expr) -> Expr:
    return _subquery(binder, node, Use.SCALAR)


def _row(binder: ClauseBinder, node: exp.Expr) -> tuple[Expr, ...]:
    node = without_parentheses(node)
    if not isinstance(node, exp.Tuple) or not node.expressions:
        return (binder.bind(node),)
    expect_only(node, "expressions")
    return tuple(map(binder.bind, node.expressions))


def _compared(operator: str, left: tuple[Expr, ...], right: tuple[Expr, ...]) -> Expr:
    if len(left) != len(right):
        raise Error(f"cannot compare a row of {len(left)} values with one of {len(right)}")
    if len(left) == 1:
        return compared(operator, *left, *right)
    if operator not in ("=", "<=>", "<>"):
        raise unsupported(f"{operator} between row values")
    return call("or" if operator == "<>" else "and", *(call(operator, *pair) for pair in zip(left, right, strict=True)))


def _subquery(
    binder: ClauseBinder, node: exp.Expr, use: Use, subjects: tuple[Expr, ...] = (), operator: str = "="
) -> Subquery:
    if binder.context is None:
        raise unsupported(f"a subquery in {binder.clause}")
    if len(subjects) > 1 and operator != "=":
        raise unsupported("ANY or ALL on a row value, other than = ANY and <> ALL,")
    outer = binder.as_outer()
    query = binder.context.bind_query(node, outer)
    outputs = () if use == Use.EXISTS else tuple(column for _, column in query.outputs)
    if use != Use.EXISTS and len(outputs) != (wanted := len(subjects) or 1):
        raise Error(f"the subquery gives {len(outputs)} columns, where {wanted} can be used")
    name, kind = (query.outputs[0][0], outputs[0].type) if use == Use.SCALAR else (use.name.lower(), BOOLEAN)
    plan = query.plan
    if operator in INEQUALITIES:
        subject, output = comparable_in_order([*subjects, *outputs])
        if output not in outputs:
            projection = Projection()
            subjects, outputs = (subject,), (projection.add(output),)
            plan = projection.over(plan)
    subquery = Subquery(
        name,
        kind,
        **(inherited(*outputs) if use == Use.SCALAR else {}),
        use=use,
        plan=plan,
        outputs=outputs,
        arguments=outer.arguments(query.plan),
        subjects=subjects,
        operator=operator,
    )
    if binder.subqueries is None:
        return subquery
    # The text is not enough: a name may be an alias in one clause and a column in another.
    return binder.subqueries.setdefault((node, use, subjects, operator, tuple(outer.read)), subquery)
