"""One round of a hybrid hash join splits both sides, joins the parts that fit, and spills the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import BATCH_ROWS, Batch, coalesced
from joinshuffle.columns.taking import gather
from joinshuffle.execution.memory.account import Reservation
from joinshuffle.execution.memory.spill import Spool
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.execution.operators.join.build_side import matcher_of
from joinshuffle.execution.operators.join.matching import JoinSpec, probe_all
from joinshuffle.expressions import evaluate_all
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.key_encoding import all_valid
from joinshuffle.keys.membership import BloomFilter
from joinshuffle.keys.placement import partitions_of, row_hashes, split
from joinshuffle.plan.estimate import needed_bytes
from joinshuffle.plan.expressions import Expr

_SPLIT_ROWS = 2 * BATCH_ROWS  # This many are split at once under any budget, so each part outweighs its fixed cost.
_MOST_FILTER_BYTES = 32 << 20
_FILTER_BYTES_PER_ROW = 16  # for each row that fits in a table; the build side has more, by an unknown factor


class HybridJoin:
    def __init__(
        self, spec: JoinSpec, work: Workspace, memory: Reservation, spool: Callable[[], Spool], parts: int, seed: int
    ) -> None:
        self._spec, self._work, self._memory, self._spool = spec, work, memory, spool
        self._parts, self._seed = parts, seed
        self._resident: dict[int, list[Batch]] = {part: [] for part in range(parts)}
        self._rows, self._bytes = [0] * parts, [0] * parts
        self._spilled: dict[int, tuple[Spool, Spool]] = {}  # probe rows, build rows
        size = min(work.budget // 16, _MOST_FILTER_BYTES, 1024 + work.max_entries * _FILTER_BYTES_PER_ROW * parts)
        self._filter = BloomFilter(size)
        self.build_rows = self.probe_rows = 0

    def build(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Splits the build side into parts, and spills the largest until the rest fit.

        It yields the output for rows with a NULL key at once, since they can match nothing.
        """
        for batch in coalesced(batches, rows=_SPLIT_ROWS):
            self.build_rows += batch.rows
            hashes, valid = self._hashes(batch, [key.right for key in self._spec.keys])
            self._filter.add(hashes)
            ids = partitions_of(hashes, self._parts)
            if len(valid):
                ids[~valid] = -1
                if self._spec.kind.keeps_unmatched_right:
                    unmatched = batch.filter(pa.array(~valid))
                    yield from self._spec.settle_build(unmatched, np.zeros(unmatched.rows, np.bool_))
            for part, rows in split(batch, ids, self._parts):
                if part in self._spilled:
                    self._spilled[part][1].append(rows)
                else:
                    self._resident[part].append(rows)
                    self._rows[part] += rows.rows
                    self._bytes[part] += rows.decoded_nbytes
            while self._resident and not self._fits():
                self._spill(max(self._resident, key=lambda part: needed_bytes(self._rows[part], self._bytes[part])))

    def _fits(self) -> bool:
        rows, size = sum(self._rows), sum(self._bytes)
        return rows <= self._work.max_entries and self._memory.resize(needed_bytes(rows, size) + self._filter.nbytes)

    def _spill(self, part: int) -> None:
        self._spilled[part] = self._spool(), self._spool()
        for batch in self._resident.pop(part):
            self._spilled[part][1].append(batch)
        self._rows[part] = self._bytes[part] = 0

    def probe(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        resident = [batch for part in self._resident.values() for batch in part]
        self._resident.clear()
        matcher = matcher_of(self._spec, resident)
        return probe_all(self._spec, matcher, coalesced(self._staying(batches)), self._work.checkpoint)

    def _staying(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Spills the rows that may match a spilled part, and yields the others."""
        stay = self._parts
        routes = np.array([part if part in self._spilled else stay for part in range(self._parts)], np.int32)
        for batch in coalesced(batches, rows=_SPLIT_ROWS):
            self.probe_rows += batch.rows
            hashes, valid = self._hashes(batch, [key.left for key in self._spec.keys])
            possible = np.zeros(batch.rows, np.bool_)
            possible[self._filter.rows_in(hashes)] = True
            if len(valid):
                possible &= valid
            ids = gather(routes, partitions_of(hashes, self._parts)).copy()
            np.putmask(ids, ~possible, stay if self._spec.kind.keeps_unmatched_left else -1)
            for part, rows in split(batch, ids, self._parts + 1):
                if part == stay:
                    yield rows
                else:
                    self._spilled[part][0].append(rows)

    def spilled_pairs(self) -> Iterator[tuple[Spool, Spool]]:
        """Yields the probe rows and build rows of each spilled part that can still give any output."""
        kind = self._spec.kind
        for probe, build in self._spilled.values():
            if (probe.rows or kind.keeps_unmatched_right) and (build.rows or kind.keeps_unmatched_left):
                yield probe, build

    def _hashes(self, batch: Batch, keys: Sequence[Expr]) -> tuple[Array, Array]:
        arrays = evaluate_all(keys, batch)
        strict = [array for array, key in zip(arrays, self._spec.keys, strict=True) if not key.null_safe]
        return row_hashes(arrays, [key.type for key in keys], batch.rows, self._seed), all_valid(strict)
