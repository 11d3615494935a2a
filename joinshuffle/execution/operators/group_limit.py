"""Apply LIMIT and OFFSET within each group. A hash table drops most of the other rows, and a sort settles the rest."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import BATCH_ROWS, Batch, concat
from joinshuffle.columns.encodings import row_numbers
from joinshuffle.columns.views import values
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.execution.operators.sort import sort
from joinshuffle.kernels import accumulate
from joinshuffle.kernels.compiler import Array, empty, frozen, full, grown
from joinshuffle.keys.group_keys import GroupNumbers
from joinshuffle.keys.ordering import leading_words, run_starts, sort_order
from joinshuffle.plan.estimate import needed_bytes
from joinshuffle.plan.expressions import Column, SortKey
from joinshuffle.plan.nodes import GroupLimit, Phase
from joinshuffle.plan.types import INTEGER

_USELESS_SHARE = 0.7  # If more of the rows are left than this, the final sort might as well do all the work.
_GROUP = Column("group", INTEGER, id=-2000)  # No column of a plan has a negative id.
_NO_BAR = np.iinfo(np.int64).min


def group_limit(node: GroupLimit, batches: Iterable[Batch], work: Workspace) -> Iterator[Batch]:
    end = None if node.count is None else node.offset + node.count
    if node.phase is Phase.LOCAL or node.only_thins:
        return _thinned(node, batches, end, work) if end else iter(())
    if node.phase is Phase.WHOLE and end:
        batches = _thinned(node, batches, end, work.halved())
    return _between(sort(batches, [*map(SortKey, node.groups), *node.order], work), node.groups, node.offset, end)


def _thinned(node: GroupLimit, batches: Iterable[Batch], end: int, work: Workspace) -> Iterator[Batch]:
    """Yields the first rows of each group, and others too if the groups do not fit in memory. It never spills."""
    source, leaders = work.pieces(batches), _Leaders(node, end, work.first_slots)
    with work.memory() as memory:
        for batch in source:
            leaders.add(batch)
            if leaders.groups > work.max_entries or not memory.resize(leaders.nbytes):
                yield from leaders.result()
                reduces, leaders = leaders.rows <= _USELESS_SHARE * leaders.seen, _Leaders(node, end, work.first_slots)
                if not reduces:
                    memory.release()
                    yield from source
        yield from leaders.result()


class _Leaders:
    """This holds the rows that may be among their group's first.

    A row's *score* is larger the earlier its first key sorts. A group's *bar* is a score that enough of its rows reach.
    """

    def __init__(self, node: GroupLimit, count: int, slots: int) -> None:
        self._node, self._count = node, count
        self._numbers = GroupNumbers([column.type for column in node.groups], slots if node.groups else 0)
        self._bars = empty(0, np.int64)
        self._held: list[Batch] = []
        self._settled_rows = self._held_bytes = 0
        self.groups = self.rows = self.seen = 0

    @property
    def nbytes(self) -> float:
        return 3 * (self._numbers.nbytes + self._bars.nbytes) + needed_bytes(self.rows, self._held_bytes)

    def add(self, batch: Batch) -> None:
        keys = [batch[column] for column in self._node.groups]
        ids = self._numbers.add(keys)[0] if keys else frozen(full(batch.rows, 0, np.int32))
        self.groups, self.seen = max(self._numbers.count, 1), self.seen + batch.rows
        self._bars = grown(self._bars, self.groups, _NO_BAR)
        batch = batch.beside(Batch({_GROUP.id: row_numbers(ids)}, batch.rows))
        passes = self._reaches_bar(batch)
        self._hold(batch if 2 * passes.true_count > batch.rows else batch.filter(passes))  # They are tested again.
        if self.rows > 3 * max(self._settled_rows, self.groups) + BATCH_ROWS:
            self._settle()

    def result(self) -> Iterator[Batch]:
        self._settle()
        while self._held:
            batch = self._held.pop()
            yield from Batch({k: array for k, array in batch.arrays.items() if k != _GROUP.id}, batch.rows).pieces()

    def _scores(self, batch: Batch) -> Array:
        words = leading_words(batch, self._node.order[0].reversed()) if self._node.order else None
        return frozen(full(batch.rows, 0, np.int64) if words is None else words)

    def _hold(self, batch: Batch) -> None:
        if batch.rows:
            self._held.append(batch)
            self.rows, self._held_bytes = self.rows + batch.rows, self._held_bytes + batch.decoded_nbytes

    def _settle(self) -> None:
        """Drop the rows that have been overtaken."""
        if not self._held:
            return
        rows = concat([batch.filter(self._reaches_bar(batch)) for batch in self._held])
        self._held, self.rows, self._held_bytes = [], 0, 0
        if rows.rows > self.groups:
            rows = self._first_rows(rows)
        self._hold(rows)
        self._settled_rows = self.rows

    def _reaches_bar(self, batch: Batch) -> pa.Array:
        passes = empty(batch.rows, np.bool_)
        accumulate.reach_bars(
            values(batch[_GROUP], np.int32), self._scores(batch), self._bars, self._count == 1, passes
        )
        return pa.array(passes)

    def _first_rows(self, rows: Batch) -> Batch:
        order = sort_order(rows, [SortKey(_GROUP), *self._node.order])
        ranked = [_GROUP, *(key.column for key in self._node.order)]
        keys = rows.select(ranked if self._node.has_ties else ranked[:2]).take(order)
        places = _places(run_starts(keys, [_GROUP]), 0)
        last = keys.filter(pa.array(places == self._count - 1))
        self._bars[values(last[_GROUP], np.int32)] = self._scores(last)
        if self._node.has_ties:
            places -= _places(run_starts(keys, ranked), 0)
        return rows.take(order.filter(pa.array(places < self._count)))


def _places(starts: Array, seen: int) -> Array:
    """Returns each row's position in its run. So many rows of the first run have been `seen` already."""
    rows = np.arange(len(starts))
    return np.asarray(rows - np.maximum.accumulate(np.where(starts, rows, -seen)))


def _between(batches: Iterable[Batch], groups: Sequence[Column], start: int, end: int | None) -> Iterator[Batch]:
    """Yields the rows from position `start` up to `end` of each group. The batches must be sorted."""
    last: Batch | None = None
    seen = 0  # how many rows of the last batch's last group have been read
    for batch in batches:
        places = _places(run_starts(batch, groups, last), seen)
        last, seen = batch, int(places[-1]) + 1
        yield batch.filter(pa.array((places >= start) & (True if end is None else places < end)))
