"""Join two bucketed tables where they are.

Legal for every kind of join if both are bucketed on the join's keys, in the same order, into as many buckets. Nothing
moves, and the output is still bucketed.
"""

from joinshuffle.strategies.offer import Offer, Refusal, Situation, priced, why_not_hashed

NAME = "colocate"


def offer(join: Situation) -> Offer | Refusal:
    if why := why_not_hashed(join.kind, join.keys):
        return Refusal(NAME, why)
    if not (join.probe.is_bucketed and join.build.is_bucketed and join.sides_are_aligned()):
        return Refusal(NAME, "the sides are not bucketed alike on the keys")
    return priced(NAME, join, None, None)
