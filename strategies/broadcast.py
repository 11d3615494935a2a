"""Copy the build side to every worker, and leave the probe side where it is.

It is legal unless the output depends on which build rows matched: each task sees only its own probe rows, so it cannot
know. The output is distributed as the probe side was.
"""

from dataclasses import replace

from dask.utils import format_bytes

from joinshuffle.plan.distribution import Replicated
from joinshuffle.plan.join_terms import JoinKey, JoinKind
from joinshuffle.strategies.offer import Offer, Situation, TimeSplit, priced
from joinshuffle.strategies.strategy import Strategy

NAME = "broadcast"


def _why_not_replicated(kind: JoinKind, keys: tuple[JoinKey, ...]) -> str | None:
    if kind.keeps_unmatched_right or not kind.emits_left:
        return f"every task would emit its own copy of the rows that a {kind.value} keeps"
    return None


def offer(join: Situation) -> Offer:
    partitions = join.probe.distribution.partitions
    made = priced(NAME, join, None, Replicated(partitions), copies=min(join.workers, partitions))
    if join.time_split is TimeSplit.HOT_KEY:  # Its rows are by now in one partition, or too many to copy.
        return replace(made, objection=join.time_split.value)
    if (join.keys or join.time_split) and join.build.estimate.nbytes > join.broadcast_limit:
        return replace(made, objection=f"over planner.broadcast_limit, {format_bytes(int(join.broadcast_limit))}")
    return made


STRATEGY = Strategy(
    name=NAME,
    obstacle=_why_not_replicated,
    offer=offer,
    replicates_build=True,
    partitions_by_key=False,
    uses_buckets=False,
    hint_needs_equality=True,
)
