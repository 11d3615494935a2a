"""A hot key has too many rows for one task. These types say how an exchange watches for them, and what it found."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class SkewWatch:
    """A watch tells an exchange that feeds a join to look for hot keys, and what to do with them."""

    spreads: bool  # whether the hot keys that it finds are dealt over all partitions, or only reported
    null_safe: tuple[bool, ...]  # for each key
    named: frozenset[int] = frozenset()  # hashes that a hint has called hot; they are spread in any case


@dataclass(frozen=True)
class HotKey:
    hash: int | None  # as HASH gives it; None stands for all rows with a NULL key, which match nothing
    values: tuple[Any, ...]
    rows: int  # approximate
    is_spread: bool


def merged_hot_keys(found: Iterable[HotKey]) -> tuple[HotKey, ...]:
    """Returns each key once, with its rows added up, and the largest first."""
    by_hash: dict[int | None, HotKey] = {}
    for key in found:
        known = by_hash.get(key.hash)
        by_hash[key.hash] = (
            replace(key, rows=key.rows + known.rows, is_spread=key.is_spread or known.is_spread) if known else key
        )
    return tuple(sorted(by_hash.values(), key=lambda key: -key.rows))
