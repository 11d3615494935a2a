"""Tell whether hints make a plan clearly worse than the one that the optimizer would have chosen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from dask.utils import format_bytes

from joinshuffle.explain.advice.expectations import Estimates
from joinshuffle.explain.measurements import Measurements
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.join_order.plan_cost import plan_cost
from joinshuffle.plan.estimate import Estimate
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Exchange, Filter, Join, Phase, Query, Scan
from joinshuffle.strategies.offer import EXCHANGE_COST, table_bytes

_CLEARLY_MORE = 2.0
_LEAST_EXCESS = 32 << 20

_Identity = tuple[type, frozenset[int]]


@dataclass(frozen=True)
class HintCosts:
    """Holds a plan's cost with and without hints, in the planner's unit: the bytes that could be moved in that time."""

    hinted: float
    unhinted: float

    def __str__(self) -> str:
        ratio = self.hinted / max(self.unhinted, 1)
        hinted, unhinted = (format_bytes(int(min(cost, 2**60))) for cost in (self.hinted, self.unhinted))
        return f"{hinted} of work, against {unhinted} without hints: {ratio:,.1f} times as much"


def costly_hints(query: Query) -> HintCosts | None:
    """Returns the estimated costs with and without hints if the hints are clearly worse, and otherwise None."""
    if query.unhinted is None:
        return None
    estimator = Estimator()
    return _if_costly(plan_cost(query.plan, estimator), plan_cost(query.unhinted.plan, estimator))


def costly_hints_as_measured(measured: Measurements, estimates: Estimates) -> HintCosts | None:
    """Returns the costs with and without hints if the run shows the hints to be clearly worse, and otherwise None.

    Both plans are priced with the measured rows, so a hint that corrects a wrong estimate is not blamed.
    """
    planned = measured.run.planned
    if planned.unhinted is None:
        return None
    nodes = {node.id: node for _, node in measured.outline}
    rows = {
        identity: measured.rows(nodes[node.id])
        for node in planned.plan.walk()
        if node.id in nodes and (identity := _identity(node)) and estimates.is_whole(nodes[node.id])
    }
    before, after = Estimator(), _MeasuredEstimator(rows)

    def repriced(node: Node) -> Node:
        """Returns the plan with each join's cost scaled by the measured bytes that its strategy moves and holds."""
        if isinstance(node, Join) and node.method:
            growth = _handled_bytes(node, after) / _handled_bytes(node, before)
            node = replace(node, method=replace(node.method, cost=node.method.cost * growth))
        return node.map_children(repriced)

    return _if_costly(*(plan_cost(repriced(query.plan), after) for query in (planned, planned.unhinted)))


def _if_costly(hinted: float, unhinted: float) -> HintCosts | None:
    return HintCosts(hinted, unhinted) if hinted > max(_CLEARLY_MORE * unhinted, unhinted + _LEAST_EXCESS) else None


def _handled_bytes(join: Join, estimator: Estimator) -> float:
    moved = sum(EXCHANGE_COST + estimator.of(side).nbytes for side in join.children if isinstance(side, Exchange))
    return table_bytes(estimator.of(join.right)) + moved


def _identity(node: Node) -> _Identity | None:
    """Returns a key that is the same for nodes of two plans that give the same rows, or None.

    The key holds the node's type, and the scans and aggregates at or below it.
    """
    if isinstance(node, Scan) or not (isinstance(node, Filter | Join) or _is_landmark(node)):
        return None
    return type(node), frozenset(inner.id for inner in node.walk() if _is_landmark(inner))


def _is_landmark(node: Node) -> bool:
    return isinstance(node, Scan) or (isinstance(node, Aggregate) and node.phase is not Phase.LOCAL)


class _MeasuredEstimator(Estimator):
    def __init__(self, rows: Mapping[_Identity, int]) -> None:
        super().__init__()
        self._rows = rows

    def _derive(self, node: Node) -> Estimate:
        estimate, identity = super()._derive(node), _identity(node)
        return replace(estimate, rows=self._rows[identity]) if identity and identity in self._rows else estimate
