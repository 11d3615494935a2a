"""Bring both sides to one task.

It is always legal. It costs nothing when both sides are in one partition already, and it is the only way to run a FULL
join that has no equality. The output is in that one partition.
"""

from dataclasses import replace

from joinshuffle.plan.distribution import Gathered
from joinshuffle.strategies.offer import Offer, Side, Situation, priced
from joinshuffle.strategies.strategy import Strategy

NAME = "gather"


def offer(join: Situation) -> Offer:
    made = priced(NAME, join, _target(join.probe), _target(join.build))
    if (join.keys or join.time_split) and made.build_target and join.build.estimate.nbytes > join.broadcast_limit:
        return replace(made, objection="the build side is too large for one worker")
    return made


def _target(side: Side) -> Gathered | None:
    return None if side.distribution.partitions == 1 else Gathered()


STRATEGY = Strategy(
    name=NAME,
    obstacle=lambda kind, keys: None,
    offer=offer,
    replicates_build=False,
    partitions_by_key=False,
    uses_buckets=False,
    hint_needs_equality=False,
)
