"""Bind FROM: tables, derived tables and joins, in the order written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.expressions import call
from joinshuffle.plan.expressions import Column, Expr, conjuncts
from joinshuffle.plan.hints import Hint
from joinshuffle.plan.nodes import Join, JoinKind, Query, Scan
from joinshuffle.plan.source import Source
from joinshuffle.plan.types import engine_type
from joinshuffle.sql.scalars import ScalarBinder
from joinshuffle.sql.scope import Field, Relation, Resolver, Scope, UnknownNameError
from joinshuffle.sql.suggestions import suggestion
from joinshuffle.sql.syntax import expect_only, name_of, offset, unsupported, unsupported_node

Value = TypeVar("Value", bound=Expr)


@dataclass(frozen=True)
class FromBinder:
    """Binds the FROM clause of one query block."""

    resolve: Resolver
    table_names: Sequence[str]  # to suggest for a misspelt one
    ctes: Mapping[str, Callable[[], Query]]  # in lower case; each call binds the CTE afresh
    bind_query: Callable[[exp.Expr], Query]
    block_hints: tuple[Hint, ...]  # for every join of the block
    join_hints: Mapping[int, Hint]

    def bind(self, first: exp.Expr, joins: Sequence[exp.Join]) -> Relation:
        return self._join_all(self._item(first), joins)

    def _join_all(self, current: Relation, joins: Sequence[exp.Join]) -> Relation:
        """sqlglot lists commas and joins alike, but a comma binds looser."""
        before_comma: Relation | None = None
        for node in joins:
            if offset(node) is None:
                expect_only(node, "this")
                before_comma = self._product(before_comma, current)
                current = self._item(node.this)
            else:
                current = self._join(node, current, before_comma.scope if before_comma else Scope())
        return self._product(before_comma, current)

    def _product(self, left: Relation | None, right: Relation) -> Relation:
        if left is None:
            return right
        return Relation(Join(JoinKind.INNER, left.plan, right.plan, (), self.block_hints), left.scope + right.scope)

    def _item(self, node: exp.Expr) -> Relation:
        if not isinstance(node, exp.Table | exp.Subquery):
            raise unsupported_node(node)
        expect_only(node, "this", "alias", "joins")
        alias, names = table_alias(node.args.get("alias"))
        if isinstance(node, exp.Table):
            relation = self._table(node.this, alias, names)
        elif isinstance(node.this, exp.Table | exp.Subquery):
            relation = self._item(node.this)
            if alias:
                columns = [(field.name, field.value) for field in relation.scope.fields]
                relation = Relation(relation.plan, _named(alias, names, columns))
        else:
            query = self.bind_query(node.this)
            relation = Relation(query.plan, _named(alias, names, query.outputs))
        return self._join_all(relation, node.args.get("joins") or ())

    def _table(self, node: exp.Expr, alias: str | None, names: Sequence[str]) -> Relation:
        if not isinstance(node, exp.Identifier):
            raise unsupported_node(node)
        if bind_cte := self.ctes.get(node.name.lower()):
            query = bind_cte()
            return Relation(query.plan, _named(alias or node.name, names, query.outputs))
        found = self.resolve(node.name)
        if found is None:
            raise Error(f'unknown table "{node.name}"{suggestion(node.name, [*self.ctes, *self.table_names])}')
        table, source = found
        alias = alias or table
        fields = tuple((_column(source, field, alias), field.name) for field in source.schema)
        scope = _named(alias, names, [(name, column) for column, name in fields])
        return Relation(Scan(table, alias, source, fields), scope)

    def _join(self, node: exp.Join, left: Relation, before_comma: Scope) -> Relation:
        if node.method:
            raise unsupported(f"{node.method} JOIN")
        expect_only(node, "this", "side", "kind", "on", "using")
        kind = _kind(node)
        right = self._item(node.this)
        scope = left.scope + right.scope
        conditions: tuple[Expr, ...] = ()
        if using := node.args.get("using"):
            conditions, scope = _using(kind, [name_of(name) for name in using], left.scope, right.scope)
        elif on := node.args.get("on"):
            conditions = _on(on, scope, before_comma)
        if not (kind.emits_left and kind.emits_right):
            scope = left.scope if kind.emits_left else right.scope
        hints = self.block_hints + tuple(hint for start, hint in self.join_hints.items() if start == offset(node))
        return Relation(Join(kind, left.plan, right.plan, conditions, hints), scope)


def _column(source: Source, field: pa.Field, alias: str) -> Column:
    categories = source.categories(field.name) if pa.types.is_dictionary(field.type) else None
    return Column(field.name, engine_type(field.type), alias, field.type, categories)


def table_alias(node: exp.TableAlias | None) -> tuple[str | None, list[str]]:
    """The name and the column names of `AS name (a, b)`."""
    if node is None:
        return None, []
    expect_only(node, "this", "columns")
    if node.this is None:
        raise Error("a list of column names must follow a table's alias")
    return name_of(node.this), [name_of(column) for column in node.columns]


def renamed(table: str | None, names: Sequence[str], columns: Sequence[tuple[str, Value]]) -> list[tuple[str, Value]]:
    """The columns, of which the first take the given names."""
    if len(names) > len(columns):
        raise Error(f'table "{table}" has {len(columns)} columns, but {len(names)} names are given for them')
    return [(names[index] if index < len(names) else name, value) for index, (name, value) in enumerate(columns)]


def _named(alias: str | None, names: Sequence[str], columns: Sequence[tuple[str, Expr]]) -> Scope:
    return Scope.of_table(alias, renamed(alias, names, columns))


def _kind(node: exp.Join) -> JoinKind:
    if node.kind in ("SEMI", "ANTI"):
        return JoinKind[f"{node.side or 'LEFT'}_{node.kind}"]
    return JoinKind[node.side or "INNER"]


def _on(node: exp.Expr, scope: Scope, before_comma: Scope) -> tuple[Expr, ...]:
    try:
        return conjuncts(ScalarBinder(scope, "ON").condition(node))
    except UnknownNameError:
        if not before_comma.fields:
            raise
    ScalarBinder(before_comma + scope, "ON").condition(node)  # raises if the name is unknown there as well
    raise unsupported("an ON that uses a table from before a comma (write CROSS JOIN for the comma)")


def _using(kind: JoinKind, names: Sequence[str], left: Scope, right: Scope) -> tuple[tuple[Expr, ...], Scope]:
    """The equalities, and a scope where each pair of columns is one, in the place of the left one."""
    pairs = {_using_field(left, name, "left"): _using_field(right, name, "right") for name in names}
    conditions = tuple(part for a, b in pairs.items() for part in conjuncts(call("=", a.value, b.value)))
    fields = [_merged(kind, field, pairs[field]) if field in pairs else field for field in left.fields]
    fields += [field for field in right.fields if field not in pairs.values()]
    return conditions, Scope(tuple(fields), left.qualified + right.qualified)


def _using_field(scope: Scope, name: str, side: str) -> Field:
    try:
        return scope.find(name)
    except Error as error:
        raise Error(f"USING ({name}), on the {side} side of the join: {error}") from None


def _merged(kind: JoinKind, left: Field, right: Field) -> Field:
    if kind == JoinKind.FULL:
        return Field(left.name, call("coalesce", left.value, right.value))
    return right if kind == JoinKind.RIGHT else left
