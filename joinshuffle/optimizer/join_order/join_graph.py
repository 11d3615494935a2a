"""A run of joins is a graph, whose vertices are relations and whose edges are conditions.

`enumeration` searches for the best order, and asks the graph for three things: the `leaves` and their `neighbours` to
start from, the size and cost of a `join` of two trees, and at last the `plan` of the tree that it chose.

Each relation is one *bit*, and a set of relations is a *mask* of bits. The conditions are of three sorts:

    keys       Equalities between two relations. They make *classes* of equal values, so that a = b and b = c let a join
               c. A class is known by its index.
    others     All else from inner joins and filters. Each is tested as soon as the relations that it reads have met.
    dependent  Those of an outer, semi, anti or mark join, which stay with that join. See `join_runs`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from joinshuffle.common.equivalence import equivalence_classes
from joinshuffle.expressions import call, render
from joinshuffle.optimizer.estimates.estimator import Estimator, mark_estimate
from joinshuffle.optimizer.estimates.join_rows import MOST_ROWS, key_domain, rows_per_left_row
from joinshuffle.optimizer.estimates.selectivity import describe, selectivity
from joinshuffle.optimizer.join_keys import equated, keys_and_residual
from joinshuffle.optimizer.join_order.join_cost import Tree, cost_of_relation, join_cost, scanned_columns
from joinshuffle.optimizer.join_order.join_runs import JoinRun
from joinshuffle.optimizer.rules.push_filters import filtered
from joinshuffle.plan.expressions import Call, Column, Expr, columns_of
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Join, Scan

_KEY_WIDTH = 8.0


class _Dependent(NamedTuple):
    """This says how a dependent relation joins."""

    join: Join  # as written, with the dependent relation on its right
    needs: int  # the other relations that its conditions read
    growth: float  # rows out for each row of the other side
    keyed: bool  # whether it has an equality to hash on
    key_domain: float  # the distinct values of those keys
    reads: frozenset[Column]


class _Composite(NamedTuple):
    """A composite key is several keys between the same two relations, which are rarely independent."""

    classes: tuple[int, ...]
    correction: float  # the factor on the rows that would be expected if they were independent


class _Joined(NamedTuple):
    """These estimates hold for a set of relations in whatever order they are joined."""

    rows: float  # It may be under 1, since rounding up would make it depend on the order.
    domains: dict[int, float]  # for each class of equal values, the fewest that a member here has
    equal_to: int  # the relations that are in one of those classes


class JoinGraph:
    """The graph has the relations and conditions of the run of joins at `root`, and estimates any set of them."""

    def __init__(self, root: Node, estimator: Estimator, reorder: Callable[[Node], Node]) -> None:
        run = JoinRun()
        run.collect(root, reorder)

        # The relations get their bits by size and name, so that the order in which they were written decides no tie.
        ranked = sorted(run.relations, key=lambda each: (-estimator.of(each.node).rows, _aliases(each.node)))
        self._nodes = {1 << position: node for position, (node, _) in enumerate(ranked)}
        self._bits = {column: bit for bit, node in self._nodes.items() for column in node.columns}
        self._columns = {c: known for node in self._nodes.values() for c, known in estimator.of(node).columns.items()}
        joins = {1 << position: join for position, (_, join) in enumerate(ranked) if join is not None}
        for bit, join in joins.items():
            if join.mark is not None:
                self._bits[join.mark], self._columns[join.mark] = bit, mark_estimate(join)

        # The conditions are divided into the three sorts.
        self._dependents = {bit: self._dependent(bit, join, estimator) for bit, join in joins.items()}
        self._written_keys: dict[tuple[Expr, Expr], Expr] = {}  # equalities between two relations, by their sides
        self._others: list[tuple[int, Expr]] = []  # each with the relations that it reads
        self._other_keys: list[tuple[int, int]] = []  # what the sides read, of the others that a hash table can test
        for condition in run.conditions:
            self._classify(condition)
        self._classes = self._equal_values()

        # The rest serves the estimates.
        self._selectivities = sorted((mask, selectivity([other], self._columns)) for mask, other in self._others)
        self._composites = self._composite_keys()
        self._condition_columns = columns_of(run.conditions).union(
            *(columns_of(join.conditions) for join in joins.values())
        )
        self._joined: dict[int, _Joined] = {}  # by mask, filled as the search goes
        # A runtime filter can reach these columns of each relation, and the keys of these classes.
        self._scanned = {bit: scanned_columns(node) for bit, node in self._nodes.items()}
        self._scanned_classes: dict[int, set[int]] = {}
        self.leaves = [self._leaf(bit, estimator) for bit in self._nodes]
        self.neighbours = self._neighbours()

    def _mask(self, expressions: Iterable[Expr]) -> int:
        """Returns the mask of the relations that these expressions read."""
        return sum({self._bits[column] for expression in expressions for column in expression.columns})

    def _dependent(self, bit: int, join: Join, estimator: Estimator) -> _Dependent:
        growth = rows_per_left_row(join, estimator.of(self._nodes[bit]).rows, self._columns)
        keys = keys_and_residual(join.conditions, join.left.columns)[0]
        domain = key_domain([(describe(key.left, self._columns), describe(key.right, self._columns)) for key in keys])
        return _Dependent(
            join, self._mask(join.conditions) & ~bit, growth, bool(keys), domain, columns_of(join.conditions)
        )

    def _classify(self, condition: Expr) -> None:
        """File a condition among the keys or the others. One that reads no column waits for the last join."""
        if sides := equated(condition):
            a, b = (self._mask([side]) for side in sides)
            is_plain = isinstance(condition, Call) and condition.name == "=" and a != b
            if is_plain and all(bit in self._nodes and bit not in self._dependents for bit in (a, b)):
                self._written_keys[sides] = condition
                return
            self._other_keys += [(a, b), (b, a)]
        self._others.append((self._mask([condition]) or sum(self._nodes), condition))

    def _equal_values(self) -> list[dict[int, Expr]]:
        """Returns, for each class, its value in each relation. Two values of one relation become a filter on it."""
        distinct = [sorted(members, key=render) for members in equivalence_classes(self._written_keys)]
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
        """Returns the composite key of each pair of relations that share several classes, by the mask of the pair."""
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
        """Returns the composite keys that link these two sets, chosen so that no class counts twice."""
        chosen, taken = {}, set[int]()
        for pair, composite in self._composites.items():
            if pair & a and pair & b and taken.isdisjoint(composite.classes):
                chosen[pair] = composite
                taken.update(composite.classes)
        return chosen

    def _leaf(self, bit: int, estimator: Estimator) -> Tree:
        """Returns the tree of one relation, and records the estimates that larger sets are derived from."""
        node = self._nodes[bit]
        keys = {index: members[bit] for index, members in enumerate(self._classes) if bit in members}
        domains = {index: describe(key, self._columns).domain for index, key in keys.items()}
        equal_to = sum({other for index in keys for other in self._classes[index]})
        self._joined[bit] = _Joined(estimator.of(node).rows, domains, equal_to)
        self._scanned_classes[bit] = {index for index, key in keys.items() if key.columns <= self._scanned[bit]}
        width = sum(self._columns[column].width for column in node.columns if column not in self._condition_columns)
        cost = cost_of_relation(node, estimator)
        return Tree(bit, estimator.of(node).rows, width + _KEY_WIDTH, bit, cost, cost)

    def _neighbours(self) -> dict[int, int]:
        """Returns, for each relation, the mask of those that share a condition with it."""
        edges = {sum(members) for members in self._classes} | {mask for mask, _ in self._others}
        edges |= {bit | dependent.needs for bit, dependent in self._dependents.items()}
        neighbours = dict.fromkeys(self._nodes, 0)
        for bit in neighbours:
            for edge in edges:
                neighbours[bit] |= edge if edge & bit else 0
        return neighbours

    def join(self, a: Tree, b: Tree) -> Tree | None:
        """Returns the tree that joins these two, or None if they may not meet yet.

        The smaller side builds if it can.
        """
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
            # `passing` is the share of the probe side that the join's runtime filter lets through.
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
        """Returns the share of the stream that the best of an inner join's runtime filters lets through.

        Each tests one key.
        """
        ours, theirs, share = self._joined[probe.mask].domains, self._joined[build.mask].domains, 1.0
        for index in theirs.keys() & self._scanned_classes[probe.stream]:
            share = min(share, min(build.rows, theirs[index]) / ours[index])
        return share

    def _combined(self, a: int, b: int) -> _Joined:
        """Estimate two sets joined: the product of their rows, cut by each key and condition that links them."""
        ours, theirs, dependent = self._joined[a], self._joined[b], self._dependents.get(b)
        rows, domains = ours.rows * (dependent.growth if dependent else theirs.rows), ours.domains | theirs.domains
        for index in sorted(ours.domains.keys() & theirs.domains.keys()):
            rows /= max(ours.domains[index], theirs.domains[index])
            domains[index] = min(ours.domains[index], theirs.domains[index])
        for reads, share in self._selectivities:
            if not reads & ~(a | b) and _is_new(reads, a) and _is_new(reads, b):
                rows *= share
        for composite in self._composites_between(a, b).values():
            rows *= composite.correction
        return _Joined(min(rows, MOST_ROWS), domains, ours.equal_to | theirs.equal_to)

    def _has_keys(self, a: int, b: int) -> bool:
        """Tells whether a hash table can join these two sets."""
        return bool(self._joined[a].equal_to & b) or any(not (x & ~a or y & ~b) for x, y in self._other_keys)

    def is_cross_product(self, tree: Tree) -> bool:
        """Tells whether the tree's top join has no condition."""
        assert tree.sides is not None
        a, b = tree.sides
        return not (b.mask in self._dependents or self._joined[a.mask].equal_to & b.mask or self._due(a, b))

    def plan(self, tree: Tree) -> Node:
        """Returns the plan nodes of a tree, with each condition at the first join that can test it."""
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
        """Returns the conditions that can be tested once these two meet, and not before."""
        return [
            condition
            for reads, condition in self._others
            if not reads & ~(a.mask | b.mask) and _is_new(reads, a.mask) and _is_new(reads, b.mask)
        ]

    def _equality(self, index: int, a: int, b: int) -> Expr:
        """Returns an equality that links these two sets by that class. One that the user wrote is preferred."""
        ours, theirs = ([member for bit, member in self._classes[index].items() if bit & side] for side in (a, b))
        for x, y in itertools.product(ours, theirs):
            if condition := self._written_keys.get((x, y)) or self._written_keys.get((y, x)):
                return condition
        return call("=", ours[0], theirs[0])


def _is_new(reads: int, side: int) -> bool:
    """Tells whether no join within that side could test a condition that reads these relations."""
    return bool(reads & ~side) or side.bit_count() == 1


def _aliases(node: Node) -> list[str]:
    return sorted(scan.alias for scan in node.walk() if isinstance(scan, Scan))
