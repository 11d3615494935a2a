"""Bind the clauses of a query block that follow FROM. The plan is, from the bottom up:

Filter (WHERE), Aggregate, Filter (HAVING), Window, Filter (QUALIFY), Project, Aggregate (DISTINCT), Sort, Limit

The joins for a clause's subqueries go directly below its Filter or Project.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.expressions import call, cast, literal, render
from joinshuffle.plan.expressions import Column, Expr, Literal, SortKey
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Limit, Project, Query, Sort
from joinshuffle.plan.types import BIGINT
from joinshuffle.sql.bind.groups.group_clause import flattened, names_in_sets, sets_of
from joinshuffle.sql.bind.groups.grouping import Grouping
from joinshuffle.sql.bind.over.window_clauses import Clauses, Over, named_windows
from joinshuffle.sql.bind.over.windowing import Windowing
from joinshuffle.sql.bind.scalars import ScalarBinder
from joinshuffle.sql.bind.sort_terms import Ordering
from joinshuffle.sql.bind.unnests import UNNEST_NAMES, Unnesting, is_call_of
from joinshuffle.sql.decorrelate.correlation import Context, row_columns
from joinshuffle.sql.decorrelate.projection import Projection, require_comparable, reuse, sortable
from joinshuffle.sql.decorrelate.subqueries import filtered, projected
from joinshuffle.sql.parse.syntax import expect_only, name_of, unsupported, without_parentheses
from joinshuffle.sql.scope import Field, Relation, Scope


def bind_block(node: exp.Select, source: Relation, written_items: Sequence[str], context: Context) -> Query:
    block = Block(source.scope, context, named=named_windows(node.args.get("windows") or ()))
    block.in_sets.update(names_in_sets(node.args["group"].expressions) if node.args.get("group") else ())
    for item, written in zip(node.expressions, written_items, strict=False):  # A trailing comma adds an empty text.
        block.add_item(item, written)
    if not block.items:
        raise Error("the select list has no columns")
    where = block.where(node.args.get("where"))
    block.group_by(node.args.get("group"))
    having = block.having(node.args.get("having"))
    qualify = block.qualify(node.args.get("qualify"))
    order = block.order_by(node.args.get("order"))
    distinct_on = block.distinct_on(node.args.get("distinct"))

    plan = Project.adding(source.plan, *block.constants.items()) if block.constants else source.plan
    plan = plan if where is None else filtered(plan, where)
    items, grouping = block.items, block.grouping
    plan = block.unnests.below_groups(plan, grouping)
    if having is not None and not grouping:
        grouping.aggregate("count", [])  # HAVING alone makes one group
    plan = grouping.over(plan) if grouping else plan
    if having is not None:
        plan = filtered(plan, block.lift(having))
    plan = block.windows.over(plan, block.lift)
    if qualify is not None:
        plan = filtered(plan, block.lift(qualify))
    plan = block.unnests.over(plan, block.lift)
    items = [replace(item, value=block.lift(item.value)) for item in items]
    order = [replace(key, value=block.lift(key.value)) for key in order]
    if distinct_on:
        plan = _first_of_each(plan, [block.lift(key) for key in distinct_on], order)
    return _result(node, plan, items, order, distinct=bool(node.args.get("distinct")) and not distinct_on)


def _first_of_each(plan: Node, keys: Sequence[Expr], order: Sequence[Ordering]) -> Node:
    windows = Windowing(set())
    number = windows.add(
        Over(tuple(keys), tuple(key for key in order if key.value not in keys)), "row_number", (), BIGINT
    )
    return filtered(windows.over(plan), call("=", number, literal(1)))


def bind_modifiers(node: exp.Expr, query: Query, operands: Sequence[Query] = ()) -> Query:
    """Applies the ORDER BY, LIMIT and OFFSET that follow a whole query.

    After a set operation, ORDER BY may also use the column names of the other `operands`.
    """
    if not any(node.args.get(name) for name in ("order", "limit", "offset")):
        return query
    items = [Field(name, column) for name, column in query.outputs]
    fields = list(items)
    for operand in operands:
        known = {field.name.lower() for field in fields}
        pairs = zip(operand.outputs, items, strict=False)  # A later UNION BY NAME may have added columns.
        fields += [Field(name, item.value) for (name, _), item in pairs if name.lower() not in known]
    block = Block(Scope(tuple(fields)), None)
    block.items = items
    block.scalars = replace(block.scalars, clause="this ORDER BY", grouping=None, windows=None)
    return _result(node, query.plan, items, block.order_by(node.args.get("order")), distinct=False)


class Block:
    """Binds each clause's expressions over the columns of FROM."""

    def __init__(
        self, scope: Scope, context: Context | None, group_clause: str = "GROUP BY", named: Mapping[str, Clauses] = {}
    ) -> None:
        """`named` has the windows of the WINDOW clause."""
        self.scope = scope
        self.grouping = Grouping(group_clause)
        self.items: list[Field] = []
        self.aliases: dict[str, Expr] = {}
        # A constant whose alias or ordinal is in a grouping set becomes a column, since it is NULL in the other sets.
        self.in_sets: set[str | int] = set()
        self.constants: dict[Column, Expr] = {}
        self.windows = Windowing(self.grouping.windowed, named)
        self.unnests = Unnesting()
        self.scalars = ScalarBinder(
            scope,
            "SELECT",
            context,
            self.grouping,
            self.aliases,
            subqueries={},
            windows=self.windows,
            unnests=self.unnests,
        )

    def lift(self, value: Expr) -> Expr:
        """Rewrites a value in terms of the groups, if there are any."""
        return self.grouping.lift(value) if self.grouping else value

    def add_item(self, node: exp.Expr, written: str) -> None:
        node = without_parentheses(node)
        if isinstance(node, exp.Star):
            self.items += _expand(node, self.scope.fields, self.scope)
        elif isinstance(node, exp.Column) and isinstance(node.this, exp.Star):
            expect_only(node, "this", "table")
            fields = tuple(self.scalars.table(node.table))
            scope = self.scope if self.scope.has_table(node.table) else self.scope + Scope(qualified=fields)
            self.items += _expand(node.this, fields, scope)
        elif isinstance(node, exp.Column):
            self.items.append(self.scalars.lookup(node))
        elif is_call_of(node, UNNEST_NAMES):
            self.items += self.unnests.items(self.scalars, node, written)
        elif isinstance(node, exp.Alias):
            expect_only(node, "this", "alias")
            self.add_named(name_of(node.args["alias"]), self.scalars.bind(node.this))
        else:
            self.items.append(Field(written, self.scalars.bind(node)))

    def add_named(self, name: str, value: Expr) -> None:
        """Adds a select item with an alias. Later expressions may use the alias, unless a column has that name."""
        is_key = len(self.items) + 1 in self.in_sets or (name.lower() in self.in_sets and not self.scope.matches(name))
        if is_key and not value.columns:
            self.constants[column := Column(name, value.type)] = value
            value = column
        self.items.append(Field(name, value))
        self.aliases[name.lower()] = value

    def where(self, node: exp.Where | None) -> Expr | None:
        if node is None:
            return None
        expect_only(node, "this")
        condition = replace(self.scalars, clause="WHERE", grouping=None, windows=None).condition(node.this)
        self.grouping.refuse_aggregates(condition, "WHERE")  # An alias may have brought one in.
        return condition

    def group_by(self, node: exp.Group | None) -> None:
        if node is None:
            return
        expect_only(node, "expressions", "all")
        if node.args.get("all") and node.expressions:
            raise Error("GROUP BY ALL takes no other keys")
        if node.args.get("all"):
            keys = [item.value for item in self.items if not self.grouping.has_aggregate(item.value)]
            sets = [[key for key in keys if row_columns(key)]]
        else:
            scalars = replace(self.scalars, clause="GROUP BY", grouping=None, windows=None)
            sets = sets_of(node.expressions, lambda key: self._by_ordinal(key, "GROUP BY") or scalars.bind(key))
            if not any(sets):
                self.grouping.aggregate("count", [])  # GROUP BY () makes one group
        names = {item.value: item.name for item in self.items}
        for key in dict.fromkeys(key for keys in sets for key in keys):
            self.grouping.add_key(key, names.get(key))
        if len(sets) > 1:
            self.grouping.group_by_sets(sets)

    def having(self, node: exp.Having | None) -> Expr | None:
        if node is None:
            return None
        expect_only(node, "this")
        condition = replace(self.scalars, clause="HAVING", prefers_aliases=True, windows=None).condition(node.this)
        self.windows.refuse(condition, "HAVING")
        return condition

    def qualify(self, node: exp.Qualify | None) -> Expr | None:
        if node is None:
            return None
        expect_only(node, "this")
        condition = replace(self.scalars, clause="QUALIFY", prefers_aliases=bool(self.grouping)).condition(node.this)
        if not self.windows:
            raise Error("QUALIFY needs a window function, in it or in the select list")
        return condition

    def distinct_on(self, node: exp.Distinct | None) -> list[Expr]:
        if node is None:
            return []
        expect_only(node, "on")
        keys = [
            self.sort_value(key, "DISTINCT ON") for key in flattened([node.args["on"]] if node.args.get("on") else [])
        ]
        for key in keys:
            require_comparable(key, "DISTINCT ON")
        return keys

    def order_by(self, node: exp.Order | None) -> list[Ordering]:
        if node is None:
            return []
        expect_only(node, "expressions")
        order = []
        for key in node.expressions:
            by_all = isinstance(key.this, exp.Var) and len(node.expressions) == 1
            values = [item.value for item in self.items] if by_all else [self.sort_value(key.this, "ORDER BY")]
            order += [Ordering.of(value, key, "ORDER BY") for value in values]
        return order

    def sort_value(self, node: exp.Expr, clause: str) -> Expr:
        """Binds a sort key.

        A bare name means a result column if there is one, but inside an expression the columns of FROM come first.
        """
        node = without_parentheses(node)
        if isinstance(node, exp.Column) and not node.table:
            name = node.name.lower()
            if name in self.aliases:
                return self.aliases[name]
            if len(values := {item.value for item in self.items if item.name.lower() == name}) == 1:
                return values.pop()
        if isinstance(node, exp.Literal) and not node.is_int:
            raise Error(
                f"{clause} the constant {node.this!r} has no effect; a column's name takes double quotes or none"
            )
        return self._by_ordinal(node, clause) or self.scalars.bind(node)

    def _by_ordinal(self, node: exp.Expr, clause: str) -> Expr | None:
        if not node.is_int:
            return None
        position = int(node.to_py())
        if not 1 <= position <= len(self.items):
            raise Error(f"{clause} {position} is out of range: the result has columns 1 to {len(self.items)}")
        return self.items[position - 1].value


