"""Bind a query: its CTEs, and each block's FROM. The plan follows the text; all improvement is the optimizer's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.plan.nodes import Query
from joinshuffle.sql.block import bind_block
from joinshuffle.sql.joins import FromBinder, renamed, table_alias
from joinshuffle.sql.parser import Select
from joinshuffle.sql.scope import Resolver
from joinshuffle.sql.syntax import expect_only, offset, refusing_deep_nesting, unsupported, unsupported_node

_CLAUSES = (
    "with_",
    "distinct",
    "expressions",
    "from_",
    "joins",
    "where",
    "group",
    "having",
    "order",
    "limit",
    "offset",
)


def bind(select: Select, resolve: Resolver, table_names: Iterable[str] = ()) -> Query:
    """A plan with fresh nodes and columns. An unknown table's error suggests the nearest of `table_names`."""
    with refusing_deep_nesting():
        query = _QueryBinder(select, resolve, tuple(table_names), {}).bind(select.tree)
    return replace(query, hint_log=select.hints.new_log())


@dataclass(frozen=True)
class _QueryBinder:
    statement: Select
    resolve: Resolver
    table_names: tuple[str, ...]
    ctes: Mapping[str, Callable[[], Query]]

    def bind(self, node: exp.Expr) -> Query:
        if isinstance(node, exp.Subquery):
            expect_only(node, "this")
            return self.bind(node.this)
        if not isinstance(node, exp.Select):
            raise unsupported_node(node)
        expect_only(node, *_CLAUSES)
        return self._with_ctes(node.args.get("with_"))._block(node)

    def _with_ctes(self, node: exp.With | None) -> _QueryBinder:
        """A binder that also sees these CTEs. Each of them sees those before it."""
        if node is None:
            return self
        expect_only(node, "expressions")
        binder = self
        defined = set()
        for cte in node.expressions:
            expect_only(cte, "this", "alias", "materialized")  # which cannot change an answer
            name = cte.alias.lower()
            if name in defined:
                raise Error(f'WITH defines "{cte.alias}" twice')
            defined.add(name)
            binder = replace(binder, ctes={**binder.ctes, name: partial(binder._cte, cte)})
        return binder

    def _cte(self, node: exp.CTE) -> Query:
        query = self.bind(node.this)
        name, column_names = table_alias(node.args["alias"])
        return Query(query.plan, tuple(renamed(name, column_names, query.outputs)))

    def _block(self, node: exp.Select) -> Query:
        source, start = node.args.get("from_"), offset(node)
        if start is None:  # sqlglot made it up, as it does for VALUES in a CTE
            raise unsupported("VALUES")
        if source is None:
            raise unsupported("SELECT without FROM")
        expect_only(source, "this")
        hints = self.statement.hints
        block_hints = (hints.of_block[start],) if start in hints.of_block else ()
        tables = FromBinder(self.resolve, self.table_names, self.ctes, self.bind, block_hints, hints.of_join)
        relation = tables.bind(source.this, node.args.get("joins") or ())
        return bind_block(node, relation, self.statement.select_lists[start])
