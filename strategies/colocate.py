"""Join two bucketed tables where they are.

It is legal for every kind of join if both are bucketed on the join's keys, in the same order, into as many buckets.
Nothing moves, and the output is still bucketed.
"""

from joinshuffle.strategies.offer import Offer, Refusal, Situation, priced, why_not_hashed
from joinshuffle.strategies.strategy import Strategy

NAME = "colocate"


def offer(join: Situation) -> Offer | Refusal:
    if not (join.probe.is_bucketed and join.build.is_bucketed and join.sides_are_aligned()):
        return Refusal(NAME, "the sides are not bucketed alike on the keys")
    return priced(NAME, join, None, None)


STRATEGY = Strategy(
    name=NAME,
    obstacle=why_not_hashed,
    offer=offer,
    replicates_build=False,
    partitions_by_key=True,
    uses_buckets=True,
    hint_needs_equality=True,
)