def _expand(star: exp.Star, fields: Sequence[Field], scope: Scope) -> list[Field]:
    expect_only(star, "except_")
    excluded: list[Field] = []
    for node in star.args.get("except_") or ():
        if not isinstance(node, exp.Column):
            raise Error("EXCLUDE takes names of columns")
        expect_only(node, "this", "table")
        name = name_of(node.this)
        candidates = Scope(tuple(fields), scope.qualified)
        named = (
            [candidates.find(name, node.table)] if node.table else candidates.matches(name) or [candidates.find(name)]
        )
        if not set(named) <= set(fields):
            raise unsupported(f"EXCLUDE ({named[0]}), where * does not give that table's column,")
        excluded += named
    return [field for field in fields if field not in excluded]


def _result(node: exp.Expr, plan: Node, items: Sequence[Field], order: Sequence[Ordering], *, distinct: bool) -> Query:
    projection = Projection()
    outputs = tuple((item.name, projection.add(item.value, item.name)) for item in items)
    selected = Projection(column for _, column in outputs)

    if distinct:
        for value in projection.columns:
            require_comparable(value, "DISTINCT on")
        plan = Aggregate(projected(plan, projection), tuple(projection.columns.values()), ())
        order = [replace(key, value=_after_distinct(key.value, projection)) for key in order]
        projection = Projection(plan.columns)

    plan = sorted_by(plan, projection, order)
    count, skipped = _row_count(node.args.get("limit"), "LIMIT"), _row_count(node.args.get("offset"), "OFFSET")
    if count is not None or skipped:
        plan = Limit(plan, count, skipped or 0)
    return Query(selected.over(plan), outputs)


