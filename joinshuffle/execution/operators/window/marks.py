"""Count and find the marked rows of a stretch, such as those that start a group of peers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from joinshuffle.columns.encodings import flags
from joinshuffle.execution.operators.window.stretches import Stretch, by_block
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.ordering import run_starts
from joinshuffle.plan.expressions import Column

_Flags = Callable[[Stretch, int], Array]  # It says which rows of a block are marked.


class Marks:
    def __init__(self, stretch: Stretch, name: object, flags_of: _Flags) -> None:
        self._stretch, self._name, self._flags_of = stretch, name, flags_of
        counts = (np.count_nonzero(self._flags(number)) for number in range(stretch.blocks))
        self._earlier = stretch.summary(name, lambda: np.cumsum([0, *counts]))  # the marks before each block

    def before(self, positions: Array) -> Array:
        """Returns the number of marks before each position."""
        counts = np.empty(len(positions), np.int64)
        for number, which in self._stretch.blocks_at(positions):
            counts[which] = self._running_count(number)[positions[which] - self._stretch.starts[number]]
        return counts

    def position(self, marks: Array) -> Array:
        """Returns where the marks of these numbers are. One before the first is at -1, and one too many at the end."""
        clipped, positions = np.clip(marks, 0, self._earlier[-1]), np.empty(len(marks), np.int64)
        for number, which in by_block(clipped, self._earlier):
            positions[which] = self._positions(number)[clipped[which] - self._earlier[number]]
        positions[marks < 0] = -1
        return positions

    def around(self, number: int) -> tuple[Array, Array]:
        """Returns for each row of a block the position of the last mark up to it, and of the first one after it."""
        (start, stop), (low, high) = self._stretch.starts[number : number + 2], self._earlier[number : number + 2]
        own = self._positions(number)[:-1]
        before, after = self.position(np.array([low - (not self._flags(number)[0]), high]))
        if len(own) == stop - start:
            return own, np.append(own[1:], after)
        edges, sizes = np.concatenate([[before], own, [after]]), np.diff(own, prepend=start, append=stop)
        return np.repeat(edges[:-1], sizes), np.repeat(edges[1:], sizes)

    def _flags(self, number: int) -> Array:
        return self._stretch.of_block(number, self._name, lambda: self._flags_of(self._stretch, number))

    def _running_count(self, number: int) -> Array:
        def make() -> Array:
            return np.cumsum(np.concatenate([self._earlier[number : number + 1], self._flags(number)]))

        return self._stretch.of_block(number, (self._name, "counts"), make)

    def _positions(self, number: int) -> Array:
        def make() -> Array:
            return np.append(np.flatnonzero(self._flags(number)) + self._stretch.starts[number], self._stretch.rows)

        return self._stretch.of_block(number, (self._name, "positions"), make)


def peer_starts(stretch: Stretch, order: Sequence[Column]) -> Marks:
    def flags_of(stretch: Stretch, number: int) -> Array:
        starts = run_starts(stretch.block(number), order, stretch.block(number - 1) if number else None)
        starts[stretch.partitions] |= not number
        return starts

    return Marks(stretch, "peers", flags_of)


def present_values(stretch: Stretch, column: Column) -> Marks:
    return Marks(stretch, ("present", column), lambda stretch, number: flags(stretch.block(number)[column].is_valid()))
