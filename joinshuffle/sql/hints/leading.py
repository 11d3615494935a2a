"""Join the tables of a query block in the order that LEADING gives, if that order gives the same rows.

The written joins are sorted into *levels*. Within a level, inner joins may run in any order. Each side that an outer,
semi or anti join pads or only searches is a level of its own, which must be complete before it joins. So is each side
of a FULL or ASOF join. One identity crosses levels, if `q` is never true where `b` is all NULL:

    (a LEFT JOIN b ON p) LEFT JOIN c ON q    =    a LEFT JOIN (b LEFT JOIN c ON q) ON p
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from joinshuffle.expressions import rejects_nulls, render
from joinshuffle.plan.expressions import Expr, columns_of
from joinshuffle.plan.hints import Hint
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Join
from joinshuffle.sql.parse.block_hints import Pair

_Tables = frozenset[str]


class IllegalOrderError(Exception):
    """The requested order cannot be followed. The exception's text becomes the reason in the hint log."""


@dataclass(eq=False)
class _Level:
    owner: _Special | None = None  # The level is a side of this join.
    tables: _Tables = frozenset()  # These are its tables as written, with those of the levels below.
    conditions: list[Expr] = field(default_factory=list)  # These conditions of its inner joins are not yet placed.


@dataclass(eq=False)
class _Special:
    """Describes a join that is not inner. Its right side is a level of its own."""

    join: Join
    level: _Level  # of its result
    left: _Level


class _Part(NamedTuple):
    plan: Node
    tables: _Tables
    level: _Level


def rearranged(written: Node, tables: Mapping[str, Node], join_ids: Set[int], order: Pair, hint: Hint) -> Node:
    """Returns the plan with its joins in `order`, or raises IllegalOrderError.

    `written` has the joins `join_ids` over `tables`, which are named in lower case.
    """
    return _Rearranger(tables, join_ids, hint).run(written, order)


