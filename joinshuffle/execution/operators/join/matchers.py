"""These matchers find the candidate pairs of the hash join and of the nested-loop join."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import BATCH_BYTES, BATCH_ROWS, Batch, runs
from joinshuffle.columns.encodings import row_numbers
from joinshuffle.columns.piles import Piles
from joinshuffle.columns.sizes import RowSizes
from joinshuffle.columns.taking import gather
from joinshuffle.execution.operators.join.matching import Candidates, Matcher
from joinshuffle.expressions import evaluate
from joinshuffle.kernels import pairs
from joinshuffle.kernels.compiler import Array, empty, frozen, full
from joinshuffle.keys.key_encoding import KeyType
from joinshuffle.keys.numbering import KeyIndex
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.join_terms import JoinKey

_FEW_ROWS, _MANY_ROWS = 32, 4096
_RUN_ROWS = 3 * BATCH_ROWS + 1  # Sorting more rows at once would cost as much as it saves.
_TABLE_BYTES_PER_RUN_BYTE = 8
_NARROW_BYTES = 80  # Wider probe rows cost more to put in another order than that saves.


class HashMatcher(Matcher):
    """This matcher looks keys up in a hash table. It stores rows grouped by key, so a key's rows are one range."""

    def __init__(self, build: Batch, keys: Sequence[JoinKey], kept: Sequence[Column]) -> None:
        self._keys = keys
        types = [KeyType(key.right.type, key.null_safe) for key in keys]
        self._index = KeyIndex([evaluate(key.right, build) for key in keys], types, may_reorder=True)
        self.rows = build.select(kept)
        regions, ids = self._index.piles, self._index.take_ids()
        self._starts = None
        if not pairs.is_sequence(frozen(ids)):
            by_key = Piles([ids], self._index.count)
            order = gather(regions.order, by_key.order) if regions else by_key.order
            if by_key.starts[self._index.count] > self._index.count:
                self._starts = by_key.starts
            del by_key, regions, ids
            if not pairs.is_sequence(order):
                self.rows = self.rows.take(row_numbers(order))
        elif regions:
            self.rows = regions.of_batches([self.rows])
        self.sizes = RowSizes(self.rows)
        self.nbytes = self.rows.nbytes + self._index.nbytes + (0 if self._starts is None else self._starts.nbytes)

    @property
    def most_rows_of_a_key(self) -> int:
        return 1 if self._starts is None else int(np.diff(self._starts[: self._index.count + 1]).max())

    def in_search_order(self, probe: Iterable[Batch]) -> Iterator[Batch]:
        """Sorts runs of rows by their regions of a large table. The longer a run, the more searches share a page."""
        for is_sorted, batches in itertools.groupby(probe, self._pays_to_sort):
            if not is_sorted:
                yield from batches
                continue
            for run in runs(batches, min(self.nbytes // _TABLE_BYTES_PER_RUN_BYTE, BATCH_BYTES), _RUN_ROWS):
                if regions := self._index.regions([self._keys_of(batch) for batch in run]):
                    run[:] = regions.of_batches(run).pieces()
                yield from run

    def _pays_to_sort(self, probe: Batch) -> bool:
        return self._index.has_regions and probe.nbytes <= _NARROW_BYTES * probe.rows

    def _keys_of(self, probe: Batch) -> list[pa.Array]:
        return [evaluate(key.left, probe) for key in self._keys]

    def candidates(self, probe: Batch) -> Iterator[Candidates]:
        rows, ids = found_rows(self._index.find(self._keys_of(probe)))
        if self._starts is None:
            yield Candidates(rows, ids, None)
        else:
            yield Candidates(rows, gather(self._starts, ids), gather(self._starts[1:], ids))


def found_rows(ids: Array) -> tuple[Array, Array]:
    """Returns the rows whose id is not -1, and their ids."""
    rows, found = empty(len(ids), np.int32), empty(len(ids), np.int32)
    count = pairs.keep_found(ids, rows, found)
    return rows[:count], found[:count]


class LoopMatcher(Matcher):
    """This matcher makes every build row a candidate for every probe row."""

    def __init__(self, build: Batch) -> None:
        self.rows = build
        self.sizes = RowSizes(build)
        self.nbytes = build.nbytes

    def candidates(self, probe: Batch) -> Iterator[Candidates]:
        rows = np.arange(probe.rows, dtype=np.int32)
        if self.rows.rows == 1 or (self.rows.rows <= _FEW_ROWS and probe.rows >= _MANY_ROWS):
            # Each build row then meets the whole batch, which is not copied.
            yield from (Candidates(rows, full(probe.rows, row, np.int32), None) for row in range(self.rows.rows))
        else:
            yield Candidates(rows, full(probe.rows, 0, np.int32), full(probe.rows, self.rows.rows, np.int32))
