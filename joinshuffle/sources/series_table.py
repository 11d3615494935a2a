"""This is the table of RANGE or GENERATE_SERIES with constant arguments. Each task computes its own rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import BATCH_ROWS, Batch
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.source import ColumnStatistics
from joinshuffle.plan.types import BIGINT
from joinshuffle.sources.partitioning import default_partitions, even_cuts
from joinshuffle.sources.ranges import Range
from joinshuffle.sources.table import ClientTable, ScanInputs

ORDINALITY = "ordinality"
_MOST_PARTITIONS_PER_THREAD = 64


@dataclass(frozen=True)
class _Progression:
    kind: pa.DataType
    start: int  # in ticks, as is the step
    step: int

    def at(self, positions: Array) -> pa.Array:
        return pa.array(positions * self.step + self.start).view(self.kind)


class SeriesTable(ClientTable):
    """The table has the terms, under `name`, and their numbers from 1."""

    local = True
    row_cost = 0.2
    bucket_fields: tuple[str, ...] = ()

    def __init__(self, name: str, kind: pa.DataType, start: int, step: int, rows: int) -> None:
        self.schema = pa.schema({name: kind, ORDINALITY: BIGINT})
        self.rows = rows
        self._fields = {name: _Progression(kind, start, step), ORDINALITY: _Progression(BIGINT, 1, 1)}

    def statistics(self, field: str) -> ColumnStatistics:
        if not self.rows:
            return ColumnStatistics(8.0, 0)
        low, high = self._fields[field].at(np.array([0, self.rows - 1])).sort()
        return ColumnStatistics(8.0, self.rows, low=low, high=high)

    def distinct(self, field: str) -> float:
        return self.rows

    def sample(self, fields: Sequence[str]) -> None:
        return None  # Evenly spaced terms would mislead about a test such as `n % 2 = 0`.

    def categories(self, field: str) -> None:
        return None

    def partitions(self, threads: int) -> int:
        return min(default_partitions(self.rows, threads), _MOST_PARTITIONS_PER_THREAD * threads)

    def splits(self, partitions: int) -> Sequence[SeriesSplit]:
        return [SeriesSplit(self._fields, start, stop) for start, stop in pairwise(even_cuts(self.rows, partitions))]

    def scan_inputs(self, fields: Sequence[str], partitions: int) -> ScanInputs:
        return ScanInputs(self.splits(partitions))  # The splits hold no rows, so nothing need be sent ahead.

    def refreshed(self) -> SeriesTable:
        return self


@dataclass(frozen=True)
class SeriesSplit:
    fields: dict[str, _Progression]
    start: int
    stop: int

    def read(self, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range]) -> Iterator[Batch]:
        for start in range(self.start, self.stop, BATCH_ROWS):
            stop = min(start + BATCH_ROWS, self.stop)
            yield Batch({c.id: self.fields[name].at(np.arange(start, stop)) for c, name in fields}, stop - start)
