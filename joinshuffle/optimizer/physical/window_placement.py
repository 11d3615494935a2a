"""Choose where a window's rows go: whole partitions by a hash, or ranges that may cut a partition."""

from collections.abc import Callable
from dataclasses import replace

from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.estimates.join_rows import distinct_among
from joinshuffle.optimizer.physical.sizing import Sizing
from joinshuffle.optimizer.physical.verifier import groups_are_whole, ranges_suit
from joinshuffle.plan.distribution import Distribution, Hashed, Ranged
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Exchange, Staged
from joinshuffle.plan.skew import SkewWatch
from joinshuffle.plan.windows import Window
from joinshuffle.strategies.offer import table_bytes

_LEAST_SPREAD_BYTES = 8 << 20  # For fewer, the further stages cost more than they save.
_KEYS_PER_TASK = 2  # With fewer, a hash leaves some tasks idle.
_MOST_SHARE = 0.6  # A key that has more of the rows is spread, even if it fits a worker.


def placed_window(
    window: Window,
    placed: Distribution,
    sizing: Sizing,
    estimator: Estimator,
    by_group: Callable[[Node, tuple[Column, ...]], Exchange],
) -> Window:
    """Returns the window with the exchange that it needs, if any. `by_group` makes one that keeps groups whole."""
    rows, size = window.child, estimator.of(window.child)
    whole, spread = replace(window, is_spread=False), replace(window, is_spread=True)
    count = sizing.partitions(table_bytes(size))
    is_large = size.nbytes > min(_LEAST_SPREAD_BYTES, sizing.memory // 8) or sizing.fixed_partitions is not None
    may_spread = window.can_spread and is_large and count > 1
    if placed.partitions > 1 and ranges_suit(placed, window) and (may_spread or isinstance(placed, Ranged)):
        return spread
    if groups_are_whole(placed, window.partition):
        if not (may_spread and _has_a_giant(rows, sizing)):
            return whole
    elif (
        not may_spread
        or distinct_among([size.columns[c] for c in window.partition], size.rows) >= _KEYS_PER_TASK * count
    ):
        exchange = by_group(rows, window.partition)
        if may_spread and isinstance(exchange.target, Hashed) and sizing.settings["exec.enable_adaptive"]:
            exchange = replace(exchange, watch=SkewWatch(False, (True,) * len(window.partition)))
        return replace(whole, child=exchange)
    return replace(spread, child=Exchange(rows, Ranged(count, window.range_keys)))


def _has_a_giant(rows: Node, sizing: Sizing) -> bool:
    """Tells whether an exchange has found a key that is too large for one task."""
    if not isinstance(rows, Staged) or not rows.hot_keys:
        return False
    share = rows.hot_keys[0].rows / max(rows.rows, 1)
    return share > _MOST_SHARE or share * rows.nbytes > sizing.memory / 2
