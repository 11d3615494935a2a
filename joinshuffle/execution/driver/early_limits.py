"""A LIMIT above a shuffle join is first tried on the start of the probe side, which is then all that is shuffled.

That is right because each probe row gives its output rows by itself. If the trial gives too few, the query goes on.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Filter, Join, Limit, Phase, Project, Shared
from joinshuffle.plan.recursion import Recursion

_MARGIN = 8  # The trial takes this many times the probe rows that are thought to be enough,
_LEAST_ROWS = 20_000
_LARGEST_SHARE = 0.2  # and is not made if that is more than this share of them.


def trial_before(exchange: Node, plan: Node, estimator: Estimator) -> tuple[Limit, Node] | None:
    """Return the LIMIT that would make most of the exchange's rows needless, and that LIMIT over only a few of them."""
    for limit in plan.walk() if isinstance(exchange, Exchange) else ():
        if not isinstance(limit, Limit) or limit.count is None or limit.phase is Phase.LOCAL:
            continue
        path = list(_probe_path(limit.child))
        if not any(node is exchange for node in path):
            continue
        path = path[: next(at for at, node in enumerate(path) if node is exchange) + 1]
        joins, source = [node for node in path if isinstance(node, Join)], exchange.children[0]
        # A trial would run its own copy of a shared CTE, which may have other rows.
        if not joins or any(isinstance(node, Shared | Recursion) for node in limit.walk()):
            return None
        top = next(node for node in path if not isinstance(node, Exchange | Limit))
        rows, given = estimator.of(source).rows, max(estimator.of(top).rows, 1)
        wanted = max(_MARGIN * (limit.count + limit.offset) * rows / given, _LEAST_ROWS)
        if wanted > _LARGEST_SHARE * rows:
            return None
        trial: Node = Limit(source, math.ceil(wanted / Distributions().of(source).partitions), phase=Phase.LOCAL)
        for node in reversed([limit, *path]):
            trial = node.with_children([trial, *node.children[1:]])
        return limit, trial
    return None


def _probe_path(node: Node) -> Iterator[Node]:
    """Yield the nodes from this one down, for as long as fewer input rows can only mean fewer output rows."""
    while (
        isinstance(node, Exchange | Filter | Project)
        or (isinstance(node, Limit) and node.phase is Phase.LOCAL)
        or (isinstance(node, Join) and node.kind.emits_left and not node.kind.keeps_unmatched_right)
    ):
        yield node
        node = node.children[0]
