"""The client knows a Dataset by the sizes of its parts, and by the first rows of a few of them."""

from __future__ import annotations

import bisect
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from joinshuffle.columns.encodings import decoded
from joinshuffle.common.redaction import without_credentials
from joinshuffle.plan.source import ColumnStatistics, Sample
from joinshuffle.sources.datasets.fragments import DatasetSplit, Origin, Part, reporting
from joinshuffle.sources.footer_checks import checked_footer
from joinshuffle.sources.memory_table import MemoryTable
from joinshuffle.sources.page_limits import PageLimit
from joinshuffle.sources.partitioning import aligned_cuts, default_partitions, partitions_for_files
from joinshuffle.sources.sampling import SAMPLE_ROWS, distinct_from, unless_unreadable
from joinshuffle.sources.schemas import checked_schema
from joinshuffle.sources.table import ClientTable

_READERS = 16
_SAMPLED_PARTS = 8
_HEAD_BYTES = 64 << 20
_GUESSED_ROW_BYTES = 50  # Only Parquet tells its rows without being read.


class DatasetTable(ClientTable):
    local = False
    bucket_fields = ()

    def __init__(self, dataset: ds.Dataset, partitions: int | None) -> None:
        self.schema, self._partitions = checked_schema(dataset.schema, "the Dataset"), partitions
        # pyarrow has no public way to the fragments or the condition of a filtered Dataset.
        condition = dataset._scan_options.get("filter")
        self._whole = DatasetSplit(dataset.schema, ds.scalar(True) if condition is None else condition, ())
        with ThreadPoolExecutor(_READERS) as pool:
            by_file = list(pool.map(lambda fragment: list(_parts(fragment)), dataset._get_fragments(condition)))
        self._parts, self._files = [part for own in by_file for part, _ in own], len(by_file)
        self._starts = list(accumulate((rows for own in by_file for _, rows in own), initial=0))
        self.rows = self._starts[-1]
        self._heads: dict[str, MemoryTable | None] = {}

    @property
    def is_counted(self) -> bool:
        return all(part.groups for part in self._parts)

    def _head(self, field: str) -> MemoryTable | None:
        """Return a field's values in the first rows of a few parts, spread over the table."""

        def first_rows(part: Part) -> Iterator[pa.RecordBatch]:
            wanted, room = SAMPLE_ROWS // len(chosen), _HEAD_BYTES // len(chosen)
            for chunk in replace(self._whole, parts=[part]).chunks([field], PageLimit.for_planning()):
                yield chunk.slice(0, wanted)
                wanted, room = wanted - chunk.num_rows, room - chunk.nbytes
                if wanted <= 0 or room <= 0:
                    return

        def read() -> MemoryTable | None:
            chunks = [chunk for part in chosen for chunk in first_rows(part)]
            return MemoryTable(pa.Table.from_batches(chunks)) if chunks else None

        if field not in self._heads:
            chosen = self._parts[:: -(-len(self._parts) // _SAMPLED_PARTS) or 1]
            self._heads[field] = unless_unreadable(read)
        return self._heads[field]

    def statistics(self, field: str) -> ColumnStatistics:
        if (head := self._head(field)) is None:
            return ColumnStatistics(8)
        seen = head.statistics(field)
        return seen if head.rows >= self.rows else ColumnStatistics(seen.width, null_fraction=seen.null_fraction)

    def distinct(self, field: str) -> float | None:
        if (sample := self.sample([field])) is None:
            return None
        return unless_unreadable(lambda: distinct_from(decoded(sample.arrays[0]), sample.rows / self.rows))

    def sample(self, fields: Sequence[str]) -> Sample | None:
        found = [sample for field in fields if (head := self._head(field)) and (sample := head.sample([field]))]
        if len(found) < len(fields) or len({sample.rows for sample in found}) != 1:
            return None
        clustered = frozenset(fields if found[0].rows < self.rows else ())
        return Sample(tuple(sample.arrays[0] for sample in found), found[0].rows, clustered)

    def categories(self, field: str) -> pa.Array | None:
        """Return a dictionary's values if the rows that were seen are all there are. Others may have more."""
        head = self._head(field)
        return head.categories(field) if head and self.is_counted and head.rows == self.rows else None

    def partitions(self, threads: int) -> int:
        by_rows = default_partitions(self.rows, threads, at_least=partitions_for_files(self._files, threads))
        return self._partitions or max(min(by_rows, len(self._parts)), 1)

    def splits(self, partitions: int) -> Sequence[DatasetSplit]:
        cuts = [bisect.bisect_left(self._starts, cut) for cut in aligned_cuts(self._starts, partitions, partitions)]
        return [replace(self._whole, parts=list(_joined(self._parts[start:stop]))) for start, stop in pairwise(cuts)]

    def refreshed(self) -> DatasetTable:
        return self


def _parts(fragment: ds.FileFragment) -> Iterator[tuple[Part, int]]:
    """Yield the smallest parts of a file that have rows, each with their number."""
    # Workers have other working directories.
    path = os.path.abspath(fragment.path) if isinstance(fragment.filesystem, LocalFileSystem) else fragment.path
    origin = Origin(fragment.format, path, fragment.filesystem, fragment.partition_expression)
    if not isinstance(fragment, ds.ParquetFileFragment):
        yield Part(origin), fragment.filesystem.get_file_info(path).size // _GUESSED_ROW_BYTES + 1
        return
    with reporting(without_credentials(path)), fragment.open() as stream:
        hazards = checked_footer(stream)[1]
    for group in fragment.row_groups:
        if group.num_rows:
            yield Part(origin, [group.id], fragment.metadata.num_rows, hazards), group.num_rows


def _joined(parts: Sequence[Part]) -> Iterator[Part]:
    """Join the row groups of each file, so that its footer is read once."""
    for _, same in groupby(parts, lambda part: id(part.origin)):
        first, *rest = same
        yield first._replace(groups=[group for part in (first, *rest) for group in part.groups or ()] or None)
