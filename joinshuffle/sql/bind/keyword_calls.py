"""Bind the calls that have keywords among their arguments. Each means a plain function:

EXTRACT(year FROM d)        date_part('year', d)
SUBSTRING(s FROM 1 FOR 2)   substring(s, 1, 2)
TRIM(LEADING 'x' FROM s)    ltrim(s, 'x')
POSITION('x' IN s)          strpos(s, 'x')
t AT TIME ZONE 'UTC'        timezone('UTC', t)
"""

from collections.abc import Callable
from typing import Any

from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.expressions import literal, user_call
from joinshuffle.plan.expressions import Expr
from joinshuffle.sql.bind.clause_binder import ClauseBinder
from joinshuffle.sql.parse.parameters import constant_of
from joinshuffle.sql.parse.syntax import expect_only

_TRIMS = {None: "trim", "BOTH": "trim", "LEADING": "ltrim", "TRAILING": "rtrim"}


def _arguments(binder: ClauseBinder, node: exp.Expr, *names: str) -> list[Expr]:
    return [binder.bind(node.args[name]) for name in names if node.args.get(name)]


def _extract(binder: ClauseBinder, node: exp.Extract) -> Expr:
    expect_only(node, "this", "expression")
    if not isinstance(node.this, exp.Var | exp.Literal):
        raise Error("EXTRACT takes a unit before FROM, as in EXTRACT(year FROM d)")
    return user_call("date_part", literal(node.name.lower()), binder.bind(node.expression))


def _day_of_week(binder: ClauseBinder, node: exp.DayOfWeek) -> Expr:
    """Binds EXTRACT(dow FROM d), for which sqlglot has a node of its own."""
    expect_only(node, "this", "zero_based")
    return user_call("date_part", literal("dow"), binder.bind(node.this))


def _substring(binder: ClauseBinder, node: exp.Substring) -> Expr:
    expect_only(node, "this", "start", "length")
    return user_call("substring", *_arguments(binder, node, "this", "start", "length"))


def _trim(binder: ClauseBinder, node: exp.Trim) -> Expr:
    expect_only(node, "this", "expression", "position")
    return user_call(_TRIMS[node.args.get("position")], *_arguments(binder, node, "this", "expression"))


def _position(binder: ClauseBinder, node: exp.StrPosition) -> Expr:
    """Binds POSITION, written with IN or with a comma.

    With a comma the text comes first, and sqlglot takes it for the substring. Only that form has the key `position`.
    """
    expect_only(node, "this", "substr")
    names = ("substr", "this") if "position" in node.args else ("this", "substr")
    return user_call("strpos", *_arguments(binder, node, *names))


def _at_time_zone(binder: ClauseBinder, node: exp.AtTimeZone) -> Expr:
    """Binds AT TIME ZONE. sqlglot nests a chain of them to the right, though each applies to the result before it."""
    expect_only(node, "this", "zone")
    moment, zone = binder.bind(node.this), node.args["zone"]
    while isinstance(zone, exp.AtTimeZone):
        expect_only(zone, "this", "zone")
        moment, zone = user_call("timezone", binder.bind(zone.this), moment), zone.args["zone"]
    return user_call("timezone", binder.bind(zone), moment)


BINDERS: dict[type[exp.Expr], Callable[[ClauseBinder, Any], Expr]] = {
    exp.Extract: _extract,
    exp.DayOfWeek: _day_of_week,
    exp.Substring: _substring,
    exp.Trim: _trim,
    exp.StrPosition: _position,
    exp.AtTimeZone: _at_time_zone,
    exp.Placeholder: lambda _, node: constant_of(node),
}
