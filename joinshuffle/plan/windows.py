"""The window node computes a value for each row from the other rows of its partition."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Literal, Self

from joinshuffle.common.caching import cached_property
from joinshuffle.plan.expressions import Column, Expr, SortKey, substitute
from joinshuffle.plan.node_base import Renaming, Traits, Unary
from joinshuffle.plan.nodes import Measure
from joinshuffle.plan.types import is_comparable, stored

# These rank a row among the others. All but the last two give the same value to rows that tie.
RANKINGS = ("rank", "dense_rank", "percent_rank", "cume_dist", "row_number", "ntile")
# These take a value, a count and a default, and give the value in that row of the frame, from its start or its end.
PICKS = ("nth_first", "nth_last")
# These give the row number of the frame's first row, and of the row after its last.
LIMITS = ("frame_start", "frame_end")
# These take the two LIMITS of a frame, in a window that is ordered by row number. The first also takes each row's rank
# and a place, and gives the frame's rank at that place. The second takes the numbers of the last and the next row with
# the same value, and counts the frame's values. Both skip a row whose third argument is NULL.
SLIDING = NTH_RANK, COUNT_DISTINCT = "nth_rank", "count_distinct"
_RANGE_TIES = 2  # A few columns are enough to cut rows that have no order into ranges.


@dataclass(frozen=True)
class Frame:
    """A frame says which rows of its partition a row sees.

    An end that is None is unbounded. A number counts rows, or groups of peers, from the current one, and is negative
    before it. An expression is the farthest value that `subject`, the order key in the expression's type, may have.
    """

    unit: Literal["rows", "groups"]
    start: int | Expr | None
    end: int | Expr | None
    subject: Expr | None = None

    @property
    def expressions(self) -> list[Expr]:
        return [part for part in (self.start, self.end, self.subject) if part is not None and not isinstance(part, int)]

    def renamed(self, new: Renaming) -> Frame:
        start, end = (e if e is None or isinstance(e, int) else substitute(e, new) for e in (self.start, self.end))
        return Frame(self.unit, start, end, self.subject and substitute(self.subject, new))

    @property
    def is_whole(self) -> bool:
        return self.start is None and self.end is None

    @property
    def is_running(self) -> bool:
        """Tells whether the rows on either side of the current row's peers are all in the frame, or all outside it."""
        step = self.unit == "rows"
        return self.start in (None, 0, step) and self.end in (None, 0, -step)


WHOLE = Frame("groups", None, None)
UP_TO_PEERS = Frame("groups", None, 0)


@dataclass(frozen=True)
class WindowCall:
    """`function` is among RANKINGS, PICKS, LIMITS or SLIDING, or else names a measure, as in `Measure`."""

    column: Column
    function: str
    arguments: tuple[Expr, ...] = ()  # A measure's are columns, and so is the value of a pick.
    frame: Frame = WHOLE
    skips_nulls: bool = False  # A pick counts only the rows that have a value.

    @property
    def measure(self) -> Measure | None:
        if self.function in (*RANKINGS, *PICKS, *LIMITS, *SLIDING):
            return None
        return Measure.of(self.column, self.function, tuple(a for a in self.arguments if isinstance(a, Column)))

    @property
    def tells_peers_apart(self) -> bool:
        """Tells whether the result depends on the order of rows that tie."""
        return self.function in (*RANKINGS[-2:], *PICKS, *LIMITS) or self.frame.unit == "rows"

    @property
    def needs_peers(self) -> bool:
        return self.function in RANKINGS[:-2] or (self.frame.unit == "groups" and not self.frame.is_whole)

    @property
    def can_spread(self) -> bool:
        """Tells whether a summary of the partition's earlier and later rows can stand in for those rows."""
        if self.function in PICKS:
            count = getattr(self.arguments[1], "scalar", None)
            return self.frame.is_running and count is not None and count.as_py() == 1
        return self.frame.is_running and self.function not in (*LIMITS, *SLIDING)

    def renamed(self, new: Renaming) -> WindowCall:
        arguments = tuple(substitute(argument, new) for argument in self.arguments)
        return replace(self, column=new[self.column], arguments=arguments, frame=self.frame.renamed(new))


@dataclass(frozen=True, eq=False)
class Window(Unary):
    """This node adds a column for each of its calls, which share one PARTITION BY and one ORDER BY.

    `ties` orders the rows that tie by their values, so that the result depends on no plan. The optimizer sets it, once
    it knows which columns are used. A window that `is_spread` reads ranges of `range_keys`, and not whole partitions.
    """

    partition: tuple[Column, ...]
    order: tuple[SortKey, ...]
    calls: tuple[WindowCall, ...]
    ties: tuple[Column, ...] | None = None
    is_spread: bool = False

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return (*self.child.columns, *(call.column for call in self.calls))

    @property
    def sort_keys(self) -> tuple[SortKey, ...]:
        ties = self.ties or () if any(call.tells_peers_apart for call in self.calls) else ()
        return (*map(SortKey, self.partition), *self.order, *map(SortKey, ties))

    @property
    def range_keys(self) -> tuple[SortKey, ...]:
        """Returns the keys by which rows may be cut into ranges. With none, they may be anywhere."""
        keys = (*map(SortKey, self.partition), *self.order)
        if self.order or not self.sort_keys or any(call.needs_peers for call in self.calls):
            return keys
        return (*keys, *map(SortKey, (self.ties or ())[:_RANGE_TIES]))

    @property
    def can_spread(self) -> bool:
        is_cut = bool(self.range_keys) or not any(call.needs_peers or call.tells_peers_apart for call in self.calls)
        return is_cut and all(call.can_spread for call in self.calls)

    @property
    def expressions(self) -> Sequence[Expr]:
        arguments = (part for call in self.calls for part in (*call.arguments, *call.frame.expressions))
        return (*self.partition, *(key.column for key in self.order), *(self.ties or ()), *arguments)

    def renamed(self, new: Renaming) -> Self:
        return replace(
            self,
            partition=tuple(new[column] for column in self.partition),
            order=tuple(key.renamed(new) for key in self.order),
            calls=tuple(call.renamed(new) for call in self.calls),
            ties=self.ties and tuple(new[column] for column in self.ties),
        )

    def pruned(self, needed: Set[Column]) -> Self:
        return replace(self, calls=tuple(call for call in self.calls if call.column in needed))

    @cached_property
    def traits(self) -> Traits:
        is_settled = self.ties is not None and all(is_comparable(stored(c.type)) for c in self.child.columns)
        is_open = not is_settled and any(call.tells_peers_apart for call in self.calls)
        return Traits(
            groups=None if self.is_spread else self.partition,
            filterable=self.partition,
            keeps_empty=True,
            keeps_values=True,
            keeps_order=False,
            adds_rows=False,
            holds_rows=True,
            varies=is_open or any(call.measure and call.measure.is_rounded for call in self.calls),
        )
