"""Choose how each task matches a join's rows."""

import math

from joinshuffle.expressions import needs_guard
from joinshuffle.optimizer.estimates.selectivity import describe
from joinshuffle.optimizer.join_keys import bounds_in, keys_and_residual
from joinshuffle.plan.estimate import Estimate
from joinshuffle.plan.join_terms import Bound
from joinshuffle.plan.nodes import Join

_ROWS_PER_KEY_TO_SEARCH = 32  # With fewer rows for each key, testing them all is faster than a search.


def choose_algorithm(join: Join, build: Estimate, prefers_sorting: bool) -> tuple[str, tuple[Bound, ...]]:
    """Returns the algorithm's name, and the inequalities that it searches by.

    A hash or merge join searches by them only if it meets a key with many rows, which no estimate may have shown.
    """
    keys, residual = keys_and_residual(join.conditions, join.left.columns)
    bounds = bounds_in(residual, join.left.columns)
    if join.kind.is_asof:
        return "asof", bounds[-1:]
    ends = _interval(bounds)
    if len(ends) == 1 and join.kind.emits_left and join.kind.emits_right:
        ends = ()  # About half of all pairs match, so a search only pays where the first match is enough.
    # A search computes its values for every row. A hash join does so only for the pairs that get that far.
    spare = () if needs_guard(value for bound in ends for value in (bound.probe, bound.build)) else ends
    if hinted := next((hint.algorithm for hint in join.hints if hint.algorithm), None):
        return hinted, () if hinted == "nested_loop" else spare
    if keys and prefers_sorting:
        return "merge", spare
    if keys:
        distinct = math.prod(describe(key.right, build.columns).domain for key in keys)
        is_crowded = build.rows > _ROWS_PER_KEY_TO_SEARCH * distinct
        return ("range", ends) if len(ends) == 2 and is_crowded else ("hash", spare)
    return ("range", ends) if ends else ("nested_loop", ())


def _interval(bounds: tuple[Bound, ...]) -> tuple[Bound, ...]:
    """Returns an upper and a lower bound, by preference two on the same value. Without both, it returns at most one."""
    pairs = [(upper, lower) for upper in bounds if upper.is_upper for lower in bounds if not lower.is_upper]
    pairs.sort(key=lambda pair: pair[0].probe != pair[1].probe and pair[0].build != pair[1].build)
    return pairs[0] if pairs else bounds[:1]
