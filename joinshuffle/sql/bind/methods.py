"""Bind one method of a Frame over the rows that it is called on, with the parts that bind a query block.

Each text is one expression, or else the name of a column, which then needs no quotes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from sqlglot import exp

from joinshuffle.errors import Error
from joinshuffle.expressions import call, cast
from joinshuffle.plan.expressions import Column, Expr, columns_of, conjunction, conjuncts
from joinshuffle.plan.hints import Hint
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.nodes import Filter, Join, Limit, Query, Sort, Values
from joinshuffle.plan.types import BOOLEAN
from joinshuffle.sql.bind.block import Block, sorted_by
from joinshuffle.sql.bind.join_conditions import joined_on, using_keys
from joinshuffle.sql.bind.row_order import to_sort_again, without_sort
from joinshuffle.sql.bind.scalars import ScalarBinder
from joinshuffle.sql.bind.sort_terms import Ordering
from joinshuffle.sql.category_order import inherited
from joinshuffle.sql.decorrelate import subqueries
from joinshuffle.sql.decorrelate.correlation import Context, subqueries_in
from joinshuffle.sql.decorrelate.projection import Projection
from joinshuffle.sql.hints.hint_binding import HintBinder
from joinshuffle.sql.parse.hint_lifting import JOIN_MODIFIERS
from joinshuffle.sql.parse.parser import Parsed, parse_expression
from joinshuffle.sql.scope import Field, Relation, Scope
from joinshuffle.strategies import REQUESTABLE

Reader = Callable[[Parsed], Context]  # A reader returns the context that binds the subqueries of an expression.

_LEFT, _RIGHT = "l", "r"  # The sides of a join get these names if they have none.
_JOIN_KINDS = {
    "inner": JoinKind.INNER,
    "left": JoinKind.LEFT,
    "right": JoinKind.RIGHT,
    "full": JoinKind.FULL,
    "outer": JoinKind.FULL,
    "semi": JoinKind.LEFT_SEMI,
    "anti": JoinKind.LEFT_ANTI,
    "cross": JoinKind.INNER,
}
_RELATIONSHIPS = {"1:1": "one_to_one", "1:m": "one_to_many", "m:1": "many_to_one", "m:m": "many_to_many"}
KEY_LABEL = 'the key "{}"'
_JOIN_HINTS = (*REQUESTABLE, *(word.lower() for word in JOIN_MODIFIERS))


@dataclass(frozen=True)
class Rows(Relation):
    """Represents a Frame while it is being bound. Its columns are the fields of its scope."""

    name: str | None = None  # This is the table's name or its alias. The result of a join has none.
    # If the last method was a join, this holds the lower-case names of the tables in that run of joins.
    sides: tuple[str, ...] = ()

    @staticmethod
    def of(query: Query) -> Rows:
        return Rows(query.plan, Scope(tuple(Field(name, column) for name, column in query.outputs)))

    def query(self) -> Query:
        projection = Projection()
        outputs = tuple((field.name, projection.add(field.value, field.name)) for field in self.scope.fields)
        return Query(projection.over(self.plan), outputs)

    def outline(self) -> Rows:
        """Returns the same names and types over new columns and no rows, which is enough to check the next method."""
        columns: dict[Expr, Column] = {}
        fields: dict[Field, Field] = {}
        for field in dict.fromkeys(self.scope.fields + self.scope.qualified):
            value = field.value
            like = value if isinstance(value, Column) else Column(field.name, value.type, **inherited(value))
            column = columns.setdefault(value, like.twin())
            fields[field] = replace(field, value=column)
        scope = Scope(*(tuple(fields[field] for field in part) for part in (self.scope.fields, self.scope.qualified)))
        return Rows(
            Values(tuple((column, pa.nulls(0)) for column in columns.values()), 0), scope, self.name, self.sides
        )


@dataclass(frozen=True)
class JoinSpec:
    """Holds and checks the arguments of `Frame.join`."""

    how: str = "inner"
    on: tuple[str, ...] = ()
    left_on: tuple[str, ...] = ()
    right_on: tuple[str, ...] = ()
    condition: str | None = None
    hint: str | None = None
    validate: str | None = None

    def __post_init__(self) -> None:
        if self.how not in list(_JOIN_KINDS):
            raise Error(f"how must be one of {', '.join(_JOIN_KINDS)}, not {self.how!r}.")
        if len(self.left_on) != len(self.right_on) or (self.on and self.left_on):
            raise Error("Pass either on, or left_on and right_on with as many keys each.")
        if (self.how == "cross") == bool(self.on or self.left_on or self.condition):
            raise Error("A cross join takes no keys and no condition. Any other join needs on, left_on or condition.")
        if self.hint is not None and not _is_join_hint(self.hint):
            raise Error(f"hint must be one of {', '.join(_JOIN_HINTS)}, not {self.hint!r}.")
        if self.validate not in [None, *_RELATIONSHIPS, *_RELATIONSHIPS.values()]:
            known = ", ".join(f'{name} ("{short}")' for short, name in _RELATIONSHIPS.items())
            raise Error(f"validate must be one of {known}, not {self.validate!r}.")
        if self.validate and not (self.on or self.left_on):
            raise Error("validate needs keys to check. Pass on, or left_on and right_on.")

    @property
    def relationship(self) -> str:
        """Returns the long form of `validate`, such as one_to_many."""
        return _RELATIONSHIPS.get(self.validate or "m:m", self.validate or "")


def _is_join_hint(hint: object) -> bool:
    word = hint.strip().lower() if isinstance(hint, str) else ""
    return word in _JOIN_HINTS or (word.partition("[")[0] in REQUESTABLE and word.count("[") == word.count("]"))


def aliased(rows: Rows, name: str) -> Rows:
    """Returns the rows under a table alias.

    As in a derived table, repeats of a name become name_1, name_2 and so on.
    """
    return Rows(rows.plan, Scope.of_table(name, ((field.name, field.value) for field in rows.scope.fields)), name)


def filtered(rows: Rows, text: str, read: Reader) -> Rows:
    condition = cast(_value(text, ScalarBinder(rows.scope, "filter"), read), BOOLEAN)
    plan, order = to_sort_again(rows.plan) if subqueries_in([condition]) else (rows.plan, ())
    plan = subqueries.filtered(plan, condition)
    if isinstance(plan, Filter) and isinstance(plan.child, Filter):
        plan = Filter(plan.child.child, plan.child.conditions + plan.conditions)
    return Rows(Sort(plan, order) if order else plan, rows.scope, rows.name)


def selected(rows: Rows, keys: Sequence[str], items: Sequence[tuple[str | None, str]], read: Reader) -> Rows:
    """Binds `select` or `agg`.

    The result has the grouping keys and then the items, each under its name if it has one.
    """
    block = Block(rows.scope, None, "group_by")
    for text in keys:
        _add_item(block, None, text, read)
    for key in block.items:
        block.grouping.add_key(key.value, key.name)
    for name, text in items:
        _add_item(block, name, text, read)
    if not block.items:
        raise Error("select leaves no columns")

    plan, values = block.unnests.below_groups(rows.plan, block.grouping), [item.value for item in block.items]
    if block.grouping:
        plan, values = block.grouping.over(without_sort(plan)), [block.grouping.lift(value) for value in values]
    plan, order = to_sort_again(plan) if subqueries_in(values) or block.windows or block.unnests else (plan, ())
    plan = block.unnests.over(block.windows.over(plan, block.lift), block.lift)
    projection = Projection(key.column for key in order)
    columns = [projection.add(value, item.name) for item, value in zip(block.items, values, strict=True)]
    plan = subqueries.projected(plan, projection)
    return Rows(Sort(plan, order) if order else plan, _scope_after(rows, block.items, columns), rows.name)


def _add_item(block: Block, name: str | None, text: str, read: Reader) -> None:
    if name is not None:
        block.add_named(name, _value(text, block.scalars, read))
    elif column := _column_named(text, block.scope):
        block.items.append(column)
    else:
        item = parse_expression(text, exp.Expr)
        block.scalars = replace(block.scalars, context=read(item))
        block.add_item(item.tree, item.written)


def _scope_after(rows: Rows, items: Sequence[Field], columns: Sequence[Column]) -> Scope:
    """Returns the scope after a select. A column that passes through under its own name keeps its table qualifier."""
    fields = [Field(item.name, column, rows.name or item.table) for item, column in zip(items, columns, strict=True)]
    passed = {(item.name, item.value): field for item, field in zip(items, fields, strict=True)}
    qualified = [field for field in fields if field.table]
    for old in rows.scope.qualified:
        if (field := passed.get((old.name, old.value))) and field.table != old.table:
            qualified.append(replace(field, table=old.table))
    return Scope(tuple(fields), tuple(qualified))


def in_order(rows: Rows, keys: Sequence[str], descending: bool, read: Reader) -> Rows:
    """Binds `Frame.sort`. The new order replaces any earlier one."""
    block = Block(rows.scope, None)
    block.items = list(rows.scope.fields)
    order = []
    for text in keys:
        if column := _column_named(text, rows.scope, any_case=True):
            order.append(Ordering.of(column.value, exp.Ordered(), "sorting by", descending))
            continue
        key = parse_expression(text, exp.Ordered)
        block.scalars = ScalarBinder(rows.scope, "sort", read(key))
        column = _column_named(key.written, rows.scope, any_case=True)
        value = column.value if column else block.sort_value(key.tree.this, "sorting by")
        order.append(Ordering.of(value, key.tree, "sorting by", descending))
    if not order:
        return replace(rows, sides=())
    visible = columns_of(field.value for field in rows.scope.fields + rows.scope.qualified)
    projection = Projection(column for column in rows.plan.columns if column in visible)
    return Rows(sorted_by(without_sort(rows.plan), projection, order), rows.scope, rows.name)


def limited(rows: Rows, count: int) -> Rows:
    if isinstance(plan := rows.plan, Limit) and plan.count is not None:
        return Rows(replace(plan, count=min(plan.count, count)), rows.scope, rows.name)
    return Rows(Limit(plan, count), rows.scope, rows.name)


def right_name(left: Rows, right: Rows) -> str:
    name, taken = right.name or _RIGHT, left.sides or ((left.name or _LEFT).lower(),)
    while name.lower() in taken:
        name += "_right"
    return name


def joined(left: Rows, right: Rows, spec: JoinSpec, hints: HintBinder, own: tuple[Hint, ...], read: Reader) -> Rows:
    """Binds `Frame.join`. `hints` holds the hints of the whole run of joins, and `own` those of this join."""
    kind = _JOIN_KINDS[spec.how]
    left, right, ours = as_sides(left, right, hints)
    keys, scope = using_keys(kind, spec.on, ours, right.scope, KEY_LABEL)
    tests = list(conjuncts(keys))
    for a, b in zip(spec.left_on, spec.right_on, strict=True):
        our_key = _value(a, ScalarBinder(left.scope, "left_on"), read, any_case=True)
        tests.append(call("=", our_key, _value(b, ScalarBinder(right.scope, "right_on"), read, any_case=True)))
    if spec.condition:
        tests.append(cast(_value(spec.condition, ScalarBinder(scope, "a join's condition"), read), BOOLEAN))
    plan = joined_on(hints.join(Join(kind, left.plan, right.plan, ()), own), conjunction(tests))
    return Rows(plan, scope if kind.emits_right else left.scope, None, left.sides + right.sides)


def join_keys(rows: Rows, texts: Sequence[str], read: Reader) -> Query:
    """Returns the query of one side's join keys, for each of its rows."""
    projection = Projection()
    keys = [projection.add(_value(text, ScalarBinder(rows.scope, "a key"), read, any_case=True)) for text in texts]
    return Query(subqueries.projected(without_sort(rows.plan), projection), tuple((key.name, key) for key in keys))


