"""How large a node's output is expected to be. Estimates choose between plans and never decide an answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from joinshuffle.common.caching import cached_property
from joinshuffle.plan.expressions import Column


def needed_bytes(rows: float, nbytes: float) -> float:
    """The memory that hashing or sorting rows takes at its peak: they are copied once, and indexed."""
    return 2 * nbytes + 48 * rows


@dataclass(frozen=True)
class ColumnEstimate:
    width: float  # decoded bytes per row
    count_domain: Callable[[], float]  # put off, since it may read a sample, and only keys need it
    table_rows: float
    table_id: int  # of the node that it comes from
    null_fraction: float = 0.0
    # Ascending values from the least to the greatest, each with the share of rows below it; none if unknown.
    steps: tuple[tuple[float, float], ...] = ()

    @cached_property
    def domain(self) -> float:
        """The distinct values in the table that it comes from, less those that conditions on it alone rule out."""
        return max(self.count_domain(), 1.0)


@dataclass(frozen=True)
class Estimate:
    rows: float
    columns: Mapping[Column, ColumnEstimate]
    measured_bytes: float | None = None

    @cached_property
    def nbytes(self) -> float:
        if self.measured_bytes is not None:
            return self.measured_bytes
        return self.rows * max(sum(column.width for column in self.columns.values()), 1)

    @property
    def needed_bytes(self) -> float:
        return needed_bytes(self.rows, self.nbytes)
