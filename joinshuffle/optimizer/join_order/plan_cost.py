"""Price a whole physical plan in the strategies' unit, which is the bytes that could be moved in the same time."""

import math

from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.join_order.join_cost import access_cost
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Exchange, Join, Scan, Staged
from joinshuffle.strategies.offer import EXCHANGE_COST

_STEP = 8.0  # one probe of a small table, or one comparison
_INSERT_STEPS = 1.5


def plan_cost(plan: Node, estimator: Estimator) -> float:
    """Returns the plan's cost, with the stages that have run. It is comparable only between plans of one query."""
    if isinstance(plan, Staged):
        return 0.0 if plan.is_reuse else plan_cost(plan.origin, estimator)
    inputs = plan.children
    if isinstance(plan, Join):  # its method has priced the exchanges of its sides
        inputs = tuple(side.child if isinstance(side, Exchange) else side for side in inputs)
    return _own_cost(plan, estimator) + sum(plan_cost(child, estimator) for child in inputs)


def _own_cost(node: Node, estimator: Estimator) -> float:
    size = estimator.of(node)
    match node:
        case Scan():
            return size.nbytes
        case Exchange():
            return EXCHANGE_COST + size.nbytes
        case Unary() if node.traits.holds_rows:
            return _STEP * estimator.of(node.child).rows
        case Join(method=method) if method:
            probe, build = (estimator.of(side).rows for side in node.children)
            return method.cost + _STEP * _matching_steps(method.algorithm, probe, build) + size.nbytes
    return 0.0


def _matching_steps(algorithm: str, probe: float, build: float) -> float:
    match algorithm:
        case "hash":
            return (probe + _INSERT_STEPS * build) * access_cost(build)
        case "nested_loop":
            return probe * build
        case "range":
            return (probe + build) * math.log2(build + 2)
    return sum(rows * math.log2(rows + 2) for rows in (probe, build))  # both sides are sorted
