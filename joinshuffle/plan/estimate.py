"""An estimate is the expected size of a node's output. It chooses between plans and never decides an answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from joinshuffle.common.caching import cached_property
from joinshuffle.plan.expressions import Column


def needed_bytes(rows: float, nbytes: float) -> float:
    """Returns the peak memory of hashing or sorting these rows, which are copied once and indexed."""
    return 2 * nbytes + 48 * rows


@dataclass(frozen=True)
class ColumnEstimate:
    width: float  # decoded bytes per row
    count_domain: Callable[[], float]  # It is lazy, since it may read a sample and only keys need it.
    table_rows: float
    table_id: int  # the id of the node that the column comes from
    null_fraction: float = 0.0
    # The histogram has values from the least to the greatest, each with the share of rows below it. It may be empty.
    steps: tuple[tuple[float, float], ...] = ()
    is_thinned: bool = False  # Only the keys that a later join has are left.

    @cached_property
    def domain(self) -> float:
        """Returns the number of distinct values in the column's table, less those that filters on it alone rule out."""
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
