"""The planner shows each strategy a `Situation`, and the strategy answers with an `Offer` or a `Refusal`."""

import enum
from dataclasses import dataclass

from joinshuffle.expressions import without_widening
from joinshuffle.plan.distribution import Distribution, Hashed, is_spread
from joinshuffle.plan.estimate import Estimate
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.join_terms import JoinKey, JoinKind

# Costs are in bytes moved. Other work is priced as the bytes that could be moved in the same time.
EXCHANGE_COST = 4 << 20  # the round trips of one more stage
TABLE_ROW_BYTES = 24  # a build row's share of the hash table


def table_bytes(build: Estimate) -> float:
    return build.nbytes + TABLE_ROW_BYTES * build.rows


def why_not_hashed(kind: JoinKind, keys: tuple[JoinKey, ...]) -> str | None:
    """Returns why a join cannot be done one partition of the keys at a time, or None if it can."""
    if not keys:
        return "the join has no equality to hash on"
    if kind is JoinKind.LEFT_NULL_AWARE_ANTI:
        return "under NOT IN, one NULL in any partition decides every row"
    return None


class TimeSplit(enum.Enum):
    """This says why a hash of the keys would not divide the work of an ASOF join, but ranges of time would."""

    NO_KEYS = "there is no equality"
    FEW_KEYS = "there are few keys"
    HOT_KEY = "one key has too many of the rows"


@dataclass(frozen=True)
class Side:
    estimate: Estimate
    distribution: Distribution
    has_run: bool

    @property
    def is_spread(self) -> bool:
        return is_spread(self.distribution)

    @property
    def is_bucketed(self) -> bool:
        return isinstance(self.distribution, Hashed) and self.distribution.is_bucketed


@dataclass(frozen=True)
class Situation:
    """A situation describes a join whose probe and build sides are chosen, and the cluster that will run it."""

    kind: JoinKind
    keys: tuple[JoinKey, ...]
    probe: Side
    build: Side
    output_rows: float
    workers: int
    threads: int
    broadcast_limit: float
    partitions: int  # for a new hash exchange
    partitions_are_fixed: bool  # by the user
    time_split: TimeSplit | None = None

    def following_probe(self) -> Hashed | None:
        """Returns where the build side must go to meet the probe side where it is.

        It returns None unless the probe side is hashed on the join's keys.
        """
        return _following(self.probe.distribution, [(key.left, key.right) for key in self.keys])

    def following_build(self) -> Hashed | None:
        return _following(self.build.distribution, [(key.right, key.left) for key in self.keys])

    def sides_are_aligned(self) -> bool:
        """Tells whether both sides are already hashed alike on the join's keys."""
        probe, build = self.probe.distribution, self.build.distribution
        if not isinstance(probe, Hashed) or not isinstance(build, Hashed):
            return False
        if (probe.partitions, len(probe.keys)) != (build.partitions, len(build.keys)):
            return False
        if (probe.is_spread or build.is_spread) and not (self.probe.has_run and self.build.has_run):
            return False  # a hot key's copies can only be made from rows that have been exchanged
        pairs = [(without_widening(key.left), without_widening(key.right)) for key in self.keys]
        return all(any(a in x and b in y for a, b in pairs) for x, y in zip(probe.keys, build.keys, strict=True))


def _following(placed: Distribution, pairs: list[tuple[Expr, Expr]]) -> Hashed | None:
    if not isinstance(placed, Hashed):
        return None
    partners = {without_widening(mine): theirs for mine, theirs in pairs}
    keys = [next((theirs for mine, theirs in partners.items() if mine in equals), None) for equals in placed.keys]
    found = [key for key in keys if key is not None]
    return Hashed.on(found, placed.partitions) if len(found) == len(keys) else None


@dataclass(frozen=True)
class Offer:
    strategy: str
    probe_target: Distribution | None  # None leaves the side where it is
    build_target: Distribution | None
    cost: float
    objection: str | None = None  # why it should be used only when asked for
    manner: str = ""  # what to add to the strategy's name in the reason for choosing it


@dataclass(frozen=True)
class Refusal:
    """A refusal says why the strategy would give wrong rows, or has nothing to work with."""

    strategy: str
    why: str


def priced(
    strategy: str, join: Situation, probe: Distribution | None, build: Distribution | None, copies: int = 1
) -> Offer:
    """Returns an offer that moves the sides to these distributions, and hashes `copies` copies of the build side."""
    probed, built = join.probe.estimate, join.build.estimate
    cost = copies * table_bytes(built)
    if probe is not None:
        cost += EXCHANGE_COST + probed.nbytes
    if build is not None:
        cost += EXCHANGE_COST + copies * built.nbytes
    # Threads that have no partition stand idle while the others work.
    pairs = join.output_rows if join.keys or join.kind.is_asof else probed.rows * built.rows
    idle = max(join.threads / (probe or join.probe.distribution).partitions - 1, 0)
    return Offer(strategy, probe, build, cost + idle * (table_bytes(built) + 8 * (probed.rows + pairs)))
