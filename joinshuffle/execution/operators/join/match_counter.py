"""Count how many rows of one side of a join found a match, and how many found several.

Only matches are counted, so the algorithms can drop rows that cannot match without telling anyone. A counter goes with
its side when the sides of a spilled pair are reversed.
"""

import zlib
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.views import values
from joinshuffle.kernels.compiler import Array, grown
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.metrics import Matches
from joinshuffle.plan.types import BIGINT

COPY_NUMBER = Column("copy", BIGINT, id=-1001)  # No column of a plan has a negative id.


def numbered(copies: Iterable[Batch]) -> Iterator[Batch]:
    """Adds `COPY_NUMBER` to rows that every task reads in the same order."""
    start = 0
    for batch in copies:
        yield batch.beside(Batch({COPY_NUMBER.id: pa.array(np.arange(start, start + batch.rows))}, batch.rows))
        start += batch.rows


class MatchCounter:
    def __init__(self, number: Column | None = None) -> None:
        """Rows that other tasks have too need a `number` column, by which the tasks' counts can be added up."""
        self.number = number
        self.knows_matched = self.knows_multiple = True  # until a join skips pairs that cannot change its output
        self._matched = self._multiple = 0
        self._by_number = np.zeros(0, np.uint8)

    def add(self, rows: Batch, counts: Array) -> None:
        """Takes the final count of each row's matches."""
        if self.number is None:
            self._matched += int(np.count_nonzero(counts))
            self._multiple += int(np.count_nonzero(counts > 1))
        elif rows.rows:
            numbers = values(rows[self.number], np.int64)
            self._by_number = grown(self._by_number, int(numbers.max()) + 1)
            self._by_number[numbers] = counts

    def add_ranges(self, begins: Array, ends: Array | None) -> None:
        """Takes rows that match just the other side's rows from `begins` up to `ends`, or one row each."""
        self._matched += len(begins)
        if ends is not None:
            self._multiple += int(np.count_nonzero(ends - begins > 1))

    def result(self) -> Matches:
        return Matches(
            self._matched if self.knows_matched else None,
            self._multiple if self.knows_matched and self.knows_multiple else None,
            b"" if self.number is None else zlib.compress(self._by_number.tobytes(), 1),
        )
