"""Find each row's partition, peers and frame, as positions in its stretch. An end comes after the last row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch, concat
from joinshuffle.common.caching import cached_property
from joinshuffle.execution.operators.window.marks import Marks, peer_starts
from joinshuffle.execution.operators.window.stretches import Stretch, by_block
from joinshuffle.expressions import evaluate
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.ordering import comparable_words
from joinshuffle.plan.expressions import Column, Expr, SortKey
from joinshuffle.plan.types import BIGINT
from joinshuffle.plan.windows import Frame

_PARTITION = Column("partition", BIGINT, id=0)  # A search has only this column, and the next.


@dataclass
class Places:
    """This describes where the rows of one block stand."""

    stretch: Stretch
    number: int
    order: Sequence[SortKey]

    @cached_property
    def batch(self) -> Batch:
        return self.stretch.block(self.number)

    @cached_property
    def positions(self) -> Array:
        return np.arange(*self.stretch.starts[self.number : self.number + 2])

    @cached_property
    def partition_start(self) -> Array:
        return self._for_each_row(self.stretch.partitions)

    @cached_property
    def partition_end(self) -> Array:
        return self._for_each_row(np.append(self.stretch.partitions[1:], self.stretch.rows))

    def _for_each_row(self, of_partitions: Array) -> Array:
        return np.repeat(of_partitions, np.diff(self.stretch.partitions, append=self.batch.rows))

    @cached_property
    def peers(self) -> Marks:
        return peer_starts(self.stretch, [key.column for key in self.order])

    @cached_property
    def peer_group(self) -> Array:
        return self.peers.before(self.positions + 1) - 1

    @cached_property
    def _peer_bounds(self) -> tuple[Array, Array]:
        return self.peers.around(self.number)

    def bounds(self, frame: Frame) -> tuple[Array, Array]:
        """Returns the start and the end of each row's frame. They are equal if it is empty."""
        start = self.partition_start if frame.start is None else self._bound(frame, frame.start, is_end=False)
        end = self.partition_end if frame.end is None else self._bound(frame, frame.end, is_end=True)
        return start, np.maximum(start, end)

    def _bound(self, frame: Frame, reach: int | Expr, is_end: bool) -> Array:
        if not isinstance(reach, int):
            assert frame.subject
            return self._searched(frame.subject, reach, "right" if is_end else "left")
        if frame.unit == "groups" and not reach:
            return self._peer_bounds[is_end]
        steps = max(min(reach, self.stretch.rows), -self.stretch.rows - 1) + is_end
        found = self.positions + steps if frame.unit == "rows" else self.peers.position(self.peer_group + steps)
        return np.clip(found, self.partition_start, self.partition_end) if reach else found

    def _searched(self, subject: Expr, reach: Expr, side: Literal["left", "right"]) -> Array:
        """Returns where each row's `reach` would stand among its partition's values of `subject`."""
        stretch, key = self.stretch, replace(self.order[0], column=Column("value", subject.type, id=1))

        def keyed(value: Expr, batch: Batch) -> Batch:
            partitions = self.partition_start if stretch.blocks == 1 else np.zeros(batch.rows, np.int64)
            return Batch({_PARTITION.id: pa.array(partitions), key.column.id: evaluate(value, batch)}, batch.rows)

        def search(among: Batch, wanted: Batch) -> Array:
            words = comparable_words(concat([among, wanted]), [SortKey(_PARTITION), key])
            return np.searchsorted(words[: among.rows], words[among.rows :], side)

        def last_of_each_block() -> Batch:
            blocks = map(stretch.block, range(stretch.blocks - 1))
            return concat([keyed(subject, block.take(pa.array([block.rows - 1]))) for block in blocks])

        wanted, positions = keyed(reach, self.batch), np.zeros(self.batch.rows, np.int64)
        blocks = search(stretch.summary(subject, last_of_each_block), wanted) if stretch.blocks > 1 else positions
        for number, which in by_block(blocks, np.arange(stretch.blocks + 1)):
            some = wanted.take(pa.array(np.arange(wanted.rows)[which]))
            positions[which] = stretch.starts[number] + search(keyed(subject, stretch.block(number)), some)
        return positions
