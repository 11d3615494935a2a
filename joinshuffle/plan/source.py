"""What the planner may ask of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

MAX_CATEGORIES = 1 << 16  # they travel with the plan


@dataclass(frozen=True)
class ColumnStatistics:
    """Estimates. They choose between plans and never decide an answer."""

    width: float  # decoded bytes per row
    distinct: float | None = None  # if that is known, or bounded, without a sample
    null_fraction: float = 0.0
    low: pa.Scalar | None = None  # of the column's engine type
    high: pa.Scalar | None = None
    # If the table is stored roughly in this column's order: ascending values, each with the share of rows below it.
    steps: tuple[tuple[pa.Scalar, float], ...] = ()


@dataclass(frozen=True)
class Sample:
    """Some rows of a table, each standing for as many as any other. One table always gives the same rows."""

    arrays: tuple[pa.Array, ...]  # for each field asked for, in the encodings of a batch
    rows: int
    clustered: frozenset[str] = frozenset()  # fields of which it may miss, or overstate, whole stretches of values


class Source(Protocol):
    """A table as it was when a query began."""

    @property
    def schema(self) -> pa.Schema:
        """The declared types."""

    @property
    def rows(self) -> int: ...

    @property
    def is_counted(self) -> bool:
        """Tell whether `rows` is a count. Otherwise it is a guess, and the table may have any size."""

    @property
    def bucket_fields(self) -> tuple[str, ...]:
        """If it has any, partition n holds exactly the rows that a hash exchange on them would put there."""

    def statistics(self, field: str) -> ColumnStatistics: ...

    def distinct(self, field: str) -> float | None:
        """Closer than `statistics` has it, at the cost of reading some rows once."""

    def sample(self, fields: Sequence[str]) -> Sample | None:
        """Each field is read once and kept. None if one is nested, very wide or unreadable."""

    def categories(self, field: str) -> pa.Array | None:
        """A dictionary column's values, as its engine type, in their order and used or not; None if unknown."""

    def partitions(self, threads: int) -> int:
        """How many tasks read the table, on a cluster with so many threads."""
