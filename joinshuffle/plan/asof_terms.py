"""These types describe an ASOF join: how it orders rows, and which of its conditions can look past the nearest one."""

from __future__ import annotations

from dataclasses import dataclass

from joinshuffle.plan.distribution import Ranged
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.join_terms import Bound, JoinKey


@dataclass(frozen=True)
class AsofTerms:
    """A left row matches the nearest right row that passes the `tolerances` and the `others`.

    Rows are ordered by key and then by time, in such a direction that a match comes before its left row.
    """

    keys: tuple[JoinKey, ...]
    bound: Bound
    tolerances: tuple[Expr, ...]  # If a right row fails one of these, so do all that are further away.
    others: tuple[Expr, ...]

    @property
    def probe_values(self) -> list[Expr]:
        return [*(key.left for key in self.keys), self.bound.probe]

    @property
    def build_values(self) -> list[Expr]:
        return [*(key.right for key in self.keys), self.bound.build]


@dataclass(frozen=True)
class TimeRanged(Ranged):
    """Both sides of an ASOF join are cut at the same keys and times. The join says which, so `keys` is empty."""
