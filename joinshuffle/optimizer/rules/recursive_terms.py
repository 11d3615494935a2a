"""Spare a recursion the work that its rounds need not repeat.

    previous JOIN (a JOIN b)          ->    a JOIN b runs once, and each round reads its rows
    SELECT n FROM counter LIMIT 10    ->    the rounds stop once they have given 10 rows

A tiny table is kept in one partition, so that a small round takes one task. Any other plain scan is repeated if its
table is in memory, or is too large to keep. Each round's keys can then filter it.
"""

from collections import Counter
from dataclasses import replace

from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Limit, Project, Query, Scan, Union, Values
from joinshuffle.plan.recursion import Recursion, RecursionPart, Role, reads_work_table

_KEPT_SCAN_BYTES = 64 << 20
_GATHERED_ROWS = 10_000


def shorten_recursions(query: Query) -> Node:
    uses = Counter(node.key for node in query.plan.walk() if isinstance(node, Recursion))

    def limited(node: Node, rows: int) -> Node:
        if isinstance(node, Recursion) and uses[node.key] == 1:
            return replace(node, enough_rows=rows)
        return replace(node, child=limited(node.child, rows)) if isinstance(node, Project) else node

    def rewritten(node: Node) -> Node:
        node = node.map_children(rewritten)
        if isinstance(node, Limit) and node.count is not None:
            return replace(node, child=limited(node.child, node.count + node.offset))
        if isinstance(node, Recursion):
            anchor, term = node.union.inputs
            term = term.map_children(lambda child: _with_invariants(child, node.key))
            return replace(node, child=node.union.with_children([anchor, term]))
        return node

    return rewritten(query.plan) if uses else query.plan


def _with_invariants(node: Node, key: int) -> Node:
    if not reads_work_table(node, key):
        return _kept_if_worthwhile(node)
    return node if isinstance(node, Recursion) else node.map_children(lambda child: _with_invariants(child, key))


def _kept_if_worthwhile(plan: Node) -> Node:
    nodes = list(plan.walk())
    if not all(isinstance(node, Scan | Values | Filter | Project | Union) for node in nodes):
        return RecursionPart(plan, Role.INVARIANT)
    tables = [node.source for node in nodes if isinstance(node, Scan)]
    if tables and all(table.is_counted for table in tables) and sum(table.rows for table in tables) <= _GATHERED_ROWS:
        return RecursionPart(plan, Role.INVARIANT, is_gathered=True)
    reads_files = any(not getattr(table, "local", True) for table in tables)
    is_kept = reads_files and Estimator().of(plan).nbytes <= _KEPT_SCAN_BYTES
    return RecursionPart(plan, Role.INVARIANT) if is_kept else plan
