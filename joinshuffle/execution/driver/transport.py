"""How each exchange carries its rows, and which stage runs next.

A small exchange is plain task results, called blocks; a large one is a shuffle, through the workers' disks. A stage
that is not clearly tiny runs on its own, and the rest of the query is planned again once its size is known.
"""

import math
from dataclasses import dataclass

from joinshuffle.optimizer.estimates.estimator import Estimator
from joinshuffle.optimizer.physical.derived_distributions import Distributions
from joinshuffle.optimizer.physical.sizing import Sizing
from joinshuffle.plan.distribution import Hashed, Ranged, Replicated, Scattered
from joinshuffle.plan.nodes import (
    Aggregate,
    Exchange,
    Filter,
    Join,
    Limit,
    Node,
    OneRow,
    Scan,
    Shared,
    Sort,
    Staged,
    Unary,
    Union,
    Values,
    unknown_node,
)
from joinshuffle.sources.dask.dask_table import DaskTable

_TINY_BYTES = 256 << 10
_SURELY_SMALL_BYTES = 1 << 20
_COUNTLESS = 1e30
_HASHED_BLOCK_BYTES = 16 << 20  # for all readers together, since each hashes every row to find its own
_GATHERED_BLOCK_BYTES = 64 << 20


@dataclass(frozen=True)
class Transport:
    sizing: Sizing
    estimator: Estimator
    held_bytes: float = 0.0  # in the blocks of earlier stages

    def uses_shuffle(self, exchange: Exchange) -> bool:
        if isinstance(exchange.target, Ranged | Scattered) or (exchange.watch and exchange.watch.named):
            return True
        return self.estimator.of(exchange.child).nbytes > self._most_block_bytes(exchange)

    def _most_block_bytes(self, exchange: Exchange) -> float:
        if self.held_bytes > self.sizing.block_bytes and not isinstance(exchange.child, Staged):
            return _TINY_BYTES
        if isinstance(exchange.target, Replicated):
            return self.sizing.block_bytes
        if exchange.watch:  # only a shuffle finds hot keys
            return _TINY_BYTES
        if isinstance(exchange.target, Hashed):
            return min(self.sizing.block_bytes, _HASHED_BLOCK_BYTES / exchange.target.partitions)
        return min(self.sizing.block_bytes, _GATHERED_BLOCK_BYTES)

    def block_limit(self, exchange: Exchange, senders: int) -> float:
        """The most that one task may return. If the client does not look before it is read, all must fit together."""
        if isinstance(exchange.child, Staged):
            return math.inf
        return self.sizing.block_bytes / (1 if self._runs_alone(exchange) else senders)

    @property
    def in_place_limit(self) -> int:
        return min(self.sizing.block_bytes, _GATHERED_BLOCK_BYTES)

    def next_stage(self, node: Node) -> Node | None:
        """An exchange to run, or another node to run where it is.

        Build sides go first: their keys filter the probe side, and a small one may spare that side its exchange.
        """
        for position, child in reversed(list(enumerate(node.children))):
            if found := self.next_stage(child):
                is_probe = isinstance(node, Join) and position == 0
                return node.children[1] if is_probe and self._can_go_first(node.children[1]) else found
        return node if isinstance(node, Shared) or (isinstance(node, Exchange) and self._runs_alone(node)) else None

    def _can_go_first(self, build: Node) -> bool:
        if isinstance(build, Exchange):
            return not isinstance(build.child, Staged) and not self.uses_shuffle(build)
        return any(isinstance(node, Filter | Aggregate | Join | Limit) for node in build.walk())

    def _runs_alone(self, exchange: Exchange) -> bool:
        if self.uses_shuffle(exchange):
            # A replicated shuffle is laid out for its readers, which therefore must not be planned again.
            return not isinstance(exchange.target, Replicated)
        if isinstance(exchange.child, Staged):
            return False
        if self.estimator.of(exchange.child).nbytes > _TINY_BYTES:
            return True
        feeds_a_join = exchange.watch or isinstance(exchange.target, Replicated)  # whose strategy may still change
        return bool(feeds_a_join) and self.most_bytes(exchange.child) > _SURELY_SMALL_BYTES

    def most_bytes(self, node: Node) -> float:
        """Whatever the filters and joins below it turn out to do."""
        estimate = self.estimator.of(node)
        return _most_rows(node) * estimate.nbytes / max(estimate.rows, 1)


class FixedTransport(Transport):
    """For a graph that cannot be planned again: only what is certainly small goes as blocks."""

    def uses_shuffle(self, exchange: Exchange) -> bool:
        return super().uses_shuffle(exchange) or self.most_bytes(exchange.child) > self.sizing.block_bytes

    def block_limit(self, exchange: Exchange, senders: int) -> float:
        return math.inf


def _most_rows(node: Node) -> float:
    below = [_most_rows(child) for child in node.children]
    match node:
        case Scan():
            return _COUNTLESS if isinstance(node.source, DaskTable) and not node.source.is_counted else node.source.rows
        case Staged() | Values():
            return node.rows
        case Join() if node.kind.emits_left and node.kind.emits_right:
            return min(float(below[0]) * below[1] + sum(below), _COUNTLESS)
        case Join():
            return below[0] if node.kind.emits_left else below[1]
        case Aggregate(keys=()) | OneRow():
            return Distributions().of(node).partitions
        case Limit(count=int(count)) | Sort(limit=int(count)):
            return min(below[0], count * (Distributions().of(node).partitions))
        case Unary():
            return _COUNTLESS if node.traits.adds_rows else below[0]
        case Union():
            return sum(below)
    raise unknown_node(node, "bound the rows of")
