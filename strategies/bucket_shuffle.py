"""Leave a bucketed table where it is, and hash the other side into its buckets.

It is legal for every kind of join if a side is bucketed on some of the join's keys. The output is in those buckets.
"""

from joinshuffle.strategies.offer import Offer, Refusal, Situation, priced, why_not_hashed
from joinshuffle.strategies.strategy import Strategy

NAME = "bucket_shuffle"


def offer(join: Situation) -> Offer | Refusal:
    if join.probe.is_spread or join.build.is_spread:
        return Refusal(NAME, "hot keys have been spread, and their partners must be copied")
    offers = []
    if join.probe.is_bucketed and (target := join.following_probe()):
        offers.append(priced(NAME, join, None, None if join.sides_are_aligned() else target))
    if join.build.is_bucketed and (target := join.following_build()):
        offers.append(priced(NAME, join, None if join.sides_are_aligned() else target, None))
    return min(offers, key=lambda made: made.cost) if offers else Refusal(NAME, "no side is bucketed on the keys")


STRATEGY = Strategy(
    name=NAME,
    obstacle=why_not_hashed,
    offer=offer,
    replicates_build=False,
    partitions_by_key=True,
    uses_buckets=True,
    hint_needs_equality=True,
)
