"""Bind FROM: tables, derived tables and joins, in the order written.

As in DuckDB, whatever stands to the right may read the tables to its left, with or without the word LATERAL.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from sqlglot import exp

from joinshuffle.common.spelling import suggestion
from joinshuffle.errors import Error
from joinshuffle.plan.expressions import TRUE, Expr
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.nodes import Query, Scan
from joinshuffle.plan.source import Source
from joinshuffle.sql.bind.join_conditions import common_names, joined_on, kind_of, using_keys
from joinshuffle.sql.bind.scalars import ScalarBinder
from joinshuffle.sql.bind.table_functions import table_function
from joinshuffle.sql.bound_query import FromItem
from joinshuffle.sql.decorrelate.correlation import Context, Outer
from joinshuffle.sql.decorrelate.domain import follows_left
from joinshuffle.sql.decorrelate.flattening import flatten
from joinshuffle.sql.decorrelate.single_rows import lateral
from joinshuffle.sql.hints.hint_binding import HintBinder
from joinshuffle.sql.limits import TableCount
from joinshuffle.sql.parse.hint_lifting import Hints
from joinshuffle.sql.parse.syntax import expect_only, name_of, offset, unsupported, unsupported_node
from joinshuffle.sql.scope import Relation, Resolver, Scope, View

Value = TypeVar("Value", bound=Expr)

_MODIFIERS = ("with_", "order", "limit", "offset")


@dataclass(frozen=True)
class FromBinder:
    """Binds the FROM clause of one query block."""

    resolve: Resolver
    table_names: Sequence[str]  # An error suggests one of these for a misspelt name.
    ctes: Mapping[str, Callable[[], Query]]  # The names are in lower case. Each call binds the CTE afresh.
    context: Context
    tables: TableCount
    hints: HintBinder
    written_hints: Hints
    items: list[FromItem]  # Each item is added once it is bound.

    def bind(self, first: exp.Expr, joins: Sequence[exp.Join]) -> Relation:
        return self._join_all(self._item(first), joins)

    def _join_all(self, first: Relation, joins: Sequence[exp.Join]) -> Relation:
        """Joins the remaining items of FROM to `first`.

        sqlglot lists commas and joins alike, but a comma binds looser.
        """
        commas = [index for index, node in enumerate(joins) if offset(node) is None]
        ends = [*commas, len(joins)]
        result = self._chain(first, joins[: ends[0]])
        for comma, end in zip(commas, ends[1:], strict=True):
            expect_only(joins[comma], "this")
            binder, outer = self._to_the_right_of(result)
            right = binder._chain(binder._item(joins[comma].this), joins[comma + 1 : end])
            product = lateral(result.plan, right.plan, outer.arguments(right.plan)).join(JoinKind.INNER)
            result = Relation(self.hints.join(product), result.scope + right.scope)
        return result

    def _chain(self, left: Relation, joins: Sequence[exp.Join]) -> Relation:
        for node in joins:
            left = self._join(node, left)
        return left

    def _to_the_right_of(self, left: Relation) -> tuple[FromBinder, Outer]:
        outer = ScalarBinder(left.scope, "FROM", self.context).as_outer()
        return replace(self, context=replace(self.context, outer=outer)), outer

    def _item(self, node: exp.Expr) -> Relation:
        if isinstance(node, exp.Values):
            expect_only(node, "expressions", "alias", "joins")
        elif isinstance(node, exp.Table | exp.Subquery):
            expect_only(node, "this", "alias", "joins", *(_MODIFIERS if _has_modifiers(node) else ()))
        else:
            raise unsupported_node(node)
        alias, names = table_alias(node.args.get("alias"))
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Anonymous):
            relation = self._function(node.this, alias, names)
            alias = relation.scope.fields[0].table
        elif isinstance(node, exp.Table) and not isinstance(node.this, exp.Values):
            relation = self._table(node.this, alias, names)
            alias = alias or node.this.name
        elif isinstance(node.this, exp.Table | exp.Subquery) and not _has_modifiers(node):
            relation = self._item(node.this)
            if alias:
                columns = [(field.name, field.value) for field in relation.scope.fields]
                relation = Relation(relation.plan, _named(alias, names, columns))
            else:  # The parentheses only group.
                return self._join_all(relation, node.args.get("joins") or ())
        else:
            query = self.context.bind_query(_query_of(node), self.context.outer)
            relation = Relation(query.plan, _named(alias, names, query.outputs))
        self.items.append(_from_item(node, alias, relation))
        relation = replace(relation, plan=self.hints.table(alias, relation.plan))
        return self._join_all(relation, node.args.get("joins") or ())

    def _table(self, node: exp.Expr, alias: str | None, names: Sequence[str]) -> Relation:
        if not isinstance(node, exp.Identifier):
            raise unsupported_node(node)
        if bind_cte := self.ctes.get(node.name.lower()):
            query = bind_cte()
            return Relation(query.plan, _named(alias or node.name, names, query.outputs))
        found = find_table(self.resolve, node.name, [*self.ctes, *self.table_names])
        self.tables.add()
        alias = alias or found[0]
        query = read_table(*found, alias)
        return Relation(query.plan, _named(alias, names, query.outputs))

    def _function(self, node: exp.Anonymous, alias: str | None, names: Sequence[str]) -> Relation:
        """Binds a table function. As in DuckDB, an alias with no list of names also names the first column."""
        self.tables.add()
        query = table_function(ScalarBinder(Scope(), "a table function", self.context), node, alias)
        own = query.outputs[0][0]
        first, *others = _named(alias or own, names or [alias or own], query.outputs).fields
        fields = (first if names else replace(first, synonym=own), *others)
        return Relation(query.plan, Scope(fields, fields))

    def _join(self, node: exp.Join, left: Relation) -> Relation:
        expect_only(node, "this", "method", "side", "kind", "on", "using")
        kind = kind_of(node)
        binder, outer = self._to_the_right_of(left)
        right = binder._item(node.this)
        arguments = outer.arguments(right.plan)
        if arguments and (not kind.is_pairwise or not follows_left(kind)):
            raise unsupported("a RIGHT, FULL or ASOF join whose right side reads its left side")
        condition, scope = self._condition(node, kind, left.scope, right.scope)
        if not (kind.emits_left and kind.emits_right):
            scope = left.scope if kind.emits_left else right.scope
        is_plain = kind is JoinKind.INNER or (kind is JoinKind.LEFT and condition == TRUE)
        decorrelate = partial(lateral, is_outer=kind is JoinKind.LEFT) if is_plain else flatten
        flat = decorrelate(left.plan, right.plan, arguments)
        join = self.hints.join(flat.join(kind), self.written_hints.at(offset(node)))
        return Relation(joined_on(join, condition), scope)

    def _condition(self, node: exp.Join, kind: JoinKind, left: Scope, right: Scope) -> tuple[Expr, Scope]:
        if node.method == "NATURAL":
            return using_keys(kind, common_names(left, right), left, right)
        if using := node.args.get("using"):
            return using_keys(kind, [name_of(name) for name in using], left, right)
        scope, on = left + right, node.args.get("on")
        return ScalarBinder(scope, "ON", self.context).condition(on) if on else TRUE, scope


def _from_item(node: exp.Expr, name: str | None, relation: Relation) -> FromItem:
    alias = node.args.get("alias")
    written = alias.this if alias else node.this
    is_function = isinstance(node.this, exp.Anonymous)
    name_at = written.meta.get("start") if isinstance(written, exp.Identifier) and not is_function else None
    columns = tuple((field.name, field.value) for field in relation.scope.fields)
    return replace(FromItem.of(name, relation.plan, columns), name_at=name_at, has_alias=alias is not None)


def find_table(resolve: Resolver, name: str, known: Sequence[str]) -> tuple[str, Source | View]:
    if (found := resolve(name)) is None:
        raise Error(f'unknown table "{name}"{suggestion(name, known)}')
    return found


def read_table(table: str, source: Source | View, alias: str) -> Query:
    if isinstance(source, View):
        return source.bind()
    scan = replace(Scan.of(table, alias, source), is_registered=True)
    return Query(scan, tuple((name, column) for column, name in scan.fields))


def _has_modifiers(node: exp.Expr) -> bool:
    return isinstance(node, exp.Subquery) and any(node.args.get(name) for name in _MODIFIERS)


def _query_of(node: exp.Expr) -> exp.Expr:
    """Returns the query of a derived table, without the alias and the joins that sqlglot keeps in the same node."""
    if not isinstance(node, exp.Values) and not _has_modifiers(node):
        query: exp.Expr = node.this
        return query
    bare = type(node)()
    bare.args = {name: value for name, value in node.args.items() if name not in ("alias", "joins")}
    return bare


def table_alias(node: exp.TableAlias | None) -> tuple[str | None, list[str]]:
    """Returns the name and the column names of `AS name (a, b)`."""
    if node is None:
        return None, []
    expect_only(node, "this", "columns")
    if node.this is None:
        raise Error("a list of column names must follow a table's alias")
    return name_of(node.this), [name_of(column) for column in node.columns]


def renamed(table: str | None, names: Sequence[str], columns: Sequence[tuple[str, Value]]) -> list[tuple[str, Value]]:
    """Returns the columns, with the first ones renamed to `names`."""
    if len(names) > len(columns):
        raise Error(f'table "{table}" has {len(columns)} columns, but {len(names)} names are given for them')
    return [(names[index] if index < len(names) else name, value) for index, (name, value) in enumerate(columns)]


def _named(alias: str | None, names: Sequence[str], columns: Sequence[tuple[str, Expr]]) -> Scope:
    return Scope.of_table(alias, renamed(alias, names, columns))
