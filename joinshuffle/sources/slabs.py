"""A slab is a run of a table's rows, whose columns may be decoded only for the rows that are asked for.

Rows are given by their ascending int32 positions in the slab, and None stands for all of them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import row_numbers
from joinshuffle.columns.taking import gather
from joinshuffle.kernels.compiler import Array, frozen
from joinshuffle.plan.expressions import Column


class Undecoded(Protocol):
    stored_width: float

    def read(self, rows: Array | None) -> pa.Array: ...

    def passing(self, name: Hashable, test: Callable[[pa.Array], Array], rows: Array | None) -> Array | None: ...


@dataclass(frozen=True)
class Slab:
    decoded: Batch
    undecoded: Mapping[int, Undecoded] = field(default_factory=dict)  # by column id
    present: Array | None = None  # the rows that have not been deleted

    @property
    def rows(self) -> int:
        return self.decoded.rows

    def count(self, rows: Array | None) -> int:
        return self.rows if rows is None else len(rows)

    def take(self, columns: Collection[Column], rows: Array | None) -> Batch:
        """Return those rows, of which there must be one."""
        ready = self.decoded.select(column for column in columns if column.id not in self.undecoded)
        ready = ready if rows is None else ready.take(row_numbers(rows))
        arrays = {c.id: self.undecoded[c.id].read(rows) if c.id in self.undecoded else ready[c] for c in columns}
        return Batch(arrays, ready.rows)

    def passing(self, columns: Collection[Column], test: Callable[[Batch], Array], rows: Array | None) -> Array:
        """Return those of the rows that pass. `test` gives positions in a batch, and must not fail on any value."""
        if len(columns) == 1 and (undecoded := self.undecoded.get(key := next(iter(columns)).id)):
            found = undecoded.passing(test, lambda array: test(Batch({key: array}, len(array))), rows)
            if found is not None:
                return found
        found = frozen(test(self.take(columns, rows)))
        return found if rows is None else gather(rows, found)

    def width(self, columns: Collection[Column]) -> float:
        """Return the stored bytes for each row that must yet be decoded of these columns."""
        return sum(self.undecoded[column.id].stored_width for column in columns if column.id in self.undecoded)


Sieve = Callable[[Slab], Batch]  # It gives the rows and the columns of a slab that are wanted.
