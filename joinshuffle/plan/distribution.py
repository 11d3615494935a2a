"""A distribution says how a node's rows are divided among partitions."""

from collections.abc import Iterable
from dataclasses import dataclass

from joinshuffle.plan.expressions import Expr, SortKey


@dataclass(frozen=True)
class Scattered:
    """Any row may be in any partition."""

    partitions: int


@dataclass(frozen=True)
class Hashed:
    """Each row is in the partition that the placement hash of its keys names."""

    partitions: int
    keys: tuple[frozenset[Expr], ...]  # for each key, the expressions that are known to have its value
    is_bucketed: bool = False  # whether a table is stored in these partitions
    # If true, the rows of hot keys may be in any partition, so only the join that spread them can rely on the hashing.
    is_spread: bool = False

    @staticmethod
    def on(keys: Iterable[Expr], partitions: int) -> "Hashed":
        return Hashed(partitions, tuple(frozenset((key,)) for key in keys))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return tuple(next(iter(equals)) for equals in self.keys)


@dataclass(frozen=True)
class Ranged:
    """No row sorts before a row of an earlier partition."""

    partitions: int
    keys: tuple[SortKey, ...]
    parts_ties: bool = False  # Rows that tie may be in neighbouring partitions. That suits a sort, and no window.


@dataclass(frozen=True)
class Replicated:
    """Every partition has every row."""

    partitions: int


@dataclass(frozen=True)
class Gathered:
    """One partition has every row."""

    partitions: int = 1


Distribution = Scattered | Hashed | Ranged | Replicated | Gathered


def is_spread(placed: Distribution) -> bool:
    return isinstance(placed, Hashed) and placed.is_spread