class _Rearranger:
    def __init__(self, tables: Mapping[str, Node], join_ids: Set[int], hint: Hint) -> None:
        self._join_ids, self._hint = join_ids, hint
        self._names = {plan: name for name, plan in tables.items()}
        self._owners = {column: name for name, plan in tables.items() for column in plan.columns}
        self._leaves: dict[str, _Part] = {}
        self._waiting: list[_Special] = []  # lower joins first
        self._kept_hints: dict[tuple[_Tables, _Tables], tuple[Hint, ...]] = {}

    def run(self, written: Node, order: Pair) -> Node:
        top = _Level()
        self._note_hints(written)
        self._collect(self._left_deep(written), top)
        whole = self._build(order)
        if self._waiting:
            raise self._cannot_move(self._waiting[0])
        return self._completed(whole)

    def _note_hints(self, node: Node) -> _Tables:
        if node in self._names:
            return frozenset([self._names[node]])
        if not isinstance(node, Join) or node.id not in self._join_ids:
            raise IllegalOrderError("a lateral reference, or a subquery in ON, ties the joins to their written order")
        left, right = map(self._note_hints, node.children)
        self._kept_hints[left, right], self._kept_hints[right, left] = node.hints, _mirrored(node.hints)
        return left | right

    def _left_deep(self, node: Node) -> Node:
        """Returns the plan with the preserved side of each join on the left, and nested LEFT joins rotated to the left.

        The rotation applies the identity in this module's docstring from right to left.
        """
        if node in self._names or not isinstance(node, Join):
            return node
        join = node.map_children(self._left_deep)
        return self._rotated(join if join.kind.emits_left and join.kind is not JoinKind.RIGHT else join.mirrored())

    def _rotated(self, join: Join) -> Join:
        lower = join.right
        if lower in self._names or not isinstance(lower, Join) or not join.kind is lower.kind is JoinKind.LEFT:
            return join
        if not columns_of(join.conditions).isdisjoint(lower.right.columns) or not _needs_a_row(lower, lower.left):
            return join
        return replace(lower, left=self._rotated(replace(join, right=lower.left)))

    def _collect(self, node: Node, level: _Level) -> _Tables:
        if node in self._names or not isinstance(node, Join):
            name = self._names[node]
            self._leaves[name] = _Part(node, frozenset([name]), level)
            return frozenset([name])
        if node.kind is JoinKind.INNER:
            level.conditions += node.conditions
            return self._collect(node.left, level) | self._collect(node.right, level)
        special = _Special(node, level, level)
        if node.kind is JoinKind.FULL or not node.kind.is_pairwise:
            special.left = _Level(special)
        left, right = self._collect(node.left, special.left), _Level(special)
        right.tables = self._collect(node.right, right)
        if special.left is not level:
            special.left.tables = left
        self._waiting.append(special)
        return left | right.tables

    def _build(self, order: Pair | str) -> _Part:
        if isinstance(order, str):
            return self._leaves[order.lower()]
        a, b = self._build(order.left), self._build(order.right)
        join, level = (self._inner(a, b), a.level) if a.level is b.level else self._special(a, b)
        hints = (replace(self._hint, strategy=order.strategy), *self._kept_hints.get((a.tables, b.tables), ()))
        return _Part(replace(join, hints=hints), a.tables | b.tables, level)

    def _inner(self, a: _Part, b: _Part) -> Join:
        tables, waiting = a.tables | b.tables, a.level.conditions
        a.level.conditions = [condition for condition in waiting if not self._reads([condition]) <= tables]
        return Join(JoinKind.INNER, a.plan, b.plan, tuple(c for c in waiting if self._reads([c]) <= tables))

    def _special(self, a: _Part, b: _Part) -> tuple[Join, _Level]:
        due = [special for special in self._waiting if special in (a.level.owner, b.level.owner)]
        for special in due:
            for left, right in [(a, b)] if not special.join.kind.is_pairwise else [(a, b), (b, a)]:
                if self._can_join(special, left, right):
                    self._waiting.remove(special)
                    has_own_level = special.left is not special.level
                    sides = [self._completed(left) if has_own_level else left.plan, self._completed(right)]
                    join = special.join.with_children(sides)
                    return join if left is a else join.mirrored(), special.level if has_own_level else left.level
        raise self._cannot_move(due[0])

    def _can_join(self, special: _Special, left: _Part, right: _Part) -> bool:
        if right.level.owner is not special or right.level is special.left or not right.level.tables <= right.tables:
            return False
        if not self._reads(special.join.conditions) <= left.tables | right.tables:
            return False
        if special.left is not special.level:
            return left.level is special.left and left.level.tables <= left.tables
        level = left.level
        if special.join.kind is JoinKind.LEFT and _needs_a_row(special.join, left.plan):
            while level is not special.level and level.owner and level.owner.join.kind is JoinKind.LEFT:
                level = level.owner.level
        return level is special.level

    def _completed(self, part: _Part) -> Node:
        """Returns the plan of a complete level, with its remaining conditions as a filter.

        As in Doris, a condition between two tables is not put off until after an outer join.
        """
        for condition in part.level.conditions:
            if len(self._reads([condition])) > 1:
                raise IllegalOrderError(f"this order leaves no inner join to test {render(condition)} in")
        return Filter(part.plan, tuple(part.level.conditions)) if part.level.conditions else part.plan

    def _reads(self, conditions: Iterable[Expr]) -> set[str]:
        return {self._owners[column] for column in columns_of(conditions) if column in self._owners}

    def _cannot_move(self, special: _Special) -> IllegalOrderError:
        names = " ".join(self._names[node] for node in special.join.right.walk() if node in self._names)
        kind = special.join.kind.name.removeprefix("LEFT_").replace("LEFT", "outer").replace("_", " ").lower()
        return IllegalOrderError(f"this order could change the rows of the {kind} join with {names}")


def _needs_a_row(join: Join, side: Node) -> bool:
    """Tells whether the join's conditions reject every row in which all of `side` is NULL."""
    columns = frozenset(side.columns)
    return any(rejects_nulls(condition, columns) for condition in join.conditions)


def _mirrored(hints: tuple[Hint, ...]) -> tuple[Hint, ...]:
    return tuple(hint.mirrored() for hint in hints)
