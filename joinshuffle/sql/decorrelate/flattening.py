"""Turn a plan that reads parameters into a join that reads none.

Most often the correlated conditions can move up, out of the plan and into the join. That fails at an outer join, a
UNION, an aggregate or a limit over anything but equalities, or an expression that they guard, and `domain` takes over.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from joinshuffle.expressions import needs_guard
from joinshuffle.plan.expressions import Call, Column, Expr, columns_of, conjuncts
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Filter, GroupLimit, Hinted, Join, Limit, Project, Sort
from joinshuffle.plan.unnest import Unnest
from joinshuffle.plan.windows import Window
from joinshuffle.sql.decorrelate.correlation import Arguments, inlined
from joinshuffle.sql.decorrelate.domain import (
    Domain,
    as_group_limit,
    correlated_nodes,
    follows_left,
    follows_right,
    with_signs,
)
from joinshuffle.sql.decorrelate.projection import Projection, reuse
from joinshuffle.sql.decorrelate.sharing import repeatable

_Pulled = tuple[Node, tuple[Expr, ...]]


@dataclass(frozen=True)
class Flat:
    """Describes a decorrelated subquery, which gives each `outer` row the rows of `inner` that meet the conditions."""

    outer: Node
    inner: Node
    conditions: tuple[Expr, ...]

    def join(self, kind: JoinKind, also: Iterable[Expr] = (), mark: Column | None = None) -> Join:
        conditions = tuple(part for condition in (*self.conditions, *also) for part in conjuncts(condition))
        return Join(kind, self.outer, self.inner, conditions, mark=mark)


def flatten(outer: Node, inner: Node, arguments: Arguments, *, omit_empty: bool = False) -> Flat:
    """Returns the sides and conditions of a join that replaces running `inner` for each row of `outer`.

    With `omit_empty`, `inner` is an aggregate without keys, and may lose the row that it has for an empty input.
    """
    if not arguments:
        return Flat(outer, inner, ())
    correlated = correlated_nodes(inner, arguments)
    optional = inner if omit_empty else None
    try:
        plan, conditions = _Puller(frozenset(arguments), correlated, optional).pull(inner)
    except _StuckError:
        outer = repeatable(outer)
        return Flat(outer, *Domain(outer, with_signs(arguments), correlated, optional).join_into(inner))
    return Flat(outer, plan, tuple(inlined(condition, arguments) for condition in conditions))


class _StuckError(Exception):
    """A parameter is read in a place from which it cannot be moved up."""


def _check_unguarded(values: Iterable[Expr], pulled: tuple[Expr, ...]) -> None:
    """Gives up on moving conditions above values that can fail.

    Once the conditions are above them, the values are computed for the rows that the conditions would have dropped.
    """
    if pulled and needs_guard(values):
        raise _StuckError


@dataclass(frozen=True)
class _Puller:
    """Pulls the conditions that read parameters up and out of a plan."""

    parameters: frozenset[Column]
    correlated: set[Node]
    optional: Node | None  # an aggregate that need not have a row for an empty input

    def pull(self, node: Node) -> _Pulled:
        """Returns a plan with at least the node's columns, and the conditions that were taken out of it."""
        if node not in self.correlated:
            return node, ()
        match node:
            case Filter():
                child, pulled = self.pull(node.child)
                staying, leaving = self._split(node.conditions)
                _check_unguarded(node.conditions, pulled)
                return Filter(child, staying) if staying else child, pulled + leaving
            case Project() if not any(self._is_correlated(value) for _, value in node.items):
                child, pulled = self.pull(node.child)
                _check_unguarded((value for _, value in node.items), pulled)
                needed = columns_of(pulled).difference(node.columns)
                passed = tuple((column, column) for column in child.columns if column in needed)
                return Project(child, node.items + passed), pulled
            case Sort():
                return self.pull(node.child)
            case Hinted():
                child, pulled = self.pull(node.child)
                return replace(node, child=child), pulled
            case Join():
                return self._join(node)
            case Aggregate() if node.keys or node is self.optional:
                return self._aggregate(node)
            case Limit() | GroupLimit():
                return self._limit(as_group_limit(node))
            case Unnest() if not any(map(self._is_correlated, node.expressions)):
                child, pulled = self.pull(node.child)
                _check_unguarded(node.expressions, pulled)
                return replace(node, child=child), pulled
            case Window():
                child, partition, pulled = self._in_whole_groups(node.child, node.partition)
                return replace(node, child=child, partition=partition), pulled
        raise _StuckError

    def _is_correlated(self, value: Expr) -> bool:
        return not value.columns.isdisjoint(self.parameters)

    def _split(self, conditions: tuple[Expr, ...]) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
        staying = tuple(condition for condition in conditions if not self._is_correlated(condition))
        return staying, tuple(filter(self._is_correlated, conditions))

    def _join(self, node: Join) -> _Pulled:
        (left, from_left), (right, from_right) = self.pull(node.left), self.pull(node.right)
        staying, leaving = self._split(node.conditions)
        if (
            (leaving and node.kind != JoinKind.INNER)
            or (from_left and not follows_left(node.kind))
            or (from_right and not follows_right(node.kind))
        ):
            raise _StuckError
        _check_unguarded(node.conditions, from_left + from_right)
        return replace(node, left=left, right=right, conditions=staying), from_left + from_right + leaving

    def _aggregate(self, node: Aggregate) -> _Pulled:
        child, keys, pulled = self._in_whole_groups(node.child, node.keys)
        return replace(node, child=child, keys=keys), pulled

    def _limit(self, node: GroupLimit) -> _Pulled:
        child, groups, pulled = self._in_whole_groups(node.child, node.groups)
        return replace(node, child=child, groups=groups), pulled

    def _in_whole_groups(
        self, rows: Node, groups: tuple[Column, ...]
    ) -> tuple[Node, tuple[Column, ...], tuple[Expr, ...]]:
        """Pulls conditions up through a grouping, and returns its new input, its new keys and the conditions.

        A condition `inner = outer` picks whole groups once `inner` is a key, so `inner` is added to the keys.
        """
        child, pulled = self.pull(rows)
        available = frozenset(child.columns)
        inputs = Projection(child.columns)
        keys: dict[Expr, Column] = {key: key for key in groups}
        for condition in pulled:
            if not condition.columns & available <= set(groups):
                inner = self._inner_side(condition, available)
                keys[inner] = inputs.add(inner)
        return inputs.over(child), tuple(keys.values()), tuple(reuse(condition, keys) for condition in pulled)

    def _inner_side(self, condition: Expr, available: frozenset[Column]) -> Expr:
        if isinstance(condition, Call) and condition.name in ("=", "<=>"):
            for inner, outer in (condition.args, condition.args[::-1]):
                if not self._is_correlated(inner) and outer.columns.isdisjoint(available):
                    return inner
        raise _StuckError
