"""Sample the rows of a Parquet table.

Arrow cannot seek within a row group, so rows come in runs: the first rows of a few groups, one group from each equal
stretch of the table. Every column is read at the same rows.
"""

import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.boundary import to_engine
from joinshuffle.columns.encodings import concatenated, decoded, nulls
from joinshuffle.common.caching import cached_property
from joinshuffle.kernels.compiler import Array
from joinshuffle.sources.files.hive import Constants, unstored
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.files.read_ahead import open_ranges
from joinshuffle.sources.page_limits import PageLimit
from joinshuffle.sources.parquet.group_reader import GroupReader
from joinshuffle.sources.parquet.parquet_footer import Footer
from joinshuffle.sources.sampling import distinct_from, generator, sampled_positions

_DECODED_ROWS = 1 << 18
_RUNS = 16
_REMOTE_RUNS = 4  # Each remote run costs a round trip or two.


class _Run(NamedTuple):
    file: File
    group: int
    rows: int


class ParquetSampler:
    def __init__(
        self, location: Location, footers: Mapping[File, Footer], constants: Mapping[File, Constants], table_rows: int
    ) -> None:
        """The footers may be those of only some of the table's files."""
        self._constants = constants
        self._location = location
        self._footers = footers
        self._known_rows = sum(footer.rows for footer in footers.values())
        self._table_rows = max(table_rows, self._known_rows)

    @cached_property
    def _runs(self) -> list[_Run]:
        groups = [
            _Run(file, index, group.num_rows)
            for file, footer in self._footers.items()
            for index, group in enumerate(footer.groups)
            if group.num_rows
        ]
        count = _RUNS if self._location.is_local else _REMOTE_RUNS
        if not groups or (len(groups) <= count and self._known_rows <= _DECODED_ROWS):
            return groups
        ends = list(accumulate(group.rows for group in groups))
        points = (np.arange(count) + generator().random(count)) * self._known_rows / count
        hits = Counter(groups[bisect.bisect_left(ends, point)] for point in points)
        return [group._replace(rows=min(group.rows, times * _DECODED_ROWS // count)) for group, times in hits.items()]

    @cached_property
    def _decoded_rows(self) -> int:
        return sum(run.rows for run in self._runs)

    @cached_property
    def _positions(self) -> Array:
        return sampled_positions(self._decoded_rows)

    @property
    def rows(self) -> int:
        return len(self._positions)

    @property
    def covers_table(self) -> bool:
        """Tell whether every row had the same chance of being sampled."""
        return self._decoded_rows == self._table_rows

    def sample(self, field: str, kind: pa.DataType) -> pa.Array:
        parts, start = [], 0
        for arrays in self._decoded(field, kind):
            for array in arrays:
                first, last = np.searchsorted(self._positions, [start, start + len(array)])
                parts.append(array.take(self._positions[first:last] - start))
                start += len(array)
        return concatenated(parts) if parts else nulls(0, kind)

    def distinct(self, field: str, kind: pa.DataType) -> float:
        """Estimate the distinct values. Neighbouring rows often repeat one, so a stretch of rows counts as one draw."""
        step = -(-self._decoded_rows // _RUNS)
        draws = []
        for arrays in self._decoded(field, kind):
            array = concatenated(list(arrays))
            draws += [decoded(array.slice(start, step).unique()) for start in range(0, len(array), step)]
        if not draws:
            return 0
        return distinct_from(concatenated(draws), self._decoded_rows / self._table_rows, cut_short=len(self._runs))

    def _decoded(self, field: str, kind: pa.DataType) -> Iterable[Iterable[pa.Array]]:
        runs = [self._read(run, field, kind) for run in self._runs]
        return self._location.map(list, runs) if self._location.is_object_store else runs

    def _read(self, run: _Run, field: str, kind: pa.DataType) -> Iterator[pa.Array]:
        footer = self._footers[run.file]
        if field not in footer.leaves:
            yield to_engine(unstored({**footer.defaults, **self._constants[run.file]}, field, run.rows), kind)
            return
        with open_ranges(self._location, run.file) as stream:
            reader = GroupReader(stream, footer, {field}, {run.group: run.rows}, PageLimit.for_planning())
            for chunk in reader.read(run.group, 0, run.rows):
                yield to_engine(chunk.column(0), kind)


def is_sorted(sample: pa.Array) -> bool:
    """Tell whether the values mostly rise or mostly fall, so that the first rows of a group are unlike the others."""
    present = decoded(sample).drop_null()
    if len(present) < 2:
        return False
    earlier, later = present[:-1], present[1:]
    rises, falls = pc.less(earlier, later).true_count, pc.greater(earlier, later).true_count
    return bool(5 * min(rises, falls) < max(rises, falls))
