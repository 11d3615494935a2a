"""What the planner may ask of a table."""

from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

MAX_CATEGORIES = 1 << 16  # they travel with the plan


@dataclass(frozen=True)
class ColumnStatistics:
    """Estimates. They choose between plans and never decide an answer."""

    width: float  # decoded bytes per row
    distinct: float | None = None
    null_fraction: float = 0.0
    low: pa.Scalar | None = None  # of the column's engine type
    high: pa.Scalar | None = None


class Source(Protocol):
    """A table as it was when a query began."""

    @property
    def schema(self) -> pa.Schema:
        """The declared types."""

    @property
    def rows(self) -> int: ...

    def statistics(self, field: str) -> ColumnStatistics: ...

    def categories(self, field: str) -> pa.Array | None:
        """A dictionary column's values, as its engine type, in their order and used or not; None if too many."""

    def partitions(self, threads: int) -> int:
        """How many tasks read the table, on a cluster with so many threads."""
