"""Where a node's rows are."""

from dataclasses import dataclass

from joinshuffle.plan.expressions import Expr


@dataclass(frozen=True)
class Scattered:
    """Any row may be in any partition."""

    partitions: int


@dataclass(frozen=True)
class Hashed:
    """Each row is in the partition that the placement hash of `keys` names."""

    partitions: int
    keys: tuple[Expr, ...]


@dataclass(frozen=True)
class Replicated:
    """Every partition has every row."""

    partitions: int


@dataclass(frozen=True)
class Gathered:
    """One partition has every row."""

    partitions: int = 1


Distribution = Scattered | Hashed | Replicated | Gathered
