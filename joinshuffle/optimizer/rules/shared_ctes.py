"""Compute a CTE once where that pays, and otherwise let each use have its own copy.

    WITH totals AS (SELECT k, SUM(v) FROM big GROUP BY k) ... totals a, totals b    ->    computed once
    WITH recent AS (SELECT * FROM big WHERE day > 7) ... recent a, recent b         ->    two scans

Each use holds a copy of the plan, so either choice gives the same rows. Sharing stores the rows, and keeps each use's
filters out, so it is for an aggregate or a join whose output is small beside its input. Copies that could disagree
(in which rows a limit or an ASOF join takes, or in the last digits of a floating-point sum) are shared at any size.
So is a CTE that is written AS MATERIALIZED.
"""

from collections import Counter

from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.rules.prune_columns import prune_columns
from joinshuffle.optimizer.rules.push_filters import push_filters
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Aggregate, Join, Project, Query, Scan, Shared
from joinshuffle.plan.variation import varies
from joinshuffle.plan.windows import Window

_SMALL_SHARE = 0.25  # of the rows that are scanned, or of those that pass through joins, aggregates and windows


def choose_shared_ctes(query: Query) -> Node:
    plan = query.plan
    uses = {node.key: node for node in plan.walk() if isinstance(node, Shared)}
    if not uses:
        return plan
    repeated = _repeated(plan, skip=set())
    paying = {key for key in repeated if uses[key].is_requested or _pays(uses[key])}
    return _keeping(plan, paying & _repeated(plan, skip=paying))


def _repeated(plan: Node, skip: set[int]) -> set[int]:
    """Returns the keys of the CTEs that are used twice or more, given that only one copy of each in `skip` runs."""
    counts: Counter[int] = Counter()
    pending = [plan]
    while pending:
        node = pending.pop()
        if isinstance(node, Shared):
            counts[node.key] += 1
            if node.key in skip and counts[node.key] > 1:
                continue
        pending.extend(node.children)
    return {key for key, count in counts.items() if count > 1}


def _pays(use: Shared) -> bool:
    nodes = list(use.child.walk())
    if any(map(varies, nodes)):
        return True
    if not any(isinstance(node, Aggregate | Join) for node in nodes):
        return False
    alone = prune_columns(Query(push_filters(Query(use.child, ())), ()))
    estimate = Estimator().of
    inputs = (child for node in alone.walk() if isinstance(node, Aggregate | Join | Window) for child in node.children)
    handled = sum(estimate(node).rows for node in inputs)
    return estimate(alone).rows <= _SMALL_SHARE * max(handled, sum(n.source.rows for n in nodes if isinstance(n, Scan)))


def _keeping(node: Node, keys: set[int]) -> Node:
    node = node.map_children(lambda child: _keeping(child, keys))
    if not isinstance(node, Shared) or node.key in keys:
        return node
    if node.child.columns == node.outputs:
        return node.child
    return Project(node.child, tuple((column, column) for column in dict.fromkeys(node.outputs)))
