"""Hash both sides on the keys, so that equal keys meet in one partition. A side that is hashed so already stays.

It is legal for every kind of join that has an equality, except NOT IN. The output is hashed on the keys of any side
that is not padded.
"""

from joinshuffle.plan.distribution import Hashed
from joinshuffle.strategies.offer import Offer, Situation, priced, why_not_hashed
from joinshuffle.strategies.strategy import Strategy

NAME = "shuffle"


def offer(join: Situation) -> Offer:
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


STRATEGY = Strategy(
    name=NAME,
    obstacle=why_not_hashed,
    offer=offer,
    replicates_build=False,
    partitions_by_key=True,
    uses_buckets=False,
    hint_needs_equality=True,
)
