"""Bind a query: its CTEs, its set operations, and each block's FROM.

The plan follows the text; all improvement is the optimizer's.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any

from sqlglot import exp

from joinshuffle.errors import Error, deep_recursion
from joinshuffle.plan.hints import HintLog
from joinshuffle.plan.nodes import Query, Shared, new_shared_key
from joinshuffle.plan.recursion import Recursion
from joinshuffle.sql.bind import sets
from joinshuffle.sql.bind.block import bind_block, bind_modifiers
from joinshuffle.sql.bind.from_clause import FromBinder, renamed, table_alias
from joinshuffle.sql.bind.recursive_ctes import bind_recursion, misplaced_reference, recursive_union
from joinshuffle.sql.bind.scalars import ScalarBinder
from joinshuffle.sql.bound_query import BoundQuery, FromItem
from joinshuffle.sql.decorrelate.correlation import Context, Outer, parameters_in
from joinshuffle.sql.hints.hint_binding import HintBinder
from joinshuffle.sql.limits import TableCount, check_cte_count, check_nesting, check_plan
from joinshuffle.sql.parse.block_hints import BlockHints
from joinshuffle.sql.parse.hint_lifting import Hints
from joinshuffle.sql.parse.parser import Parsed, Select
from joinshuffle.sql.parse.syntax import expect_only, offset, unsupported_node
from joinshuffle.sql.scope import Relation, Resolver, Scope

_MODIFIERS = ("with_", "order", "limit", "offset")
_CLAUSES = ("distinct", "expressions", "from_", "joins", "where", "group", "having", "windows", "qualify", *_MODIFIERS)


def bind(
    select: Select, resolve: Resolver, table_names: Iterable[str] = (), partitions: Callable[[], int] = lambda: 1
) -> BoundQuery:
    """Returns a plan with fresh nodes and columns. An unknown table's error suggests the nearest of `table_names`.

    `partitions` gives the number that HASHAMP counts with.
    """
    binder = PlanBinder(table_names, partitions)
    with deep_recursion():
        return binder.finished(binder.context(select, resolve).bind_query(select.tree, None))


class PlanBinder:
    """Holds what the texts that make up one plan share: the hint log, the settings and the count of tables."""

    def __init__(self, table_names: Iterable[str], partitions: Callable[[], int]) -> None:
        self.hint_log = HintLog()
        self.settings: dict[str, Any] = {}
        self._table_names, self._partitions, self._tables = tuple(table_names), partitions, TableCount()
        self._hinted: list[_QueryBinder] = []
        self._from_items: list[FromItem] = []

    def add_hints(self, hints: Hints) -> None:
        self.hint_log.extend(hints.new_log())
        self.settings |= hints.settings

    def context(self, parsed: Parsed, resolve: Resolver) -> Context:
        """Records the hints of a parsed text, and returns the context that binds its queries."""
        self.add_hints(parsed.hints)
        binder = _QueryBinder(
            parsed, resolve, self._table_names, self._partitions, self.hint_log, self._from_items, tables=self._tables
        )
        if parsed.hints.of_block or parsed.hints.modifiers or parsed.hints.brackets:
            self._hinted.append(binder)
        return Context(lambda node, outer: replace(binder, outer=outer).bind(node), None, self._partitions)

    def finished(self, query: Query) -> BoundQuery:
        for binder in self._hinted:
            _refuse_unread_hints(binder.statement, binder.bound_blocks, self.hint_log)
        check_plan(query.plan)
        return BoundQuery(
            query.plan,
            query.outputs,
            self.hint_log,
            settings=self.settings,
            checks=query.checks,
            from_items=tuple(self._from_items),
        )


def _refuse_unread_hints(select: Parsed, bound_blocks: Set[int | None], log: HintLog) -> None:
    for node in select.tree.walk():
        block = node.parent_select if isinstance(node, exp.Join) else node
        if (
            isinstance(node, exp.Select | exp.Join)
            and isinstance(block, exp.Select)
            and offset(block) not in bound_blocks
        ):
            for hint in select.hints.at(offset(node)):
                log.refuse(hint, "it is in a CTE that is never used")


@dataclass(frozen=True)
class _QueryBinder:
    statement: Parsed
    resolve: Resolver
    table_names: tuple[str, ...]
    partitions: Callable[[], int]
    hint_log: HintLog
    from_items: list[FromItem]
    bound_blocks: set[int | None] = field(default_factory=set)  # by the offset of their SELECT
    # Each function takes the nesting depth at which its CTE is used.
    ctes: Mapping[str, Callable[[int], Query]] = field(default_factory=dict)
    outer: Outer | None = None
    depth: int = 0
    tables: TableCount = field(default_factory=TableCount)
    # These are by the id of the syntax node.
    cte_keys: defaultdict[int, int] = field(default_factory=lambda: defaultdict(new_shared_key))

    def bind(self, node: exp.Expr) -> Query:
        binder = self._with_ctes(node.args.get("with_"))
        if isinstance(node, exp.Select):
            return binder._block(node)
        if isinstance(node, exp.SetOperation):
            return binder._set_operations(node)
        if isinstance(node, exp.Values):
            expect_only(node, "expressions", *_MODIFIERS)
            return bind_modifiers(node, binder._values(node))
        if isinstance(node, exp.Subquery):
            expect_only(node, "this", *_MODIFIERS)
            return bind_modifiers(node, binder.bind(node.this))
        raise unsupported_node(node)

    @property
    def _context(self) -> Context:
        return Context(self._nested, self.outer, self.partitions)

    def _nested(self, node: exp.Expr, outer: Outer | None) -> Query:
        check_nesting(self.depth + 1)
        return replace(self, outer=outer, depth=self.depth + 1).bind(node)

    def _with_ctes(self, node: exp.With | None) -> _QueryBinder:
        """Returns a binder that also sees these CTEs. Each of them sees those before it."""
        if node is None:
            return self
        expect_only(node, "expressions", "recursive")
        check_cte_count(len(self.ctes) + len(node.expressions))
        binder = self
        defined = set()
        for cte in node.expressions:
            expect_only(cte, "this", "alias", "materialized")
            name = cte.alias.lower()
            if name in defined:
                raise Error(f'WITH defines "{cte.alias}" twice')
            defined.add(name)
            binder = binder._seeing(name, partial(binder._cte, cte, bool(node.args.get("recursive"))))
        return binder

    def _seeing(self, name: str, bind_cte: Callable[[int], Query]) -> _QueryBinder:
        return replace(self, ctes={**self.ctes, name.lower(): bind_cte})

    def _cte(self, node: exp.CTE, may_recurse: bool, depth: int) -> Query:
        binder = replace(self, depth=depth)
        query = binder._recursive(node) if may_recurse else binder._nested(node.this, self.outer)
        name, column_names = table_alias(node.args["alias"])
        plan = query.plan
        is_shared_already = isinstance(plan, Recursion) and plan.key == self.cte_keys[id(node)]
        if not is_shared_already and (self.outer is None or not parameters_in(plan)):
            columns = tuple(dict.fromkeys(column for _, column in query.outputs))
            plan = Shared(plan, self.cte_keys[id(node)], node.alias, columns, bool(node.args.get("materialized")))
        return Query(plan, tuple(renamed(name, column_names, query.outputs)))

    def _recursive(self, node: exp.CTE) -> Query:
        name, union = node.alias, recursive_union(node.this)

        def refuse(_: int) -> Query:
            raise misplaced_reference(name)

        # As in DuckDB, the name means an outer table or CTE wherever it cannot mean the CTE itself.
        outside = self if name.lower() in self.ctes or self.resolve(name) else self._seeing(name, refuse)
        if union is None:
            is_limited_union = isinstance(node.this.unnest(), exp.Union)
            return (self._seeing(name, refuse) if is_limited_union else outside)._nested(node.this, self.outer)
        expect_only(union, "this", "expression", "distinct", "with_")

        def side(binder: _QueryBinder, operand: exp.Expr) -> Query:
            check_nesting(self.depth + 1)
            return replace(binder, depth=self.depth + 1)._with_ctes(union.args.get("with_"))._operand(operand)

        anchor = side(outside, union.this)
        anchor = replace(anchor, outputs=tuple(renamed(*table_alias(node.args["alias"]), anchor.outputs)))
        return bind_recursion(
            name,
            self.cte_keys[id(node)],
            anchor,
            lambda found_rows: side(self._seeing(name, lambda _: found_rows()), union.expression),
            distinct=union.args["distinct"],
        )

    def _block(self, node: exp.Select) -> Query:
        expect_only(node, *_CLAUSES)
        start = offset(node)  # This is None for the `SELECT *` that sqlglot puts around some VALUES.
        written_items = ["*"] if start is None else self.statement.select_lists.get(start, ["*"])
        block_hints = None if start is None else self.statement.hints.of_block.get(start)
        hints = HintBinder(block_hints or BlockHints(), self.hint_log)
        self.bound_blocks.add(start)
        source = self._from(node, hints)
        query = bind_block(node, replace(source, plan=hints.ordered(source.plan)), written_items, self._context)
        return replace(query, plan=hints.finished(query.plan))

    def _from(self, node: exp.Select, hints: HintBinder) -> Relation:
        source, joins = node.args.get("from_"), node.args.get("joins") or ()
        if source is None:
            if joins:
                raise Error("a join needs FROM before it")
            self.tables.add()
            return Relation(sets.no_table(), Scope())
        expect_only(source, "this")
        ctes = {name: partial(bind_cte, self.depth) for name, bind_cte in self.ctes.items()}
        items: list[FromItem] = []
        tables = FromBinder(
            self.resolve, self.table_names, ctes, self._context, self.tables, hints, self.statement.hints, items
        )
        relation = tables.bind(source.this, joins)
        self.from_items.extend(replace(item, block=offset(node)) for item in items)
        return relation

    def _values(self, node: exp.Values) -> Query:
        scalars = ScalarBinder(Scope(), "VALUES", self._context)
        rows = []
        for row in node.expressions:
            expect_only(row, "expressions")
            rows.append([scalars.bind(value) for value in row.expressions])
        return sets.values(rows, self.tables)

    def _set_operations(self, last: exp.SetOperation) -> Query:
        """Binds a chain of set operations, and merges consecutive UNIONs of the same kind into one.

        The chain grows to the left, and is walked without recursion.
        """
        expect_only(last, "this", "expression", "distinct", "by_name", *_MODIFIERS)
        steps = [last]
        while isinstance(steps[-1].this, exp.SetOperation):
            steps.append(steps[-1].this)
            expect_only(steps[-1], "this", "expression", "distinct", "by_name")
        query = self._operand(steps[-1].this)
        others: list[Query] = []
        kinds = groupby(reversed(steps), lambda s: (s.key.upper(), s.args["distinct"], bool(s.args.get("by_name"))))
        for (operation, distinct, by_name), run in kinds:
            operands = [self._operand(step.expression) for step in run]
            others += [] if by_name else operands
            query = sets.combined(operation, [query, *operands], distinct=distinct, by_name=by_name)
        return bind_modifiers(last, query, others)

    def _operand(self, node: exp.Expr) -> Query:
        if isinstance(node, exp.Select) and any(node.args.get(name) for name in ("order", "limit", "offset")):
            raise Error("a side of a set operation needs parentheses to have its own ORDER BY, LIMIT or OFFSET")
        return self.bind(node)
