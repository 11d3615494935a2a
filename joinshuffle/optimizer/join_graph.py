"""A run of joins as a graph: the relations, and the conditions between them. Sets of relations are bit masks.

Inner joins commute and associate, so they dissolve into the graph. So does the kept side of a left outer, semi or anti
join. Its other side is a *dependent* relation: it joins whole, by that kind and those conditions, to any set that has
the relations which the conditions read. Any other node, and any hinted join, is one relation.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from joinshuffle.expressions import call, can_fail, render
from joinshuffle.optimizer.estimator import Estimator, joined_rows, key_domain, match_share
from joinshuffle.optimizer.join_keys import equated
from joinshuffle.optimizer.push_filters import filtered
from joinshuffle.optimizer.selectivity import describe, selectivity
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.nodes import Filter, Join, JoinKind, Node, Project, Scan

_BUILD_COST = 2.0  # of a build row, where a probe row or an output row costs 1


def is_movable(node: Node) -> bool:
    return (
        isinstance(node, Join)
        and not node.hints
        and node.kind not in (JoinKind.FULL, JoinKind.ASOF, JoinKind.ASOF_LEFT)
    )


@dataclass(frozen=True)
class Tree:
    """One way to join a set of relations."""

    mask: int
    rows: float
    cost: float
    neighbours: int
    domains: dict[int, float]  # for each class of equal values, the fewest that a member here has
    sides: tuple[Tree, Tree] | None = None


@dataclass(frozen=True)
class _Dependent:
    join: Join  # as written, with the dependent relation on its right
    needs: int
    share: float


@dataclass
class _Parts:
    relations: list[tuple[Node, Join | None]] = field(default_factory=list)
    conditions: list[Expr] = field(default_factory=list)

    def collect(self, node: Node, reorder: Callable[[Node], Node]) -> None:
        if isinstance(node, Join) and is_movable(node):
            join = node if node.kind.emits_left and node.kind is not JoinKind.RIGHT else node.mirrored()
            self.collect(join.left, reorder)
            if join.kind is JoinKind.INNER:
                self.collect(join.right, reorder)
                self.conditions += join.conditions
            else:
                self.relations.append((reorder(join.right), join))
        elif _is_transparent(node):
            self.collect(node.children[0], reorder)
            self.conditions += node.conditions if isinstance(node, Filter) else ()
        else:
            self.relations.append((reorder(node), None))


def _is_transparent(node: Node) -> bool:
    """Whether it only filters, or drops columns of, joins that may be moved."""
    while (isinstance(node, Filter) and not any(map(can_fail, node.conditions))) or (
        isinstance(node, Project) and all(column == value for column, value in node.items)
    ):
        node = node.child
    return is_movable(node)


class JoinGraph:
    def __init__(self, root: Node, estimator: Estimator, reorder: Callable[[Node], Node]) -> None:
        parts = _Parts()
        parts.collect(root, reorder)
        # Sorted by what they are, so that the order in which they were written decides no tie.
        ranked = sorted(parts.relations, key=lambda part: (-estimator.of(part[0]).rows, _aliases(part[0])))
        self._nodes = {1 << position: node for position, (node, _) in enumerate(ranked)}
        self._bits = {column: bit for bit, node in self._nodes.items() for column in node.columns}
        self._columns = {c: known for node in self._nodes.values() for c, known in estimator.of(node).columns.items()}
        for bit, (_, join) in zip(self._nodes, ranked, strict=True):
            if join is not None and join.mark is not None:
                self._bits[join.mark], self._columns[join.mark] = bit, estimator.of(join).columns[join.mark]
        self._dependents = {
            bit: _Dependent(join, self._mask(join.conditions) & ~bit, match_share(join, self._columns))
            for bit, (_, join) in zip(self._nodes, ranked, strict=True)
            if join is not None
        }
        self._written: list[tuple[Expr, Expr, Expr]] = []  # equalities between two relations, and their sides
        self._others: list[tuple[int, Expr]] = []
        for condition in parts.conditions:
            self._classify(condition)
        self._classes = self._equal_values()
        self._shares = [(mask, selectivity([other], self._columns)) for mask, other in self._others]
        self._shares += self._composite_keys()
        self.leaves = [self._leaf(bit, estimator.of(node).rows) for bit, node in self._nodes.items()]

    def _mask(self, expressions: Iterable[Expr]) -> int:
        return sum({self._bits[column] for expression in expressions for column in expression.columns})

    def _classify(self, condition: Expr) -> None:
        sides = equated(condition) if isinstance(condition, Call) and condition.name == "=" else None
        bits = {self._mask([side]) for side in sides or ()}
        if sides and len(bits) == 2 and all(bit in self._nodes and bit not in self._dependents for bit in bits):
            self._written.append((condition, *sides))
        else:
            self._others.append((self._mask([condition]) or sum(self._nodes), condition))

    def _equal_values(self) -> list[dict[int, Expr]]:
        """a = b and b = c let a join c. Each class has, for each relation in it, one of the values that are equal."""
        groups: list[set[Expr]] = []
        for _, a, b in self._written:
            touching = [group for group in groups if a in group or b in group]
            groups = [group for group in groups if group not in touching] + [{a, b}.union(*touching)]
        classes = []
        for members in sorted((sorted(group, key=render) for group in groups), key=lambda group: render(group[0])):
            chosen: dict[int, Expr] = {}
            for member in members:
                bit = self._mask([member])
                if (first := chosen.setdefault(bit, member)) != member:
                    self._nodes[bit] = filtered(self._nodes[bit], [call("=", first, member)])
            classes.append(chosen)
        return classes

    def _composite_keys(self) -> list[tuple[int, float]]:
        """Corrections for pairs of relations that share several keys, which are rarely independent."""
        shared: dict[int, list[tuple[Expr, Expr]]] = {}
        for members in self._classes:
            for a, b in itertools.combinations(sorted(members), 2):
                shared.setdefault(a | b, []).append((members[a], members[b]))
        corrections = []
        for mask, keys in shared.items():
            if len(keys) > 1:
                pairs = [(describe(a, self._columns), describe(b, self._columns)) for a, b in keys]
                corrections.append((mask, math.prod(key_domain([pair]) for pair in pairs) / key_domain(pairs)))
        return corrections

    def _leaf(self, bit: int, rows: float) -> Tree:
        edges = [sum(members) for members in self._classes] + [mask for mask, _ in self._others]
        edges += [other | (dependent.needs or sum(self._nodes)) for other, dependent in self._dependents.items()]
        neighbours = 0
        for edge in edges:
            neighbours |= edge if edge & bit else 0
        domains = {
            index: describe(members[bit], self._columns).domain
            for index, members in enumerate(self._classes)
            if bit in members
        }
        return Tree(bit, rows, 0.0, neighbours, domains)

    def join(self, a: Tree, b: Tree) -> Tree | None:
        """None if the two may not be joined yet."""
        if a.mask in self._dependents:
            a, b = b, a
        mask, rows, domains = a.mask | b.mask, a.rows * b.rows, a.domains | b.domains
        if dependent := self._dependents.get(b.mask):
            if a.mask in self._dependents or dependent.needs & ~a.mask:
                return None
            rows = joined_rows(dependent.join.kind, a.rows, b.rows, rows * dependent.share)
        for index in a.domains.keys() & b.domains.keys():
            rows /= max(a.domains[index], b.domains[index])
            domains[index] = min(a.domains[index], b.domains[index])
        for reads, share in self._shares:
            if not reads & ~mask and reads & ~a.mask and reads & ~b.mask:
                rows *= share
        rows = min(max(rows, 1.0), 1e30)
        cost = a.cost + b.cost + rows + max(a.rows, b.rows) + _BUILD_COST * min(a.rows, b.rows)
        return Tree(mask, rows, cost, a.neighbours | b.neighbours, domains, (a, b))

    def is_keyed(self, tree: Tree) -> bool:
        """Whether its top join has a condition, and so is no cross product."""
        assert tree.sides is not None
        a, b = tree.sides
        return b.mask in self._dependents or bool(a.domains.keys() & b.domains.keys() or self._due(a, b))

    def plan(self, tree: Tree) -> Node:
        if tree.sides is None:
            return self._nodes[tree.mask]
        a, b = tree.sides
        if dependent := self._dependents.get(b.mask):
            return filtered(dependent.join.with_children([self.plan(a), self.plan(b)]), self._due(a, b))
        if (a.rows, b.mask) < (b.rows, a.mask):
            a, b = b, a
        keys = [self._equality(self._classes[index], a, b) for index in sorted(a.domains.keys() & b.domains.keys())]
        return Join(JoinKind.INNER, self.plan(a), self.plan(b), (*keys, *self._due(a, b)))

    def _due(self, a: Tree, b: Tree) -> list[Expr]:
        """The conditions that can be tested once these two meet, and not before."""
        return [
            condition
            for reads, condition in self._others
            if not reads & ~(a.mask | b.mask) and all(reads & ~side.mask or side.sides is None for side in (a, b))
        ]

    def _equality(self, members: dict[int, Expr], a: Tree, b: Tree) -> Expr:
        """One that the user wrote, if there is one."""
        ours, theirs = ([member for bit, member in members.items() if bit & side.mask] for side in (a, b))
        for condition, x, y in self._written:
            if (x in ours and y in theirs) or (y in ours and x in theirs):
                return condition
        return call("=", ours[0], theirs[0])


def _aliases(node: Node) -> list[str]:
    return sorted(scan.alias for scan in node.walk() if isinstance(scan, Scan))
