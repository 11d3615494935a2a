"""Defines the batch, which is the unit of rows that flows between operators."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from joinshuffle.columns.encodings import concatenated, nulls, row_numbers, true_rows
from joinshuffle.columns.taking import taken
from joinshuffle.common.caching import cached_property
from joinshuffle.plan.expressions import Column

BATCH_ROWS = 1 << 17  # a few columns of this many rows stay in the processor's cache
BATCH_BYTES = 8 << 20


@dataclass(frozen=True, eq=False)
class Batch:
    """Holds arrays by column id, in any of the forms that `encodings` lists. A batch may have rows and no columns."""

    arrays: dict[int, pa.Array]
    rows: int

    def __getitem__(self, column: Column) -> pa.Array:
        return self.arrays[column.id]

    @cached_property
    def nbytes(self) -> int:
        return sum(map(_nbytes, self.arrays.values()))

    @property
    def decoded_nbytes(self) -> int:
        """Estimates the size with dictionaries decoded, as they are when concatenated with a batch that has none."""
        coded = [array for array in self.arrays.values() if isinstance(array, pa.DictionaryArray)]
        return self.nbytes + sum(
            self.rows * array.dictionary.nbytes // max(len(array.dictionary), 1) for array in coded
        )

    def select(self, columns: Iterable[Column]) -> Batch:
        return Batch({column.id: self.arrays[column.id] for column in columns}, self.rows)

    def beside(self, other: Batch) -> Batch:
        return Batch(self.arrays | other.arrays, self.rows)

    def take(self, rows: pa.Array) -> Batch:
        """Returns the rows with these numbers, which are not checked. A NULL number gives a row of NULLs."""
        return Batch({key: taken(array, rows) for key, array in self.arrays.items()}, len(rows))

    def filter(self, mask: pa.Array) -> Batch:
        """Returns the rows where the boolean `mask` is true."""
        count = mask.true_count
        if count == self.rows:
            return self
        return self.take(row_numbers(true_rows(mask))) if self.arrays else Batch({}, count)

    def slice(self, start: int, count: int | None = None) -> Batch:
        start = min(start, self.rows)
        count = self.rows - start if count is None else min(count, self.rows - start)
        return Batch({key: array.slice(start, count) for key, array in self.arrays.items()}, count)

    def pieces(self, max_bytes: int = BATCH_BYTES) -> Iterator[Batch]:
        """Yields non-empty slices of at most `BATCH_ROWS` rows and about `max_bytes` each.

        Rows differ in size, so a slice may reach twice `max_bytes`, or more if it is a single row.
        """
        if not self.rows:
            return
        count = max(-(-self.rows // BATCH_ROWS), -(-self.nbytes // max_bytes))
        if count == 1 or self.rows == 1:
            yield self
            return
        step = -(-self.rows // count)
        for start in range(0, self.rows, step):
            piece = self.slice(start, step)
            yield from piece.pieces(max_bytes) if piece.nbytes > 2 * max_bytes else (piece,)  # Rows differ in size.


def _nbytes(array: pa.Array) -> int:
    """Returns the array's size. A slice is charged only for as much of a shared dictionary as it can use."""
    if isinstance(array, pa.NumericArray):  # Arrow's own count takes ten times as long.
        return int(len(array) * array.type.byte_width + (len(array) + 7) // 8 * bool(array.null_count))
    if isinstance(array, pa.DictionaryArray) and len(array) < len(entries := array.dictionary):
        return int(len(array) * (4 + entries.nbytes // len(entries)))
    return int(array.nbytes)


def null_batch(columns: Iterable[Column], rows: int) -> Batch:
    return Batch({column.id: nulls(rows, column.type) for column in columns}, rows)


def concat(batches: Sequence[Batch]) -> Batch:
    """Concatenates one or more batches that have the same columns."""
    arrays = {key: concatenated([batch.arrays[key] for batch in batches]) for key in batches[0].arrays}
    return Batch(arrays, sum(batch.rows for batch in batches))


def side_by_side(streams: Sequence[Iterable[Batch]]) -> Iterator[Batch]:
    """Zips streams that hold different columns of the same rows into one stream."""
    sources = [iter(stream) for stream in streams]
    heads = [next(source, None) for source in sources]
    while present := [head for head in heads if head is not None]:
        rows = min(head.rows for head in present)
        yield Batch({key: array for head in present for key, array in head.slice(0, rows).arrays.items()}, rows)
        heads = [h.slice(rows) if h.rows > rows else next(s, None) for h, s in zip(present, sources, strict=True)]


def coalesced(batches: Iterable[Batch], max_bytes: int = BATCH_BYTES, rows: int = BATCH_ROWS // 4) -> Iterator[Batch]:
    """Concatenates small batches in order until they reach `rows` rows, since each batch has a fixed cost."""
    pending: list[Batch] = []
    count = size = 0
    for batch in batches:
        if not batch.rows:
            continue
        if pending and batch.rows >= rows:
            yield concat(pending)
            pending, count, size = [], 0, 0
        pending.append(batch)
        count, size = count + batch.rows, size + batch.decoded_nbytes
        if count >= rows or size >= max_bytes // 2:
            yield concat(pending)
            pending, count, size = [], 0, 0
    if pending:
        yield concat(pending)


def runs(batches: Iterable[Batch], max_bytes: int, rows: int) -> Iterator[list[Batch]]:
    """Lists batches in order, until they reach either size.

    The lists start short and double, so that a reader that stops early has not waited for many more rows.
    """
    run: list[Batch] = []
    count = size = given = 0
    for batch in batches:
        run.append(batch)
        count, size = count + batch.rows, size + batch.decoded_nbytes
        if count >= min(rows, given) or size >= max_bytes:
            yield run
            run, count, size, given = [], 0, 0, given + count
    if run:
        yield run
