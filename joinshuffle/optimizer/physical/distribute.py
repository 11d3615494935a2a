"""Make a plan physical: give joins their methods, split what needs two phases, and put exchanges between.

It also takes a plan that is physical already, and decides its exchanges afresh. That is how a query is planned again
when some of its stages have run and their sizes are known.
"""

from collections.abc import Set
from dataclasses import replace

from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.optimizer.physical.join_method import JoinPlanner
from joinshuffle.optimizer.physical.runtime_filters import place_runtime_filters
from joinshuffle.optimizer.physical.sizing import Sizing
from joinshuffle.optimizer.physical.verifier import groups_are_whole, verify
from joinshuffle.optimizer.physical.window_placement import placed_window
from joinshuffle.plan.distribution import Distribution, Gathered, Hashed, Ranged
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.node_base import Node, Unary, new_node_id, unknown_node
from joinshuffle.plan.nodes import (
    Aggregate,
    Exchange,
    GroupLimit,
    Join,
    Limit,
    Phase,
    Query,
    Scan,
    Sort,
    Staged,
    Union,
    Values,
)
from joinshuffle.plan.windows import Window
from joinshuffle.strategies.offer import table_bytes

_GATHERED_GROUP_BYTES = 4 << 20  # Groups that take fewer bytes are finished sooner by one task.
_GATHERED_SORT_BYTES = 8 << 20


def distribute(query: Query, sizing: Sizing, estimator: Estimator) -> Query:
    """Returns the query with a verified physical plan, as EXPLAIN shows it."""
    return Distributor(sizing, estimator, memory_wins=False).distribute(query)


class Distributor:
    """Given a changed copy of its last plan, it leaves alone those branches in which nothing has changed."""

    def __init__(self, sizing: Sizing, estimator: Estimator, memory_wins: bool) -> None:
        """With `memory_wins`, as at run time, a side that will not fit is not broadcast even if a hint asks for it."""
        self.sizing, self.estimator, self._distributions = sizing, estimator, Distributions()
        self._joins = JoinPlanner(sizing, estimator, self._distributions, memory_wins)
        self._settled: Set[Node] = set()
        self._last: Query | None = None

    @property
    def has_overruled(self) -> bool:
        """Tells whether any plan so far would have been another one without `memory_wins`."""
        return bool(self._joins.overruled)

    def distribute(self, query: Query) -> Query:
        if query is self._last:
            return query
        plan = self._plan(query.plan)
        if query.placement and not _satisfies(self._distributions.of(plan), query.placement):
            plan = Exchange(plan, query.placement)
        plan = place_runtime_filters(plan, self.estimator, self.sizing.settings["planner.enable_runtime_filter"])
        planned = replace(query, plan=plan)
        verify(planned, self._distributions, self._settled)
        self._last, self._settled = planned, set(plan.walk())
        return planned

    def _plan(self, node: Node) -> Node:
        if isinstance(node, Exchange):
            return self._plan(node.child)
        if node in self._settled:
            return node
        node = node.map_children(self._plan)
        match node:
            case Scan():
                return replace(node, partitions=node.source.partitions(self.sizing.cluster.threads))
            case Join():
                return self._joins.plan(node)
            case Aggregate() if node.phase is not Phase.LOCAL:
                return self._aggregate(node)
            case GroupLimit() if node.phase is not Phase.LOCAL:
                return self._group_limit(node)
            case Sort(limit=None):
                return self._sort(node)
            case Sort() | Limit() if node.phase is not Phase.LOCAL:
                return self._in_one_task(node)
            case Window():
                placed = self._distributions.of(node.child)
                return placed_window(node, placed, self.sizing, self.estimator, self._by_group)
            case Unary():
                return self._with_whole_groups(node)
            case Values() | Staged() | Union():
                return node
        raise unknown_node(node, "distribute")

    def _with_whole_groups(self, node: Unary) -> Node:
        groups = node.traits.groups
        if groups is None or groups_are_whole(self._distributions.of(node.child), groups):
            return node
        return replace(node, child=self._by_group(node.child, groups))

    def _aggregate(self, node: Aggregate) -> Node:
        placed = self._distributions.of(node.child)
        by_sorting = self.sizing.prefers_sorting(
            "planner.enable_hashagg", self.estimator.of(node), placed.partitions > 1
        )
        node = replace(node, by_sorting=by_sorting)
        if groups_are_whole(placed, node.keys):
            return node
        partial = node.child
        if node.phase is Phase.WHOLE:
            partial = Aggregate(node.child, node.keys, node.measures, Phase.LOCAL, by_sorting)
        return replace(node, child=self._by_group(partial, node.keys), phase=Phase.GLOBAL)

    def _group_limit(self, node: GroupLimit) -> Node:
        if groups_are_whole(self._distributions.of(node.child), node.groups):
            return node
        partial = node.child
        if node.phase is Phase.WHOLE and node.count is not None:
            partial = replace(node, count=node.count + node.offset, offset=0, phase=Phase.LOCAL, id=new_node_id())
        return replace(node, child=self._by_group(partial, node.groups), phase=Phase.GLOBAL)

    def _by_group(self, rows: Node, keys: tuple[Column, ...]) -> Exchange:
        size = table_bytes(self.estimator.of(rows))
        few = not keys or (size <= _GATHERED_GROUP_BYTES and self.sizing.fixed_partitions is None)
        return Exchange(rows, Gathered() if few else Hashed.on(keys, self.sizing.partitions(size)))

    def _sort(self, node: Sort) -> Node:
        placed, size = self._distributions.of(node.child), self.estimator.of(node.child)
        if isinstance(placed, Ranged) and placed.keys == node.keys:
            return node
        partitions = self.sizing.partitions(table_bytes(size))
        if size.nbytes <= _GATHERED_SORT_BYTES or partitions == 1:
            return self._in_one_task(node)
        ranges = Ranged(partitions, node.keys, parts_ties=True)
        return replace(node, child=Exchange(node.child, ranges), phase=Phase.GLOBAL)

    def _in_one_task(self, node: Sort | Limit) -> Node:
        if self._distributions.of(node.child).partitions == 1:
            return node
        partial = node.child
        if node.phase is Phase.WHOLE and isinstance(node, Sort) and node.limit is not None:
            partial = Sort(partial, node.keys, node.limit, Phase.LOCAL)
        elif node.phase is Phase.WHOLE and isinstance(node, Limit) and node.count is not None:
            partial = Limit(partial, node.count + node.offset, phase=Phase.LOCAL)
        return replace(node, child=Exchange(partial, Gathered()), phase=Phase.GLOBAL)


def _satisfies(placed: Distribution, wanted: Hashed) -> bool:
    if placed.partitions != wanted.partitions or placed.partitions == 1:
        return placed.partitions == wanted.partitions
    if not isinstance(placed, Hashed) or placed.is_spread or len(placed.keys) != len(wanted.keys):
        return False
    return all(ours & theirs for ours, theirs in zip(placed.keys, wanted.keys, strict=True))
