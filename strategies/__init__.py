"""The ways to bring a join's matching rows together, one to a file.

It may import `expressions` and the layers below it.
"""

from joinshuffle.strategies import broadcast, bucket_shuffle, colocate, gather, shuffle
from joinshuffle.strategies.offer import Offer, Refusal, Situation

_STRATEGIES = (colocate, bucket_shuffle, gather, broadcast, shuffle)  # the earlier wins a tie


def offers(join: Situation) -> list[Offer | Refusal]:
    return [strategy.offer(join) for strategy in _STRATEGIES]
