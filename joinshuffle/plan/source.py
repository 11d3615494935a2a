"""This module defines what the planner may ask of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

MAX_CATEGORIES = 1 << 16  # Categories are limited because they travel with the plan.


@dataclass(frozen=True)
class ColumnStatistics:
    """These are estimates for one column. They choose between plans and never decide an answer."""

    width: float  # decoded bytes per row
    distinct: float | None = None  # if that is known, or bounded, without a sample
    null_fraction: float = 0.0
    low: pa.Scalar | None = None  # of the column's engine type
    high: pa.Scalar | None = None
    # If the table is stored roughly in this column's order, these are ascending values, each with the share of rows
    # below it.
    steps: tuple[tuple[pa.Scalar, float], ...] = ()


@dataclass(frozen=True)
class Sample:
    """A sample holds some rows of a table, all of equal weight. One table always gives the same rows."""

    arrays: tuple[pa.Array, ...]  # for each field asked for, in the encodings of a batch
    rows: int
    # The sample may miss, or overstate, whole stretches of these fields' values.
    clustered: frozenset[str] = frozenset()


class Source(Protocol):
    """A source is a table as it was when a query began."""

    @property
    def schema(self) -> pa.Schema:
        """Return the fields, with their declared types."""

    @property
    def rows(self) -> int: ...

    @property
    def is_counted(self) -> bool:
        """Tell whether `rows` is a count. Otherwise it is a guess, and the table may have any size."""

    @property
    def bucket_fields(self) -> tuple[str, ...]:
        """Return the fields that the table is bucketed on.

        If there are any, partition n holds exactly the rows that a hash exchange on them would put there.
        """

    def statistics(self, field: str) -> ColumnStatistics: ...

    def distinct(self, field: str) -> float | None:
        """Estimate the distinct values more closely than `statistics`, at the cost of reading some rows once."""

    def sample(self, fields: Sequence[str]) -> Sample | None:
        """Return a sample, or None if a field is nested, very wide or unreadable. Each field is read only once."""

    def categories(self, field: str) -> pa.Array | None:
        """Return a dictionary column's values, used or not, in their order and engine type, or None if unknown."""

    def partitions(self, threads: int) -> int:
        """Return how many tasks read the table, on a cluster with so many threads."""
