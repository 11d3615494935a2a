"""A stretch is some sorted rows that can be read by position: whole partitions in memory, or one of any length."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import concatenated, nulls
from joinshuffle.execution.memory.spill import Spool
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.ordering import run_starts
from joinshuffle.plan.expressions import Column

_Value = TypeVar("_Value")
_OPEN_BLOCKS = 4  # A frame has two ends, and the current row may be in a third block.
_ONE_PARTITION = np.zeros(1, np.int64)


class Stretch:
    """Its rows are in blocks. With several blocks, it is one partition."""

    def __init__(self, load: Callable[[int], Batch], sizes: Sequence[int], partitions: Array = _ONE_PARTITION) -> None:
        self.starts = np.cumsum([0, *sizes])  # the position of each block, and then the number of rows
        self.rows, self.blocks = int(self.starts[-1]), len(sizes)
        self.partitions = partitions  # the position of each
        self._load = load
        self._open: dict[int, dict[Hashable, Any]] = {}  # what has been made of each block, the latest last
        self._summaries: dict[Hashable, Any] = {}

    @staticmethod
    def of(batch: Batch, partitions: Array = _ONE_PARTITION) -> Stretch:
        return Stretch(lambda _: batch, [batch.rows], partitions)

    def block(self, number: int) -> Batch:
        return self.of_block(number, "rows", lambda: self._load(number))

    def of_block(self, number: int, name: Hashable, make: Callable[[], _Value]) -> _Value:
        """Returns what `make` gives, which is kept for as long as that block is in use."""
        made = self._open[number] = self._open.pop(number, {})
        if len(self._open) > _OPEN_BLOCKS:
            del self._open[next(iter(self._open))]
        if name not in made:
            made[name] = make()
        value: _Value = made[name]
        return value

    def summary(self, name: Hashable, make: Callable[[], _Value]) -> _Value:
        """Returns what `make` gives, which is kept. It must be small beside the rows."""
        if name not in self._summaries:
            self._summaries[name] = make()
        value: _Value = self._summaries[name]
        return value

    def blocks_at(self, positions: Array) -> Iterator[tuple[int, Any]]:
        """Yields each block that has some of these positions, and which those are. The last block also has the end."""
        return by_block(positions, self.starts)

    def take(self, column: Column, positions: Array, is_wanted: Array) -> pa.Array:
        """Returns the column's value at each wanted position, and NULL for the others."""
        if self.blocks == 1:
            return self.block(0)[column].take(pa.array(positions, mask=~is_wanted))
        wanted, parts, sources = np.flatnonzero(is_wanted), [], np.zeros(len(positions), np.int64)
        positions, count = positions[wanted], 0
        for number, which in self.blocks_at(positions) if len(wanted) else ():
            parts.append(self.block(number)[column].take(pa.array(positions[which] - self.starts[number])))
            sources[wanted[which]] = np.arange(count, count := count + len(parts[-1]))
        if not parts:
            return nulls(len(is_wanted), column.type)
        return concatenated(parts).take(pa.array(sources, mask=~is_wanted))


def by_block(values: Array, edges: Array) -> Iterator[tuple[int, Any]]:
    """Yields each block that has some of the values, with an index for those. Block n has the values from edge n on."""
    inner = edges[1:-1]
    low, high = np.searchsorted(inner, [values.min(), values.max()], "right") if len(inner) and len(values) else (0, 0)
    if low == high:
        yield int(low), slice(None)
        return
    order = None if (values[1:] >= values[:-1]).all() else np.argsort(values)
    cuts = [0, *np.searchsorted(values if order is None else values[order], inner[low:high]), len(values)]
    for number, (start, stop) in enumerate(pairwise(cuts), int(low)):
        if start < stop:
            yield number, slice(start, stop) if order is None else order[start:stop]


def stretches(batches: Iterable[Batch], partition: Sequence[Column], work: Workspace) -> Iterator[Stretch]:
    """Cuts sorted rows into stretches. The first partition and the last each have one to themselves."""
    for _, group in groupby(_pieces(work.pieces(batches), partition), itemgetter(0)):
        with work.memory() as memory, work.disk() as spool:
            held, spilled, sizes = list[Batch](), spool(), []
            for _, piece, partitions in group:  # noqa: B007
                sizes.append(piece.rows)
                fits = not spilled.rows and memory.resize(memory.size + piece.nbytes, force=len(held) < 2)
                (held if fits else spilled).append(piece)
            if spilled.rows:
                work.note_partitioning(1)
            yield Stretch(partial(_loaded, held, spilled), sizes, partitions)


def _loaded(held: Sequence[Batch], spilled: Spool, number: int) -> Batch:
    return held[number] if number < len(held) else spilled.read(number - len(held))


def _pieces(batches: Iterable[Batch], partition: Sequence[Column]) -> Iterator[tuple[int, Batch, Array]]:
    """Yields pieces, each with the number of its stretch and the positions of its partitions.

    A batch has up to three: the end of a partition, some whole ones, and the start of one.
    """
    number = 0
    for batch, starts in with_starts(batches, partition):
        if head := int(starts[0]) if len(starts) else batch.rows:
            yield number, batch.slice(0, head), _ONE_PARTITION
        if len(starts) > 1:
            yield (number := number + 1), batch.slice(head, int(starts[-1]) - head), starts[:-1] - head
        if len(starts):
            yield (number := number + 1), batch.slice(int(starts[-1])), _ONE_PARTITION


def with_starts(batches: Iterable[Batch], keys: Sequence[Column]) -> Iterator[tuple[Batch, Array]]:
    """Yields each batch with the positions of the rows whose keys differ from those of the row before.

    The very first row has none before it, and so is not among them.
    """
    last: Batch | None = None
    for batch in batches:
        yield batch, np.flatnonzero(run_starts(batch, keys, last or batch.slice(0, 1)))
        last = batch
