"""These types describe a join: its kind, its keys and bounds, and the method by which it runs."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from joinshuffle.plan.expressions import Column, Expr


class JoinKind(enum.Enum):
    """The kind decides which rows a join emits.

    A cross join is an inner join with no conditions. Each value is the kind's label in the output of EXPLAIN SHAPE
    PLAN.
    """

    INNER = "INNER_JOIN"
    LEFT = "LEFT_OUTER_JOIN"
    RIGHT = "RIGHT_OUTER_JOIN"
    FULL = "FULL_OUTER_JOIN"
    LEFT_SEMI = "LEFT_SEMI_JOIN"
    RIGHT_SEMI = "RIGHT_SEMI_JOIN"
    LEFT_ANTI = "LEFT_ANTI_JOIN"
    RIGHT_ANTI = "RIGHT_ANTI_JOIN"
    # A mark join emits every row of that side, with a `mark` column that says whether it matched and is never NULL.
    LEFT_MARK = "LEFT_MARK_JOIN"
    RIGHT_MARK = "RIGHT_MARK_JOIN"
    # This is NOT IN. Its one condition is an equality that reads both sides.
    LEFT_NULL_AWARE_ANTI = "NULL_AWARE_LEFT_ANTI_JOIN"
    # An ASOF join emits only the nearest match. Its last condition is the inequality that says which is nearest.
    ASOF = "ASOF_INNER_JOIN"
    ASOF_LEFT = "ASOF_LEFT_OUTER_JOIN"
    ASOF_RIGHT = "ASOF_RIGHT_OUTER_JOIN"
    ASOF_FULL = "ASOF_FULL_OUTER_JOIN"
    ASOF_SEMI = "ASOF_LEFT_SEMI_JOIN"
    ASOF_ANTI = "ASOF_LEFT_ANTI_JOIN"

    @property
    def is_asof(self) -> bool:
        return self.name.startswith("ASOF")

    @property
    def plain(self) -> JoinKind:
        """Returns the kind without ASOF, which emits the same rows once the matches are known."""
        return JoinKind(self.value.removeprefix("ASOF_")) if self.is_asof else self

    @property
    def is_pairwise(self) -> bool:
        """Tells whether two rows alone decide if they match. In NOT IN and ASOF, the right side's other rows count too.

        Only a pairwise join may swap its sides, or have a condition or a filter on its right side moved.
        """
        return self is not JoinKind.LEFT_NULL_AWARE_ANTI and not self.is_asof

    @property
    def mirrored(self) -> JoinKind:
        """Returns the kind that gives the same rows once the sides are swapped."""
        assert self.is_pairwise
        side, _, rest = self.name.partition("_")
        other = {"LEFT": "RIGHT", "RIGHT": "LEFT"}.get(side, side)
        return JoinKind[f"{other}_{rest}" if rest else other]

    @property
    def emits_left(self) -> bool:
        """Tells whether the left side's columns are in the output."""
        return not self.name.startswith("RIGHT_")

    @property
    def emits_right(self) -> bool:
        return not self.plain.name.startswith("LEFT_")

    @property
    def keeps_unmatched_left(self) -> bool:
        return self.plain in (
            JoinKind.LEFT,
            JoinKind.FULL,
            JoinKind.LEFT_ANTI,
            JoinKind.LEFT_MARK,
            JoinKind.LEFT_NULL_AWARE_ANTI,
        )

    @property
    def keeps_unmatched_right(self) -> bool:
        return self.plain in (JoinKind.RIGHT, JoinKind.FULL, JoinKind.RIGHT_ANTI, JoinKind.RIGHT_MARK)


@dataclass(frozen=True)
class JoinKey:
    """A key is an equality between an expression of each side. The two have the same type."""

    left: Expr
    right: Expr
    null_safe: bool = False

    def mirrored(self) -> JoinKey:
        return JoinKey(self.right, self.left, self.null_safe)


@dataclass(frozen=True)
class Bound:
    """A bound is an inequality between the sides: `build` is below `probe` if `is_upper`, and above it if not."""

    probe: Expr
    build: Expr
    is_upper: bool
    is_strict: bool
    # A row of that side is free of the bound where this holds, as in `t <= hi OR hi IS NULL`.
    probe_open: Expr | None = None
    build_open: Expr | None = None

    def mirrored(self) -> Bound:
        return Bound(self.build, self.probe, not self.is_upper, self.is_strict, self.build_open, self.probe_open)


@dataclass(frozen=True)
class KeySplit:
    """A split lists, for each side, the hashes of the hot `keys` whose rows are spread over all partitions."""

    keys: tuple[JoinKey, ...]
    probe_hashes: frozenset[int]
    build_hashes: frozenset[int]


@dataclass(frozen=True)
class JoinMethod:
    """A method says how a join runs. The left side always probes, and the right side builds."""

    strategy: str
    algorithm: str
    keys: tuple[JoinKey, ...]
    residual: tuple[Expr, ...]
    bounds: tuple[Bound, ...]  # those of the residual that the algorithm searches by
    reason: str
    expected_bytes: float  # the memory that one task's build side should need
    split: KeySplit | None = None
    cost: float = 0.0  # of the strategy, in bytes moved
    # This column is true in rows that other tasks have too. Such a row may match there, so it is not emitted unmatched.
    is_copy: Column | None = None
