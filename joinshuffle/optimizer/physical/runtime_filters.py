"""Let a join's build keys filter the scans on its probe side, before their rows are joined or exchanged.

    join(l.k = r.k)    ->    the scan of l skips every row whose k is certainly not among r's

It is legal where the join drops unmatched probe rows, and along the `key_paths`.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from joinshuffle.expressions import without_widening
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.estimates.sampled_filters import stretch_of
from joinshuffle.optimizer.estimates.selectivity import describe
from joinshuffle.optimizer.key_paths import scans_with, strict_keys
from joinshuffle.plan.expressions import Column, Expr
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter, Join, RuntimeFilter, Scan, Staged

_FEWEST_SCANNED_ROWS = 100
_CHEAP_BUILD_ROWS = 20_000  # a filter of so few keys is worth trying, whatever is expected of it
_CHEAP_SHARE, _MOST_CHEAP_ROWS = 0.02, 500_000  # So is one with few keys beside its scan's rows.
_MOST_BUILD_ROWS = 30_000_000
_MOST_PASSING = 0.6


def place_runtime_filters(plan: Node, estimator: Estimator, enabled: bool) -> Node:
    placed: defaultdict[int, list[RuntimeFilter]] = defaultdict(list)
    scans = [node for node in plan.walk() if isinstance(node, Scan)]
    if enabled and any(scan.source.rows >= _FEWEST_SCANNED_ROWS for scan in scans):
        for join in plan.walk():
            for scan, found in _filters_of(join, estimator) if isinstance(join, Join) else ():
                placed[scan.id].append(found)

    def rewrite(node: Node) -> Node:
        if isinstance(node, Scan):
            filters = tuple(sorted(placed[node.id], key=lambda found: found.passing))
            return node if filters == node.filters else replace(node, filters=filters)
        return node.map_children(rewrite)

    return rewrite(plan) if placed or any(scan.filters for scan in scans) else plan


def _filters_of(join: Join, estimator: Estimator) -> Iterator[tuple[Scan, RuntimeFilter]]:
    build = estimator.of(join.right)
    if join.kind.keeps_unmatched_left or build.rows > _MOST_BUILD_ROWS:
        return
    for position, key in enumerate(strict_keys(join)):
        values = min(build.rows, describe(key.right, build.columns).domain)
        for scan, probe_key in scans_with(join.left, key.left).items():
            passing = min(values / describe(probe_key, estimator.of(scan).columns).domain, 1.0)
            is_promising = passing <= _MOST_PASSING and build.rows <= 4 * scan.source.rows
            is_cheap = build.rows <= max(_CHEAP_BUILD_ROWS, min(_CHEAP_SHARE * scan.source.rows, _MOST_CHEAP_ROWS))
            if scan.source.rows >= _FEWEST_SCANNED_ROWS and (is_promising or is_cheap):
                yield (
                    scan,
                    RuntimeFilter(join.id, position, key.right, probe_key, passing, _expected(join.right, key.right)),
                )


def _expected(build: Node, key: Expr) -> tuple[int, int] | None:
    """Returns about the least and the greatest key, if it comes from a table whose filter keeps a stretch of them."""
    key = without_widening(key)
    if not isinstance(key, Column) or not pa.types.is_integer(key.type):
        return None
    if isinstance(build, Filter) and isinstance(build.child, Scan):
        stretch = stretch_of(build.child, build.conditions, key)
        return stretch and (stretch.low, stretch.high)
    below = [build.origin] if isinstance(build, Staged) else build.children
    return next((_expected(child, key) for child in below if key in child.column_set), None)
