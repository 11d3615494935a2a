"""Bind the fields of structs that are written with dots."""

from sqlglot import exp

from joinshuffle.expressions import call, literal
from joinshuffle.plan.expressions import Expr
from joinshuffle.sql.bind.clause_binder import ClauseBinder
from joinshuffle.sql.parse.syntax import expect_only, unsupported
from joinshuffle.sql.scope import Field


def field_of(struct: Expr, name: str) -> Field:
    return Field(name, call("struct_extract", struct, literal(name)))


def fields_of(struct: Expr, table: str | None = None) -> list[Field]:
    return [Field(field.name, field_of(struct, field.name).value, table) for field in struct.type]


def dotted(binder: ClauseBinder, node: exp.Dot) -> Expr:
    expect_only(node, "this", "expression")
    if isinstance(node.expression, exp.Star):
        raise unsupported(".* after anything but the name of a table or of a column")
    if not isinstance(node.expression, exp.Identifier):
        raise unsupported("a call after a dot, as in x.f(),")
    return field_of(binder.bind(node.this), node.expression.name).value
