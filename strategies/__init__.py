"""Each strategy is a way to bring a join's matching rows together, and has its own file.

This folder may import `expressions` and the layers below it.
"""

from joinshuffle.plan.nodes import Join
from joinshuffle.strategies import broadcast, bucket_shuffle, colocate, gather, shuffle
from joinshuffle.strategies.offer import Offer, Refusal, Situation
from joinshuffle.strategies.strategy import Strategy

# The earlier wins a tie.
STRATEGIES: dict[str, Strategy] = {
    module.NAME: module.STRATEGY for module in (colocate, bucket_shuffle, gather, broadcast, shuffle)
}
# A hint or a setting may ask for these by name. `settings` lies below this folder, and repeats the names.
REQUESTABLE = (broadcast.NAME, shuffle.NAME, gather.NAME)


def offers(join: Situation) -> list[Offer | Refusal]:
    return [strategy.answer(join) for strategy in STRATEGIES.values()]


def strategy_of(join: Join) -> Strategy:
    """Returns the strategy that the planner chose for this join."""
    assert join.method is not None
    return STRATEGIES[join.method.strategy]
