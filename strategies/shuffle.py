"""Hash both sides on the keys, so that equal keys meet in one partition. A side that is hashed so already stays.

It is legal for every kind of join that has an equality, except NOT IN. The output is hashed on the keys of any side
that is not padded.

An ASOF join whose keys would not divide its work is cut into ranges of key and time instead, and needs no equality.
"""

from dataclasses import replace

from joinshuffle.plan.asof_terms import TimeRanged
from joinshuffle.plan.distribution import Hashed
from joinshuffle.plan.join_terms import JoinKey, JoinKind
from joinshuffle.strategies.offer import EXCHANGE_COST, Offer, Refusal, Situation, TimeSplit, priced, why_not_hashed
from joinshuffle.strategies.strategy import Strategy

NAME = "shuffle"


def _obstacle(kind: JoinKind, keys: tuple[JoinKey, ...]) -> str | None:
    return None if kind.is_asof else why_not_hashed(kind, keys)


def offer(join: Situation) -> Offer | Refusal:
    if join.time_split and join.partitions > 1:
        return _by_time(join, join.time_split)
    if why := why_not_hashed(join.kind, join.keys):
        return Refusal(NAME, why)
    probe = Hashed.on((key.left for key in join.keys), join.partitions)
    build = Hashed.on((key.right for key in join.keys), join.partitions)
    moves: list[tuple[Hashed | None, Hashed | None]] = [(probe, build)]
    if target := join.following_probe():
        moves.append((None, None if join.sides_are_aligned() else target))
    if target := join.following_build():
        moves.append((target, None))
    if join.partitions_are_fixed:
        moves = [move for move in moves if all(side is None or side.partitions == join.partitions for side in move)]
    # A side whose hot keys are spread stays: sent again, they would only be spread again.
    moves = [(a, b) for a, b in moves if not (a and join.probe.is_spread) and not (b and join.build.is_spread)] or moves
    return min((priced(NAME, join, *move) for move in moves), key=lambda made: made.cost)


def _by_time(join: Situation, why: TimeSplit) -> Offer:
    target = TimeRanged(join.partitions, ())
    made = priced(NAME, join, target, target)
    # Choosing the ranges takes further stages. Beside a hot key, no strategy that costs less would spread the work.
    sampling = 0 if why is TimeSplit.HOT_KEY else EXCHANGE_COST
    return replace(made, cost=made.cost + sampling, manner=f" by time (as {why.value})")


STRATEGY = Strategy(
    name=NAME,
    obstacle=_obstacle,
    offer=offer,
    replicates_build=False,
    partitions_by_key=True,
    uses_buckets=False,
    hint_needs_equality=True,
)
