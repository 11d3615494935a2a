"""Check a physical plan before it runs. A plan that fails here would give wrong rows, so it is never run."""

from collections.abc import Set

from joinshuffle.errors import Error
from joinshuffle.expressions import without_widening
from joinshuffle.optimizer.asof_conditions import asof_terms
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.plan.asof_terms import TimeRanged
from joinshuffle.plan.distribution import Distribution, Hashed, Ranged, Replicated, is_spread
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.join_terms import JoinKind
from joinshuffle.plan.node_base import Node, Unary, unknown_node
from joinshuffle.plan.nodes import Exchange, Join, Query, Scan, Sort, Staged, Union, Values
from joinshuffle.plan.windows import Window


def verify(query: Query, distributions: Distributions | None = None, verified: Set[Node] = frozenset()) -> None:
    distributions, nodes = distributions or Distributions(), list(query.plan.walk())
    new = (node for node in nodes if node not in verified)
    problems = [f"{type(node).__name__} {problem}" for node in new if (problem := _problem(node, distributions))]
    if len({node.id for node in nodes}) < len(nodes):
        problems.append("a node appears twice")
    if not {column for _, column in query.outputs} <= set(query.plan.columns):
        problems.append("a result column is missing")
    if problems:
        raise Error(f"joinshuffle made an invalid plan, and did not run it: {'; '.join(problems)}. This is a bug.")


def groups_are_whole(placed: Distribution, keys: tuple[Column, ...]) -> bool:
    """Tells whether all rows with the same keys are in one partition."""
    if is_spread(placed):
        return False
    if not keys:
        return placed.partitions == 1
    if isinstance(placed, Hashed) and all(any(key.columns <= set(keys) for key in equals) for equals in placed.keys):
        return True
    return placed.partitions == 1


def ranges_suit(placed: Distribution, window: Window) -> bool:
    """Tells whether the window can be spread over rows that are placed so."""
    return window.can_spread and (not window.range_keys or placed == Ranged(placed.partitions, window.range_keys))


def _problem(node: Node, distributions: Distributions) -> str | None:
    if not node.reads <= {column for child in node.children for column in child.columns}:
        return "reads a column that its input lacks"
    placed = [distributions.of(child) for child in node.children]
    if isinstance(node, Join):
        return None if _matches_meet(node, *placed) else "has sides whose matching rows may not meet"
    if any(isinstance(distribution, Replicated) for distribution in placed):
        return "would repeat replicated rows"
    if isinstance(node, Sort) and node.limit is None and isinstance(placed[0], Ranged) and placed[0].keys == node.keys:
        return None
    if isinstance(node, Window) and node.is_spread:
        return None if ranges_suit(placed[0], node) else "is not given its ranges"
    if isinstance(node, Unary):
        groups = node.traits.groups
        return None if groups is None or groups_are_whole(placed[0], groups) else "lacks rows"
    if isinstance(node, Scan | Values | Staged | Union):
        return None
    raise unknown_node(node, "verify")


def _matches_meet(join: Join, probe: Distribution, build: Distribution) -> bool:
    if join.method is None or probe.partitions != build.partitions or isinstance(probe, Replicated):
        return False
    if isinstance(probe, TimeRanged) or isinstance(build, TimeRanged):
        return _times_meet(join) and probe == build
    if probe.partitions == 1:
        return True
    if isinstance(build, Replicated):
        return join.kind.emits_left and not join.kind.keeps_unmatched_right
    if join.kind is JoinKind.LEFT_NULL_AWARE_ANTI:
        return False
    if not isinstance(probe, Hashed) or not isinstance(build, Hashed) or len(probe.keys) != len(build.keys):
        return False
    if (probe.is_spread or build.is_spread) and not _copies_meet(join):
        return False
    keys = [(without_widening(key.left), without_widening(key.right)) for key in join.method.keys]
    return all(
        any(left in ours and right in theirs for left, right in keys)
        for ours, theirs in zip(probe.keys, build.keys, strict=True)
    )


def _times_meet(join: Join) -> bool:
    """Tells whether the join's own exchanges cut both sides, and no right row that it must emit once is copied."""
    if not join.kind.is_asof or not all(isinstance(side, Exchange) for side in join.children):
        return False
    return not (join.kind.keeps_unmatched_right and asof_terms(join).others)


def _copies_meet(join: Join) -> bool:
    """Tells whether the other side's rows are copied for every key that a side has spread."""
    split = join.method and join.method.split
    staged = [side for side in join.children if isinstance(side, Staged)]
    spread = {key.hash for side in staged for key in side.hot_keys if key.is_spread} - {None}
    can_copy = all(isinstance(side, Exchange | Staged) for side in join.children) and join.kind.is_pairwise
    return can_copy and spread == (split.probe_hashes | split.build_hashes if split else set())
