"""A strategy declares its properties, so that no other code needs to tell strategies apart by name."""

from collections.abc import Callable
from dataclasses import dataclass

from joinshuffle.plan.join_terms import JoinKey, JoinKind
from joinshuffle.strategies.offer import Offer, Refusal, Situation


@dataclass(frozen=True, kw_only=True)
class Strategy:
    name: str
    # This returns why the strategy would give wrong rows for this kind of join and these keys, on any sides, or None.
    obstacle: Callable[[JoinKind, tuple[JoinKey, ...]], str | None]
    offer: Callable[[Situation], Offer | Refusal]  # for a join that has no obstacle
    replicates_build: bool  # every task has the whole build side
    partitions_by_key: bool  # each task has some of the keys, with all their rows from both sides
    uses_buckets: bool  # a bucketed side stays where it is, and passes no exchange
    hint_needs_equality: bool  # a bracket hint for it goes unused on a join without an equality

    @property
    def repartitions(self) -> bool:
        """Tells whether it chooses its partitions, so that it can have more of them, and can spread hot keys."""
        return self.partitions_by_key and not self.uses_buckets

    def answer(self, join: Situation) -> Offer | Refusal:
        why = self.obstacle(join.kind, join.keys)
        return Refusal(self.name, why) if why else self.offer(join)
