"""A run of joins as a graph: the relations, and the conditions between them. Sets of relations are bit masks.

Inner joins commute and associate, so they dissolve into the graph. So does the kept side of a left outer, semi, anti or
mark join. Its other side is a *dependent* relation: it joins whole, by that kind and those conditions, to any set that
has the relations which the conditions read. Any other node, and any hinted, full or ASOF join, is one relation.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from joinshuffle.expressions import call, can_fail, render
from joinshuffle.optimizer.estimates.estimator import Estimator, mark_estimate
from joinshuffle.optimizer.estimates.join_rows import MOST_ROWS, key_domain, rows_per_left_row
from joinshuffle.optimizer.estimates.selectivity import describe, selectivity
from joinshuffle.optimizer.join_keys import equated, keys_and_residual
from joinshuffle.optimizer.join_order.join_cost import Tree, cost_of_relation, join_cost, scanned_columns
from joinshuffle.optimizer.rules.push_filters import filtered
from joinshuffle.plan.expressions import Call, Column, Expr, columns_of
from joinshuffle.plan.nodes import Filter, Join, JoinKind, Node, Project, Scan

_FIXED_KINDS = (JoinKind.FULL, JoinKind.ASOF, JoinKind.ASOF_LEFT)
_KEY_WIDTH = 8.0


def is_movable(node: Node) -> bool:
    return isinstance(node, Join) and not node.hints and node.kind not in _FIXED_KINDS


class _Dependent(NamedTuple):
    join: Join  # as written, with the dependent relation on its right
    needs: int
    growth: float  # rows out for each row of the other side
    keyed: bool
    key_domain: float
    reads: frozenset[Column]


class _Composite(NamedTuple):
    """Several keys between the same two relations, which are rarely independent."""

    classes: tuple[int, ...]
    correction: float  # to the rows expected if they were


class _Joined(NamedTuple):
    """What holds for a set of relations in whatever order they are joined."""

    rows: float  # may be under 1, or the order would matter
    domains: dict[int, float]  # for each class of equal values, the fewest that a member here has
    equal_to: int  # the relations that are in one of those classes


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
        joins = {1 << position: join for position, (_, join) in enumerate(ranked) if join is not None}
        for bit, join in joins.items():
            if join.mark is not None:
                self._bits[join.mark], self._columns[join.mark] = bit, mark_estimate(join)
        self._dependents = {bit: self._dependent(bit, join, estimator) for bit, join in joins.items()}
        self._written: dict[tuple[Expr, Expr], Expr] = {}  # equalities between two relations, by their sides
        self._others: list[tuple[int, Expr]] = []
        self._other_keys: list[tuple[int, int]] = []  # what the sides read, of the others that a hash table can test
        for condition in parts.conditions:
            self._classify(condition)
        self._classes = self._equal_values()
        self._shares = sorted((mask, selectivity([other], self._columns)) for mask, other in self._others)
        self._composites = self._composite_keys()
        self._tested = columns_of(parts.conditions).union(*(columns_of(join.conditions) for join in joins.values()))
        self._joined: dict[int, _Joined] = {}
        self._scanned = {bit: scanned_columns(node) for bit, node in self._nodes.items()}
        self._scanned_classes: dict[int, set[int]] = {}
        self.leaves = [self._leaf(bit, estimator) for bit in self._nodes]
        self.neighbours = self._neighbours()

    def _mask(self, expressions: Iterable[Expr]) -> int:
        return sum({self._bits[column] for expression in expressions for column in expression.columns})

    def _dependent(self, bit: int, join: Join, estimator: Estimator) -> _Dependent:
        growth = rows_per_left_row(join, estimator.of(self._nodes[bit]).rows, self._columns)
        keys = keys_and_residual(join.conditions, join.left.columns)[0]
        domain = key_domain([(describe(key.left, self._columns), describe(key.right, self._columns)) for key in keys])
        return _Dependent(
            join, self._mask(join.conditions) & ~bit, growth, bool(keys), domain, columns_of(join.conditions)
        )

    def _classify(self, condition: Expr) -> None:
        if sides := equated(condition):
            a, b = (self._mask([side]) for side in sides)
            is_plain = isinstance(condition, Call) and condition.name == "=" and a != b
            if is_plain and all(bit in self._nodes and bit not in self._dependents for bit in (a, b)):
                self._written[sides] = condition
                return
            self._other_keys += [(a, b), (b, a)]
        self._others.append((self._mask([condition]) or sum(self._nodes), condition))

    def _equal_values(self) -> list[dict[int, Expr]]:
        """a = b and b = c let a join c. Each class has, for each relation in it, one of the values that are equal."""
        groups: dict[Expr, set[Expr]] = {}
        for a, b in self._written:
            larger, smaller = sorted((groups.setdefault(a, {a}), groups.setdefault(b, {b})), key=len, reverse=True)
            if larger is not smaller:
                larger |= smaller
                groups.update(dict.fromkeys(smaller, larger))
        distinct = [sorted(group, key=render) for group in {id(group): group for group in groups.values()}.values()]
        classes = []
        for members in sorted(distinct, key=lambda group: render(group[0])):
            chosen: dict[int, Expr] = {}
            for member in members:
                bit = self._mask([member])
                if (first := chosen.setdefault(bit, member)) != member:
                    self._nodes[bit] = filtered(self._nodes[bit], [call("=", first, member)])
            classes.append(chosen)
        return classes

    def _composite_keys(self) -> dict[int, _Composite]:
        """By pair of relations."""
        shared: dict[int, dict[int, tuple[Expr, Expr]]] = {}
        for index, members in enumerate(self._classes if len(self._classes) > 1 else ()):
            for a, b in itertools.combinations(sorted(members), 2):
                shared.setdefault(a | b, {})[index] = members[a], members[b]
        composites = {}
        for mask, keys in shared.items():
            if len(keys) > 1:
                pairs = [(describe(a, self._columns), describe(b, self._columns)) for a, b in keys.values()]
                apart = min(math.prod(key_domain([pair]) for pair in pairs), MOST_ROWS)
                composites[mask] = _Composite(tuple(keys), apart / key_domain(pairs))
        return composites

    def _composites_between(self, a: int, b: int) -> dict[int, _Composite]:
        """No key is in two of them."""
        chosen, taken = {}, set[int]()
        for pair, composite in self._composites.items():
            if pair & a and pair & b and taken.isdisjoint(composite.classes):
                chosen[pair] = composite
                taken.update(composite.classes)
        return chosen

    def _leaf(self, bit: int, estimator: Estimator) -> Tree:
        node = self._nodes[bit]
        keys = {index: members[bit] for index, members in enumerate(self._classes) if bit in members}
        domains = {index: describe(key, self._columns).domain for index, key in keys.items()}
        equal_to = sum({other for index in keys for other in self._classes[index]})
        self._joined[bit] = _Joined(estimator.of(node).rows, domains, equal_to)
        self._scanned_classes[bit] = {index for index, key in keys.items() if key.columns <= self._scanned[bit]}
        width = sum(self._columns[column].width for column in node.columns if column not in self._tested)
        cost = cost_of_relation(node, estimator)
        return Tree(bit, estimator.of(node).rows, width + _KEY_WIDTH, bit, cost, cost)

    def _neighbours(self) -> dict[int, int]:
        """For each relation, those that share a condition with it."""
        edges = {sum(members) for members in self._classes} | {mask for mask, _ in self._others}
        edges |= {bit | dependent.needs for bit, dependent in self._dependents.items()}
        neighbours = dict.fromkeys(self._nodes, 0)
        for bit in neighbours:
            for edge in edges:
                neighbours[bit] |= edge if edge & bit else 0
        return neighbours

    def join(self, a: Tree, b: Tree) -> Tree | None:
        """None if the two may not be joined yet. As when the query runs, the smaller side builds if it can."""
        if a.mask in self._dependents:
            a, b = b, a
        dependent = self._dependents.get(b.mask)
        if dependent and (a.mask in self._dependents or dependent.needs & ~a.mask):
            return None
        mask = a.mask | b.mask
        joined = self._joined.get(mask) or self._joined.setdefault(mask, self._combined(a.mask, b.mask))
        rows, width = max(joined.rows, 1.0), a.width + b.width - _KEY_WIDTH
        probe, build = (a, b) if (a.rows, b.mask) > (b.rows, a.mask) else (b, a)
        if dependent:
            kind, keyed = dependent.join.kind, dependent.keyed
            width = width if kind.emits_right else a.width
            if not kind.is_pairwise or probe is a:
                probe, build, passing = a, b, dependent.growth if kind is JoinKind.LEFT_SEMI else 1.0
            else:
                passing = a.rows / dependent.key_domain
            if not keyed or dependent.reads.isdisjoint(self._scanned[probe.stream]):
                passing = 1.0
        else:
            a, b, keyed = probe, build, self._has_keys(a.mask, b.mask)
            passing = self._passing(probe, build) if rows < probe.rows else 1.0
        streamed, cost = join_cost(probe, build, rows, keyed, passing)
        return Tree(mask, rows, width, probe.stream, streamed, cost, (a, b))

    def _passing(self, probe: Tree, build: Tree) -> float:
        """The share of the stream that the best of an inner join's runtime filters lets through. Each tests one key."""
        ours, theirs, share = self._joined[probe.mask].domains, self._joined[build.mask].domains, 1.0
        for index in theirs.keys() & self._scanned_classes[probe.stream]:
            share = min(share, min(build.rows, theirs[index]) / ours[index])
        return share

    def _combined(self, a: int, b: int) -> _Joined:
        ours, theirs, dependent = self._joined[a], self._joined[b], self._dependents.get(b)
        rows, domains = ours.rows * (dependent.growth if dependent else theirs.rows), ours.domains | theirs.domains
        for index in sorted(ours.domains.keys() & theirs.domains.keys()):
            rows /= max(ours.domains[index], theirs.domains[index])
            domains[index] = min(ours.domains[index], theirs.domains[index])
        for reads, share in self._shares:
            if not reads & ~(a | b) and _is_new(reads, a) and _is_new(reads, b):
                rows *= share
        for composite in self._composites_between(a, b).values():
            rows *= composite.correction
        return _Joined(min(rows, MOST_ROWS), domains, ours.equal_to | theirs.equal_to)

    def _has_keys(self, a: int, b: int) -> bool:
        return bool(self._joined[a].equal_to & b) or any(not (x & ~a or y & ~b) for x, y in self._other_keys)

    def is_cross_product(self, tree: Tree) -> bool:
        """Whether its top join has no condition."""
        assert tree.sides is not None
        a, b = tree.sides
        return not (b.mask in self._dependents or self._joined[a.mask].equal_to & b.mask or self._due(a, b))

    def plan(self, tree: Tree) -> Node:
        if tree.sides is None:
            return self._nodes[tree.mask]
        a, b = tree.sides
        if dependent := self._dependents.get(b.mask):
            return filtered(dependent.join.with_children([self.plan(a), self.plan(b)]), self._due(a, b))
        shared = self._joined[a.mask].domains.keys() & self._joined[b.mask].domains.keys()
        # A composite key is tested between its own two relations, so that the estimator knows it for one.
        pairs = {index: pair for pair, key in self._composites_between(a.mask, b.mask).items() for index in key.classes}
        keys = [
            self._equality(index, a.mask & pairs.get(index, -1), b.mask & pairs.get(index, -1))
            for index in sorted(shared)
        ]
        return Join(JoinKind.INNER, self.plan(a), self.plan(b), (*keys, *self._due(a, b)))

    def _due(self, a: Tree, b: Tree) -> list[Expr]:
        """The conditions that can be tested once these two meet, and not before."""
        return [
            condition
            for reads, condition in self._others
            if not reads & ~(a.mask | b.mask) and _is_new(reads, a.mask) and _is_new(reads, b.mask)
        ]

    def _equality(self, index: int, a: int, b: int) -> Expr:
        """Between members of that class in these two sets; one that the user wrote, if there is one."""
        ours, theirs = ([member for bit, member in self._classes[index].items() if bit & side] for side in (a, b))
        for x, y in itertools.product(ours, theirs):
            if condition := self._written.get((x, y)) or self._written.get((y, x)):
                return condition
        return call("=", ours[0], theirs[0])


def _is_new(reads: int, side: int) -> bool:
    """Whether no join within that side could test a condition that reads these relations."""
    return bool(reads & ~side) or side.bit_count() == 1


def _aliases(node: Node) -> list[str]:
    return sorted(scan.alias for scan in node.walk() if isinstance(scan, Scan))
