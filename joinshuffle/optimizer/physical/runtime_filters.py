"""Let a join's build keys filter the scans on its probe side, before their rows are joined or exchanged.

    join(l.k = r.k)    ->    the scan of l skips every row whose k is certainly not among r's

It is legal where the join drops unmatched probe rows, and along any path on which removing a row with an absent key
removes or pads only output rows that have an absent or a NULL key. So a filter never passes through a limit, nor into
a side whose rows decide other rows' matches, such as an ASOF join's right side.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from joinshuffle.expressions import can_fail, without_widening
from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.estimates.sampled_filters import stretch_of
from joinshuffle.optimizer.estimates.selectivity import describe
from joinshuffle.plan.expressions import Column, Expr, stays_small, substitute
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node, Unary
from joinshuffle.plan.nodes import Filter, Join, Project, RuntimeFilter, Scan, Staged, Union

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
    assert join.method is not None
    build = estimator.of(join.right)
    if join.kind.keeps_unmatched_left or build.rows > _MOST_BUILD_ROWS:
        return
    for position, key in enumerate(join.method.keys):
        if key.null_safe:
            continue
        values = min(build.rows, describe(key.right, build.columns).domain)
        for scan, probe_key in dict(_targets(join.left, key.left)).items():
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


def _targets(node: Node, key: Expr) -> Iterator[tuple[Scan, Expr]]:
    """Yields each scan where `key` can be computed, with the expression that computes it there."""
    if not key.columns or not key.columns <= node.column_set or can_fail(without_widening(key)):
        return
    match node:
        case Scan():
            yield node, key
        case Project() if stays_small(key, dict(node.items)):
            yield from _targets(node.child, substitute(key, dict(node.items)))
        case Unary() if key.columns.issubset(node.traits.filterable):
            yield from _targets(node.child, key)
        case Union():
            for branch, sources in zip(node.inputs, node.sources, strict=True):
                yield from _targets(branch, substitute(key, dict(zip(node.outputs, sources, strict=True))))
        case Join():
            yield from _targets_under_join(node, key)


def _targets_under_join(join: Join, key: Expr) -> Iterator[tuple[Scan, Expr]]:
    assert join.method is not None
    kind, bare = join.kind, without_widening(key)
    on_left = key.columns <= join.left.column_set
    side, other = (join.left, join.right) if on_left else (join.right, join.left)
    is_padded = kind.keeps_unmatched_right if on_left else kind.keeps_unmatched_left
    if (not kind.is_pairwise and not on_left) or (is_padded and not isinstance(bare, Column)):
        return
    yield from _targets(side, key)
    if kind in (JoinKind.INNER, JoinKind.LEFT_SEMI, JoinKind.RIGHT_SEMI):
        for pair in join.method.keys:
            ours, theirs = (pair.left, pair.right) if on_left else (pair.right, pair.left)
            if ours == key:
                yield from _targets(other, theirs)
