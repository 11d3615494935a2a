"""The terms in which a join is described: its kind, its keys and bounds, and the method by which it runs."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from joinshuffle.plan.expressions import Column, Expr


class JoinKind(enum.Enum):
    """Values are the labels of the shape plan. A cross join is an inner join with no conditions."""

    INNER = "INNER_JOIN"
    LEFT = "LEFT_OUTER_JOIN"
    RIGHT = "RIGHT_OUTER_JOIN"
    FULL = "FULL_OUTER_JOIN"
    LEFT_SEMI = "LEFT_SEMI_JOIN"
    RIGHT_SEMI = "RIGHT_SEMI_JOIN"
    LEFT_ANTI = "LEFT_ANTI_JOIN"
    RIGHT_ANTI = "RIGHT_ANTI_JOIN"
    # Every row of that side, with the join's `mark`: whether it has a match. The mark is never NULL.
    LEFT_MARK = "LEFT_MARK_JOIN"
    RIGHT_MARK = "RIGHT_MARK_JOIN"
    # NOT IN. Its one condition is an equality that reads both sides.
    LEFT_NULL_AWARE_ANTI = "NULL_AWARE_LEFT_ANTI_JOIN"
    # The nearest match only. Its conditions are equalities between the sides, and last one inequality between them.
    ASOF = "ASOF_INNER_JOIN"
    ASOF_LEFT = "ASOF_LEFT_OUTER_JOIN"

    @property
    def is_pairwise(self) -> bool:
        """Whether two rows alone decide if they match. In NOT IN and ASOF, the right side's other rows count too.

        Only a pairwise join may swap its sides, or have a condition or a filter on its right side moved.
        """
        return self not in (JoinKind.LEFT_NULL_AWARE_ANTI, JoinKind.ASOF, JoinKind.ASOF_LEFT)

    @property
    def mirrored(self) -> JoinKind:
        """The kind that gives the same rows once the sides are swapped."""
        assert self.is_pairwise
        side, _, rest = self.name.partition("_")
        other = {"LEFT": "RIGHT", "RIGHT": "LEFT"}.get(side, side)
        return JoinKind[f"{other}_{rest}" if rest else other]

    @property
    def emits_left(self) -> bool:
        """Whether the left side's columns are in the output."""
        return not self.name.startswith("RIGHT_")

    @property
    def emits_right(self) -> bool:
        return not self.name.startswith("LEFT_")

    @property
    def keeps_unmatched_left(self) -> bool:
        return self in (
            JoinKind.LEFT,
            JoinKind.FULL,
            JoinKind.LEFT_ANTI,
            JoinKind.LEFT_MARK,
            JoinKind.LEFT_NULL_AWARE_ANTI,
            JoinKind.ASOF_LEFT,
        )

    @property
    def keeps_unmatched_right(self) -> bool:
        return self in (JoinKind.RIGHT, JoinKind.FULL, JoinKind.RIGHT_ANTI, JoinKind.RIGHT_MARK)


@dataclass(frozen=True)
class JoinKey:
    """An equality between the two sides, which have the same type."""

    left: Expr
    right: Expr
    null_safe: bool = False

    def mirrored(self) -> JoinKey:
        return JoinKey(self.right, self.left, self.null_safe)


@dataclass(frozen=True)
class Bound:
    """An inequality between the sides: `build` is below `probe` if `is_upper`, and above it if not."""

    probe: Expr
    build: Expr
    is_upper: bool
    is_strict: bool

    def mirrored(self) -> Bound:
        return Bound(self.build, self.probe, not self.is_upper, self.is_strict)


@dataclass(frozen=True)
class KeySplit:
    """The hashes of `keys` whose rows are spread over all partitions, on each side."""

    keys: tuple[JoinKey, ...]
    probe_hashes: frozenset[int]
    build_hashes: frozenset[int]


@dataclass(frozen=True)
class JoinMethod:
    """How a join runs: the left side probes and the right side builds."""

    strategy: str
    algorithm: str
    keys: tuple[JoinKey, ...]
    residual: tuple[Expr, ...]
    bounds: tuple[Bound, ...]  # those of the residual that the algorithm searches by
    reason: str
    expected_bytes: float  # the memory that one task's build side should need
    split: KeySplit | None = None
    cost: float = 0.0  # of the strategy, in bytes moved
    is_copy: Column | None = None  # true in the rows of a side that other tasks have too, and so are not unmatched here
