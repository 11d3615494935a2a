"""The ways to bring a join's matching rows together, one to a file."""

from joinshuffle.strategies import broadcast, gather, shuffle
from joinshuffle.strategies.offer import Offer, Refusal, Situation

_STRATEGIES = (gather, broadcast, shuffle)  # the earlier wins a tie


def offers(join: Situation) -> list[Offer | Refusal]:
    return [strategy.offer(join) for strategy in _STRATEGIES]
