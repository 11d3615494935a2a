"""Thin a scan by the keys of another part of its query, which a semi join reads from a copy of that part.

The semi join's runtime filter does the work. Costs are counted in the time that it takes to scan one row of Parquet.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from joinshuffle.common.caching import cached_property
from joinshuffle.expressions import call, can_fail, render
from joinshuffle.expressions.analysis import with_safe_widening
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.estimates.join_rows import distinct_among
from joinshuffle.optimizer.estimates.selectivity import describe
from joinshuffle.optimizer.key_paths import origins_of
from joinshuffle.optimizer.rules.prune_columns import prune_columns
from joinshuffle.plan.copying import fresh_copy
from joinshuffle.plan.expressions import Column, Expr, substitute
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Filter, Join, Project, Query, Scan, Union
from joinshuffle.plan.recursion import Recursion
from joinshuffle.plan.variation import varies
from joinshuffle.sources.table import ClientTable

STAGE_COST = 1_500_000  # of planning and running one more stage, however small
_HANDLING = 2.0  # of a row that enters a join or an aggregate
_REPEATS = 2  # Keys that come more often than this are made distinct before they are sent.


def scan_cost(scan: Scan) -> float:
    """Returns the cost of reading the whole table. It is infinite if a second reading might give other rows."""
    return scan.source.rows * scan.source.row_cost if isinstance(scan.source, ClientTable) else math.inf


def is_off_limits(node: Node) -> bool:
    """Tells whether all under the node must stay as it is, since it runs in each round or a hint governs it."""
    return isinstance(node, Recursion) or (isinstance(node, Join) and bool(node.hints))


def filtered_scans(plan: Node) -> dict[Scan, Node]:
    """Returns for each scan the filter directly above it, or else the scan itself."""
    filters = {node.child: node for node in plan.walk() if isinstance(node, Filter)}
    return {node: filters.get(node, node) for node in plan.walk() if isinstance(node, Scan)}


@dataclass(frozen=True)
class KeyOrigin:
    """An origin is a part of the plan that has all the keys which a join can match."""

    rows: Node
    key: Expr
    repeats: float  # the rows for each key
    cost: float  # of running a copy

    @cached_property
    def plan(self) -> Node:
        """Returns a plan of one column with the keys. It must be copied before it joins a tree."""
        column = self.key if isinstance(self.key, Column) else Column(render(self.key), self.key.type)
        return prune_columns(Query(Project(self.rows, ((column, self.key),)), (("", column),)))

    @cached_property
    def likeness(self) -> Hashable:
        """Returns a value that is equal only for origins with the same keys."""
        produced = dict.fromkeys(column for node in self.plan.walk() for column in node.columns)
        neutral = {column: Column("", column.type, id=-1 - number) for number, column in enumerate(produced)}

        def described(node: Node) -> tuple[object, ...]:
            expressions = tuple(substitute(part, neutral) for part in (*node.columns, *node.expressions))
            return type(node), _particulars(node), expressions, len(node.children)

        return tuple(map(described, self.plan.walk()))


def _particulars(node: Node) -> Hashable:
    """Returns what decides a node's rows, beside its inputs, its columns and its expressions."""
    match node:
        case Scan():
            return id(node.source), tuple(field for _, field in node.fields)
        case Join():
            return node.kind
        case Aggregate():
            return node.phase, tuple((measure.function, len(measure.arguments)) for measure in node.measures)
    return None if isinstance(node, Filter | Project | Union) else node.id


class KeyOrigins:
    def __init__(self) -> None:
        self.estimate = Estimator().of
        self._costs: dict[Node, float] = {}

    def within(self, side: Node, key: Expr, most_cost: float) -> Iterator[KeyOrigin]:
        """Yields the origins of one side's key that can be copied at no more than that cost."""
        for rows, own in origins_of(side, key):
            if (cost := self._cost(rows)) <= most_cost:
                count = self.estimate(rows).rows
                yield KeyOrigin(
                    rows, with_safe_widening(own), count / self._values(rows, own), cost + _HANDLING * count
                )

    def passing(self, side: Node, key: Expr, rows: Node, their_key: Expr) -> float:
        """Returns the share of `rows` whose key the side should have. Of two sets of keys, the larger has the other."""
        return self._values(side, key) / max(self.domain(side, key), self.domain(rows, their_key))

    def domain(self, rows: Node, key: Expr) -> float:
        return describe(key, self.estimate(rows).columns).domain

    def _values(self, rows: Node, key: Expr) -> float:
        return min(distinct_among([describe(key, (size := self.estimate(rows)).columns)], size.rows), size.rows)

    def _cost(self, node: Node) -> float:
        """A copy could give other keys if it varies, and could meet an error in a row that the original is spared."""
        if node not in self._costs:
            if varies(node) or any(map(can_fail, node.expressions)):
                cost = math.inf
            elif isinstance(node, Scan):
                cost = scan_cost(node)
            elif (cost := sum(map(self._cost, node.children))) < math.inf and isinstance(node, Join | Aggregate):
                cost += _HANDLING * sum(self.estimate(child).rows for child in node.children)
            self._costs[node] = cost
        return self._costs[node]


def thinned(rows: Node, key: Expr, origins: Sequence[KeyOrigin], why: str = "") -> Join:
    """Returns the rows whose key is among those of any of the origins."""
    copies = [_keys_of(origin) for origin in origins]
    keys = copies[0]
    if len(copies) > 1:
        keys = Union(tuple(copies), (keys.columns[0].twin(),), tuple(copy.columns for copy in copies))
    condition = call("=", with_safe_widening(key), keys.columns[0])
    return Join(JoinKind.LEFT_SEMI, rows, keys, (condition,), only_thins=True, why=why)


def _keys_of(origin: KeyOrigin) -> Node:
    keys = fresh_copy(origin.plan)[0]
    return Aggregate(keys, keys.columns, ()) if origin.repeats > _REPEATS else keys