def as_sides(left: Rows, right: Rows, hints: HintBinder) -> tuple[Rows, Rows, Scope]:
    """Returns both as the named sides of a join, and those names of the left side that the right one does not hide."""
    name = right_name(left, right)
    if not left.sides:
        left = _as_side(left, left.name or _LEFT, left.scope.qualified if left.name is None else (), hints)
    right = _as_side(Rows.of(right.query()), name, (), hints)
    visible = tuple(field for field in left.scope.qualified if (field.table or "").lower() != name.lower())
    return left, right, Scope(left.scope.fields, visible)


def _as_side(rows: Rows, name: str, inner: Sequence[Field], hints: HintBinder) -> Rows:
    """Returns the rows as a side of a join called `name`. The `inner` fields, of earlier joins' tables, stay usable."""
    fields = tuple(replace(field, table=name) for field in rows.scope.fields)
    kept = tuple(field for field in inner if (field.table or "").lower() != name.lower())
    return Rows(hints.table(name, without_sort(rows.plan)), Scope(fields, kept + fields), None, (name.lower(),))


def _value(text: str, scalars: ScalarBinder, read: Reader, any_case: bool = False) -> Expr:
    if column := _column_named(text, scalars.scope, any_case):
        return column.value
    expression = parse_expression(text)
    return replace(scalars, context=read(expression)).bind(expression.tree)


def _column_named(text: str, scope: Scope, any_case: bool = False) -> Field | None:
    """Returns the column whose name is `text`, or None.

    Case is ignored only with `any_case`, and never for a name with a quote, where case may tell 'a' from 'A'.
    """
    exact = [field for field in scope.matches(text) if field.name == text]
    if len({field.value for field in exact}) == 1:
        return exact[0]
    return scope.find(text) if exact or (any_case and "'" not in text and scope.matches(text)) else None