def sorted_by(plan: Node, projection: Projection, order: Sequence[Ordering]) -> Node:
    """Returns a plan that computes `projection` and sorts it by `order`. The sort keys are added to `projection`."""
    keys: dict[Expr, SortKey] = {}
    for key in order:
        keys.setdefault(key.value, SortKey(projection.add(sortable(key.value)), key.descending, key.nulls_first))
    plan = projected(plan, projection)
    return Sort(plan, tuple(keys.values())) if keys else plan


def _after_distinct(value: Expr, selected: Projection) -> Expr:
    """Rewrites a sort key in terms of the columns of SELECT DISTINCT, and refuses one that reads anything else.

    Any other value would come from whichever duplicate was seen first, and so depend on the plan.
    """
    reused = reuse(value, selected.columns)
    if not reused.columns <= set(selected.columns.values()):
        raise unsupported(f"SELECT DISTINCT with ORDER BY {render(value)}, which is not selected,")
    return reused


def _row_count(node: exp.Expr | None, clause: str) -> int | None:
    if node is None:
        return None
    expect_only(node, "expression")
    if isinstance(node.expression, exp.Var):  # LIMIT ALL
        return None
    value = cast(ScalarBinder(Scope(), clause).bind(node.expression), BIGINT)
    if not isinstance(value, Literal):
        raise Error(f"{clause} must be a constant whole number, not {render(value)}")
    count: int | None = value.scalar.as_py()
    if count is not None and count < 0:
        raise Error(f"{clause} cannot be negative")
    return count
