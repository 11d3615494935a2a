"""Choose how each exchange carries its rows, and which stage of a query runs next.

These terms are used here:

    exchange    a plan node that moves rows between partitions
    stage       the tasks that compute one part of the plan, such as the input of an exchange, one for each partition
    blocks      rows that a stage leaves as they come, and that each reader takes whole; small exchanges use them
    shuffle     rows that a stage routes to their readers' partitions; large exchanges use it
    run alone   to run a stage before the rest of the query, which is then planned again with the stage's measured size
    `Staged`    the plan node that replaces a stage that has run alone
    watch       an exchange's instruction to look for hot keys, which are keys with too many rows for one task

A stage runs alone unless it is clearly tiny, feeds a replicated shuffle or is split by time. `run.Run.drive` asks for
each `next_stage`, and `graph.Graph` asks how each exchange travels.
"""

import math
from dataclasses import dataclass

from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.optimizer.physical.sizing import Sizing
from joinshuffle.plan.asof_terms import TimeRanged
from joinshuffle.plan.distribution import Hashed, Ranged, Replicated, Scattered
from joinshuffle.plan.node_base import Node, Unary, unknown_node
from joinshuffle.plan.nodes import (
    Aggregate,
    Exchange,
    Filter,
    Join,
    Limit,
    OneRow,
    Scan,
    Shared,
    Sort,
    Staged,
    Union,
    Values,
)

_TINY_BYTES = 256 << 10  # Up to this estimate, size alone calls for neither a shuffle nor running alone.
_SURELY_SMALL_BYTES = 1 << 20  # A join's input that cannot exceed this is not worth measuring.
_UNBOUNDED_ROWS = 1e30  # It stands for no known bound, and is finite so that arithmetic on it stays defined.
_HASHED_BLOCK_BYTES = 16 << 20  # The readers share this limit, since each hashes every row to find its own.
_GATHERED_BLOCK_BYTES = 64 << 20


@dataclass(frozen=True)
class Transport:
    """A transport makes these choices from estimates."""

    sizing: Sizing
    estimator: Estimator

    def uses_shuffle(self, exchange: Exchange) -> bool:
        """Tells whether the exchange travels as a shuffle rather than as blocks.

        Whatever its size, it does if it partitions by range, if it materializes rows where they are (`Scattered`), or
        if a hint names hot keys for it to spread.
        """
        if isinstance(exchange.target, Ranged | Scattered) or (exchange.watch and exchange.watch.named):
            return True
        return self.estimator.of(exchange.child).nbytes > self._shuffle_threshold(exchange)

    def _shuffle_threshold(self, exchange: Exchange) -> float:
        """Returns the estimated bytes above which the exchange is too large for blocks."""
        if isinstance(exchange.target, Replicated):
            return self.sizing.block_bytes
        if exchange.watch:  # Only a shuffle spreads hot keys.
            return _TINY_BYTES
        if isinstance(exchange.target, Hashed):
            return min(self.sizing.block_bytes, _HASHED_BLOCK_BYTES / exchange.target.partitions)
        return min(self.sizing.block_bytes, _GATHERED_BLOCK_BYTES)

    def block_limit(self, exchange: Exchange, senders: int) -> float:
        """Returns the most bytes that each of the `senders` tasks may return as blocks before it raises `Overflow`.

        If the stage runs alone, the client sees the total before any task reads it, so each sender may use the whole
        budget. Otherwise the senders share it. Rows that have already run are measured, and need no limit.
        """
        if isinstance(exchange.child, Staged):
            return math.inf
        return self.sizing.block_bytes / (1 if self._runs_alone(exchange) else senders)

    def next_stage(self, node: Node) -> Node | None:
        """Returns the next node under `node` to run alone, or None if one graph can run all that is left.

        It is an exchange, or a shared CTE or a build side whose rows stay in their partitions.

        Build sides go first: their keys filter the probe side, and a small one may spare that side its exchange.
        """
        # A join's build side is its last child, so the children are searched from last to first.
        for position, child in reversed(list(enumerate(node.children))):
            if found := self.next_stage(child):
                is_probe = isinstance(node, Join) and position == 0
                return node.children[1] if is_probe and self._can_go_first(node.children[1]) else found
        return node if isinstance(node, Shared) or (isinstance(node, Exchange) and self._runs_alone(node)) else None

    def _can_go_first(self, build: Node) -> bool:
        """Tells whether a build side is worth running alone before a stage of its probe side.

        An exchange is, if it has yet to run and travels as blocks. Any other node is, if something in it may drop rows.
        """
        if isinstance(build, Exchange):
            return not isinstance(build.child, Staged) and not self.uses_shuffle(build)
        return any(isinstance(node, Filter | Aggregate | Join | Limit) for node in build.walk())

    def _runs_alone(self, exchange: Exchange) -> bool:
        """Tells whether the stage that feeds this exchange runs before the rest of the query is planned again."""
        if isinstance(exchange.target, TimeRanged):  # Its ranges depend on the join's other side too.
            return False
        if self.uses_shuffle(exchange):
            # A replicated shuffle is laid out for its readers, which therefore must not be planned again.
            return not isinstance(exchange.target, Replicated)
        if isinstance(exchange.child, Staged):
            return False
        if self.estimator.of(exchange.child).nbytes > _TINY_BYTES:
            return True
        feeds_a_join = exchange.watch or isinstance(exchange.target, Replicated)  # Its strategy may change.
        return bool(feeds_a_join) and self.most_bytes(exchange.child) > _SURELY_SMALL_BYTES

    def most_bytes(self, node: Node) -> float:
        """Returns the node's bytes at its greatest possible number of rows, whatever its filters and joins keep."""
        estimate = self.estimator.of(node)
        return _most_rows(node) * estimate.nbytes / max(estimate.rows, 1)


def _most_rows(node: Node) -> float:
    """Returns an upper bound on the node's rows, or `_UNBOUNDED_ROWS` if none is known."""
    below = [_most_rows(child) for child in node.children]
    match node:
        case Scan():
            return node.source.rows if node.source.is_counted else _UNBOUNDED_ROWS
        case Staged() | Values():
            return node.rows
        case Join() if node.kind.emits_left and node.kind.emits_right:
            return min(float(below[0]) * below[1] + sum(below), _UNBOUNDED_ROWS)
        case Join():
            return below[0] if node.kind.emits_left else below[1]
        case Aggregate(keys=()) | OneRow():
            return Distributions().of(node).partitions
        case Limit(count=int(count)) | Sort(limit=int(count)):
            return min(below[0], count * (Distributions().of(node).partitions))
        case Unary():
            return _UNBOUNDED_ROWS if node.traits.adds_rows else below[0]
        case Union():
            return sum(below)
    raise unknown_node(node, "bound the rows of")
