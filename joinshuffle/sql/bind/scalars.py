"""Bind expressions. Types, casts and the table of functions belong to `joinshuffle.expressions`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.expressions import call, cast, fold, interval, literal, number, to_hugeint, user_call
from joinshuffle.plan.expressions import Column, Expr, Literal
from joinshuffle.plan.types import BOOLEAN
from joinshuffle.sql.bind import comparisons, keyword_calls
from joinshuffle.sql.bind.groups.aggregate_calls import bind_aggregate, is_aggregate
from joinshuffle.sql.bind.groups.grouping import Grouping
from joinshuffle.sql.bind.over.window_calls import WINDOW_ONLY, bind_window
from joinshuffle.sql.bind.over.windowing import Windowing
from joinshuffle.sql.bind.struct_fields import dotted, field_of, fields_of
from joinshuffle.sql.bind.unnests import UNNEST_NAMES, Unnesting, misplaced
from joinshuffle.sql.category_order import category_at, compared, order_of, positions
from joinshuffle.sql.decorrelate.correlation import Context, Outer, Subquery
from joinshuffle.sql.limits import check_expression, check_expression_depth
from joinshuffle.sql.parse.syntax import expect_only, name_of, unsupported, unsupported_node, without_parentheses
from joinshuffle.sql.parse.type_names import arrow_type
from joinshuffle.sql.scope import Field, Scope, UnknownNameError

_ARITHMETIC: dict[type[exp.Expr], str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "//",
    exp.Mod: "%",
    exp.Pow: "power",
    exp.DPipe: "||",
}
_CONNECTIVES: dict[type[exp.Expr], str] = {exp.And: "and", exp.Or: "or"}
_CALLED_WITHOUT_PARENTHESES = (
    *("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"),
    *("current_user", "current_role", "current_schema", "current_catalog", "session_user"),
)


@dataclass(frozen=True)
class ScalarBinder:
    """Binds the expressions of one clause. An aggregate becomes the column of its measure in `grouping`."""

    scope: Scope
    clause: str
    context: Context | None = None  # This is None where only constants are allowed.
    grouping: Grouping | None = None  # This is None where aggregates are not allowed.
    aliases: Mapping[str, Expr] = field(default_factory=dict)  # of the select list, in lower case
    prefers_aliases: bool = False  # If this is true, an alias beats an ungrouped column of the same name.
    subqueries: dict[Hashable, Subquery] | None = None  # The block keeps its subqueries here, to recognise a repeat.
    windows: Windowing | None = None  # This is None where window functions are not allowed.
    unnests: Unnesting | None = None  # This is None outside a select list.

    def bind(self, node: exp.Expr) -> Expr:
        binder = _BINDERS.get(type(node))
        if binder is None:
            raise unsupported_node(node)
        value = binder(self, node)
        if not isinstance(node, exp.Column):
            check_expression(value)
        return value

    def condition(self, node: exp.Expr) -> Expr:
        return cast(self.bind(node), BOOLEAN)

    def lookup(self, node: exp.Column) -> Field:
        expect_only(node, "this", "table", "db", "catalog")
        if isinstance(node.this, exp.Star):
            raise Error(f"{node.table}.* can only be an item of the select list")
        first, *rest = map(name_of, node.parts)
        name = rest[0] if rest else first
        found = self.find(name, first if rest else None)
        for part in rest[1:]:
            found = field_of(found.value, part)
        return replace(found, name=name) if found.synonym == name.lower() else found

    def find(self, name: str, table: str | None) -> Field:
        """Returns the field that a name means, from the innermost query that has that name.

        `table` is the name before a dot, which may also be that of a struct.
        """
        try:
            return self.scope.find(name, table) if table else self._find_bare(name)
        except UnknownNameError:
            if table and (struct := self._struct(table)):
                return field_of(struct, name)
            if self.context and self.context.outer:
                with suppress(UnknownNameError):
                    return self.context.outer.find(name, table)
            if table and self.scope.matches(table) and not self.scope.has_table(table):
                return field_of(self.scope.find(table).value, name)  # This says why it has no such field.
            raise

    def _struct(self, name: str) -> Expr | None:
        """Returns the column or alias of this name, if there is one and it is a struct."""
        if not self.scope.matches(name) and name.lower() not in self.aliases:
            return None
        value = self._find_bare(name).value
        return value if pa.types.is_struct(value.type) else None

    def table(self, alias: str) -> list[Field]:
        """Returns the columns of the innermost table of that name, or the fields of such a struct."""
        if not self.scope.has_table(alias) and (struct := self._struct(alias)):
            return fields_of(struct, alias)
        if not self.scope.has_table(alias) and self.context and self.context.outer:
            with suppress(UnknownNameError):
                return self.context.outer.table(alias)
        return self.scope.table(alias)

    def as_outer(self) -> Outer:
        return Outer(self.find, self.table, self.bind)

    def _find_bare(self, name: str) -> Field:
        matches = self.scope.matches(name)
        if name.lower() in self.aliases and (not matches or self._prefers_alias_to(matches[0])):
            return Field(name, self.aliases[name.lower()])
        if not matches and name.lower() in _CALLED_WITHOUT_PARENTHESES:
            return Field(name, call(name.lower()))
        found = self.scope.find(name)
        # A COALESCE is named as written.
        return found if isinstance(found.value, Column) else replace(found, name=name)

    def _prefers_alias_to(self, column: Field) -> bool:
        return self.prefers_aliases and self.grouping is not None and column.value not in self.grouping.keys


def _number_or_text(_: ScalarBinder, node: exp.Literal) -> Expr:
    expect_only(node, "this", "is_string")
    return literal(node.this) if node.is_string else number(node.this)


def _negative(binder: ScalarBinder, node: exp.Neg) -> Expr:
    expect_only(node, "this")
    if isinstance(node.this, exp.Literal) and not node.this.is_string:
        return number(f"-{node.this.this}")  # The least BIGINT is not the negative of any BIGINT.
    return call("negate", binder.bind(node.this))


def _not(binder: ScalarBinder, node: exp.Not) -> Expr:
    expect_only(node, "this")
    return call("not", binder.condition(node.this))


def _negated_if(node: exp.Expr, predicate: Expr) -> Expr:
    return call("not", predicate) if node.args.get("negate") else predicate


def _connective(binder: ScalarBinder, node: exp.Connector) -> Expr:
    """Binds a chain of ANDs or ORs as one call. It does not recurse, since generated SQL has thousands of terms."""
    terms = []
    pending: list[exp.Expr] = [node]
    while pending:
        term = without_parentheses(pending.pop())
        if type(term) is type(node):
            expect_only(term, "this", "expression")
            pending += (term.expression, term.this)
        else:
            terms.append(binder.condition(term))
    return call(_CONNECTIVES[type(node)], *terms)


def _arithmetic(binder: ScalarBinder, node: exp.Expr) -> Expr:
    """Binds arithmetic. Chains such as a + b + c grow to the left, so that side is walked without recursion."""
    steps = []
    while type(node) in _ARITHMETIC:
        expect_only(node, "this", "expression", "safe")
        steps.append(node)
        node = node.this
    check_expression_depth(len(steps))
    result = binder.bind(node)
    for step in reversed(steps):
        result = call(_ARITHMETIC[type(step)], result, binder.bind(step.expression))
    return result


def _is(binder: ScalarBinder, node: exp.Is) -> Expr:
    expect_only(node, "this", "expression", "negate")
    if isinstance(node.expression, exp.Null):
        return _negated_if(node, call("is_null", binder.bind(node.this)))
    if isinstance(node.expression, exp.Boolean):
        return _negated_if(node, call("<=>", binder.condition(node.this), binder.bind(node.expression)))
    raise Error("IS must be followed by [NOT] NULL, TRUE, FALSE or DISTINCT FROM")


def _between(binder: ScalarBinder, node: exp.Between) -> Expr:
    expect_only(node, "this", "low", "high")
    value, low, high = (binder.bind(node.args[name]) for name in ("this", "low", "high"))
    return call("and", compared(">=", value, low), compared("<=", value, high))


def _like(binder: ScalarBinder, node: exp.Expr, *escape: Expr) -> Expr:
    expect_only(node, "this", "expression", "negate")
    return _negated_if(node, call(node.key, binder.bind(node.this), binder.bind(node.expression), *escape))


def _escape(binder: ScalarBinder, node: exp.Escape) -> Expr:
    expect_only(node, "this", "expression")
    if not isinstance(node.this, exp.Like | exp.ILike):
        raise Error("ESCAPE must follow LIKE or ILIKE")
    return _like(binder, node.this, binder.bind(node.expression))


def _case(binder: ScalarBinder, node: exp.Case) -> Expr:
    expect_only(node, "this", "ifs", "default")
    subject = binder.bind(node.this) if node.this else None
    arguments = []
    for branch in node.args["ifs"]:
        expect_only(branch, "this", "true")
        when = binder.condition(branch.this) if subject is None else call("=", subject, binder.bind(branch.this))
        arguments += [when, binder.bind(branch.args["true"])]
    return call("case", *arguments, binder.bind(node.args.get("default") or exp.Null()))


def _cast(binder: ScalarBinder, node: exp.Cast) -> Expr:
    expect_only(node, "this", "to", "safe")
    value, kind, safe = binder.bind(node.this), arrow_type(node.to), isinstance(node, exp.TryCast)
    result = fold(to_hugeint(value, safe)) if node.to.this is exp.DType.INT128 else cast(value, kind, safe)
    # A cast to its own type makes an ordered categorical compare by value.
    return result if order_of(result) is None else call("by_value", result)


def _function(binder: ScalarBinder, node: exp.Anonymous) -> Expr:
    expect_only(node, "this", "expressions")
    name = node.name.lower()
    if is_aggregate(node):
        return _aggregate(binder, node)
    if name in UNNEST_NAMES:
        if binder.unnests is None:
            raise misplaced(binder.clause)
        return binder.unnests.bind(binder, node)
    if name in WINDOW_ONLY:
        raise Error(f"{name.upper()} is a window function, and needs OVER")
    if any(isinstance(argument, exp.Distinct | exp.Order) for argument in node.expressions):
        raise unsupported(f"{name.upper()} as an aggregate")
    arguments = [binder.bind(argument) for argument in node.expressions]
    if name in ("hashamp", "hashbakamp"):
        if binder.context is None:
            raise unsupported(f"{name.upper()} in {binder.clause}")
        arguments.insert(0, literal(binder.context.partitions()))
    if name in ("greatest", "least") and (order := order_of(*arguments)):
        return category_at(call(name, *positions(arguments, order)), order)
    if name != "interval":
        return user_call(name, *arguments)
    match arguments:  # `parse.dialect` rewrites INTERVAL as this call.
        case [amount]:
            return interval(amount, None)
        case [amount, Literal(unit)]:
            return interval(amount, str(unit))
    raise Error("INTERVAL takes an amount and a unit, such as INTERVAL 3 DAY")


def _aggregate(binder: ScalarBinder, node: exp.Expr) -> Expr:
    return bind_aggregate(replace(binder, prefers_aliases=False), node, binder.grouping)


def _window(binder: ScalarBinder, node: exp.Window) -> Expr:
    if binder.windows is None:
        raise Error(f"a window function is not allowed in {binder.clause}")
    return bind_window(node, replace(binder, clause="another window function", windows=None), binder.windows)


def _star(_: ScalarBinder, node: exp.Star) -> Expr:
    raise Error("* can only be an item of the select list, or the argument of COUNT")


_BINDERS: dict[type[exp.Expr], Callable[[ScalarBinder, Any], Expr]] = {
    **dict.fromkeys(comparisons.COMPARISONS, comparisons.comparison),
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    **dict.fromkeys(_CONNECTIVES, _connective),
    **keyword_calls.BINDERS,
    exp.Column: lambda binder, node: binder.lookup(node).value,
    exp.Dot: dotted,
    exp.Literal: _number_or_text,
    exp.Null: lambda binder, node: literal(None),
    exp.Boolean: lambda binder, node: literal(bool(node.this)),
    exp.Paren: lambda binder, node: binder.bind(without_parentheses(node)),
    exp.Neg: _negative,
    exp.Not: _not,
    exp.NullSafeEQ: comparisons.null_safe,
    exp.NullSafeNEQ: comparisons.null_safe,
    exp.Is: _is,
    exp.Between: _between,
    exp.In: comparisons.membership,
    exp.Exists: comparisons.exists,
    exp.Subquery: comparisons.scalar_subquery,
    exp.Like: _like,
    exp.ILike: _like,
    exp.Escape: _escape,
    exp.Case: _case,
    exp.Cast: _cast,
    exp.TryCast: _cast,
    exp.Anonymous: _function,
    exp.Filter: _aggregate,
    exp.WithinGroup: _aggregate,
    exp.Window: _window,
    exp.Star: _star,
}
