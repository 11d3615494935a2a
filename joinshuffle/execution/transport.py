"""How each exchange carries its rows, and which stage runs next.

A small exchange is plain task results, called blocks; a large one is a shuffle, through the workers' disks. A stage
that is not clearly tiny runs on its own, and the rest of the query is planned again once its size is known.
"""

import math
from dataclasses import dataclass

from joinshuffle.optimizer.estimator import Estimator
from joinshuffle.optimizer.sizing import Sizing
from joinshuffle.plan.distribution import Hashed, Ranged, Replicated
from joinshuffle.plan.nodes import Exchange, Node, Staged

_TINY_BYTES = 256 << 10
_HASHED_BLOCK_BYTES = 16 << 20  # for all readers together, since each hashes every row to find its own
_GATHERED_BLOCK_BYTES = 64 << 20


@dataclass(frozen=True)
class Transport:
    sizing: Sizing
    estimator: Estimator

    def uses_shuffle(self, exchange: Exchange) -> bool:
        if isinstance(exchange.target, Ranged):
            return True
        return self.estimator.of(exchange.child).nbytes > self._most_block_bytes(exchange)

    def _most_block_bytes(self, exchange: Exchange) -> float:
        if isinstance(exchange.target, Replicated):
            return self.sizing.block_bytes
        if isinstance(exchange.target, Hashed):
            return min(self.sizing.block_bytes, _HASHED_BLOCK_BYTES / exchange.target.partitions)
        return min(self.sizing.block_bytes, _GATHERED_BLOCK_BYTES)

    def block_limit(self, exchange: Exchange, senders: int) -> float:
        """The most that one task may return. If the client does not look before it is read, all must fit together."""
        if isinstance(exchange.child, Staged):
            return math.inf
        return self.sizing.block_bytes / (1 if self._runs_alone(exchange) else senders)

    def next_stage(self, node: Node) -> Exchange | None:
        """Build sides go first: a small one may spare the probe side its exchange."""
        for child in reversed(node.children):
            if found := self.next_stage(child):
                return found
        return node if isinstance(node, Exchange) and self._runs_alone(node) else None

    def _runs_alone(self, exchange: Exchange) -> bool:
        if self.uses_shuffle(exchange):
            # A replicated shuffle is laid out for its readers, which therefore must not be planned again.
            return not isinstance(exchange.target, Replicated)
        return not isinstance(exchange.child, Staged) and self.estimator.of(exchange.child).nbytes > _TINY_BYTES
