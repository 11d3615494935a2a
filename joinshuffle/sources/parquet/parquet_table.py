"""The client knows a Parquet file or folder by its footers, and plans and cuts its splits from them."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise

import pyarrow as pa

from joinshuffle.plan.source import ColumnStatistics, Sample
from joinshuffle.plan.types import engine_type, is_ordered, is_scalar_key, logical_type
from joinshuffle.sources.files.hive import constant_statistics, folder_constants, with_constants
from joinshuffle.sources.files.listing import Listing
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.parquet.buckets import stored_buckets
from joinshuffle.sources.parquet.parquet_footer import Footer, StoredColumn
from joinshuffle.sources.parquet.parquet_sample import ParquetSampler, is_sorted
from joinshuffle.sources.parquet.parquet_split import ParquetSplit, Piece
from joinshuffle.sources.parquet.parquet_statistics import REMOTE_READERS, column_statistics, stored_categories
from joinshuffle.sources.partitioning import aligned_cuts, default_partitions, partitions_for_files
from joinshuffle.sources.sampling import MAX_SAMPLED_WIDTH, unless_unreadable
from joinshuffle.sources.schemas import united_schema
from joinshuffle.sources.table import ClientTable

# A cut inside a row group makes two tasks decode its start, so a cut may move by this share of a split to avoid that.
_SLACK = 0.25
_SLACK_IF_REQUESTED = 0.05


class ParquetTable(ClientTable):
    local = False

    def __init__(self, listing: Listing, footers: Mapping[File, Footer], partitions: int | None) -> None:
        location = listing.location
        self._constants = folder_constants({file: footer.leaves for file, footer in footers.items()})
        united = united_schema(
            (location.shown(file), with_constants(footer.schema, self._constants[file]))
            for file, footer in footers.items()
        )
        self.schema = _with_ordered_categoricals(united, footers)
        self._listing = listing
        self._location = location
        self._footers = footers
        self._partitions = partitions
        self._files = list(footers)
        self._file_starts = list(accumulate((footer.rows for footer in footers.values()), initial=0))
        self._group_starts = [0] + [
            first + end
            for first, footer in zip(self._file_starts, footers.values(), strict=False)
            for end in footer.starts[1:]
        ]
        self._statistics: dict[str, ColumnStatistics] = {}
        self._categories: dict[str, pa.Array | None] = {}
        self._sampler = ParquetSampler(location, footers, self._constants)
        self._distinct: dict[str, float | None] = {}
        self._samples: dict[str, pa.Array | None] = {}
        self._clustered: set[str] = set()
        self._buckets = None if partitions else stored_buckets(location, self._files)
        self.bucket_fields = self._buckets[0].fields if self._buckets else ()

    @classmethod
    def open(cls, listing: Listing, files: Sequence[File], partitions: int | None) -> ParquetTable:
        return cls(listing, _read_footers(listing.location, files, known={}), partitions)

    def refreshed(self) -> ParquetTable:
        files = self._listing.files()
        if files == self._files:
            return self
        return ParquetTable(self._listing, _read_footers(self._location, files, self._footers), self._partitions)

    @property
    def rows(self) -> int:
        return self._file_starts[-1]

    def statistics(self, field: str) -> ColumnStatistics:
        if field not in self._statistics:
            self._statistics[field] = self._measured(field)
        return self._statistics[field]

    def stored_types(self, field: str) -> set[pa.DataType | None]:
        """Return the field's logical type in each file, with None for a file that does not store it."""
        return {
            logical_type(footer.schema.field(field)) if field in footer.leaves else None
            for footer in self._footers.values()
        }

    def has_nulls(self, field: str) -> bool | None:
        """Tell whether a field that every file stores has any NULL, or return None if the footers do not say."""
        if self.statistics(field).null_fraction > 0:
            return True
        return False if all(StoredColumn(footer, field).counts_nulls for footer in self._footers.values()) else None

    def _measured(self, field: str) -> ColumnStatistics:
        if not self._is_in_folder_names(field):
            return column_statistics(self._location, self._footers, field, self._kind(field))
        null = pa.scalar(None, self._kind(field))
        return constant_statistics(
            [(self._constants[file].get(field, null), footer.rows) for file, footer in self._footers.items()]
        )

    def _is_in_folder_names(self, field: str) -> bool:
        return not any(field in footer.leaves for footer in self._footers.values())

    def distinct(self, field: str) -> float | None:
        if field not in self._distinct:
            counts = [self.statistics(field).distinct]
            if self._can_sample(field) and not self._is_in_folder_names(field):
                counts.append(unless_unreadable(lambda: self._sampler.distinct(field, self._kind(field))))
            self._distinct[field] = min((count for count in counts if count is not None), default=None)
        return self._distinct[field]

    def sample(self, fields: Sequence[str]) -> Sample | None:
        arrays = tuple(map(self._sample_of, fields))
        if any(array is None for array in arrays):
            return None
        return Sample(arrays, self._sampler.rows, frozenset(self._clustered.intersection(fields)))

    def _sample_of(self, field: str) -> pa.Array | None:
        if field not in self._samples:
            self._samples[field] = unless_unreadable(lambda: self._draw(field)) if self._can_sample(field) else None
        return self._samples[field]

    def _draw(self, field: str) -> pa.Array:
        array = self._sampler.sample(field, self._kind(field))
        is_clustered = self._is_in_folder_names(field) or self.statistics(field).steps
        if not self._sampler.covers_table and (is_clustered or is_sorted(array)):
            self._clustered.add(field)
        return array

    def _can_sample(self, field: str) -> bool:
        return is_scalar_key(self._kind(field)) and self.statistics(field).width <= MAX_SAMPLED_WIDTH

    def _kind(self, field: str) -> pa.DataType:
        return engine_type(self.schema.field(field).type)

    def categories(self, field: str) -> pa.Array | None:
        if field not in self._categories:
            ordered = is_ordered(self.schema.field(field).type)
            self._categories[field] = stored_categories(self._location, self._footers, field, ordered)
        return self._categories[field]

    def partitions(self, threads: int) -> int:
        if self._buckets:
            return self._buckets[0].count
        by_files = partitions_for_files(len(self._files), threads)
        return self._partitions or default_partitions(self.rows, threads, at_least=by_files)

    def splits(self, partitions: int) -> Sequence[ParquetSplit]:
        if self._buckets:
            pieces: list[list[Piece]] = [[] for _ in range(partitions)]
            numbers = {file: number for number, file in enumerate(self._files)}
            for file, bucket in self._buckets[1].items():
                pieces[bucket].append(self._piece(numbers[file], 0, self._footers[file].rows))
            return [ParquetSplit(self._location, tuple(bucket)) for bucket in pieces]
        cuts = aligned_cuts(self._group_starts, partitions, _SLACK_IF_REQUESTED if self._partitions else _SLACK)
        return [ParquetSplit(self._location, self._pieces(start, stop)) for start, stop in pairwise(cuts)]

    def _pieces(self, start: int, stop: int) -> tuple[Piece, ...]:
        starts = self._file_starts
        pieces = (
            self._piece(index, max(start - starts[index], 0), min(stop, starts[index + 1]) - starts[index])
            for index in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop))
        )
        return tuple(piece for piece in pieces if piece.start < piece.stop)

    def _piece(self, index: int, start: int, stop: int) -> Piece:
        file = self._files[index]
        return Piece(file, start, stop, self._constants[file], self._file_starts[index])


def _with_ordered_categoricals(schema: pa.Schema, footers: Mapping[File, Footer]) -> pa.Schema:
    """Make a column an ordered categorical if it is one in any file.

    Otherwise it would sort by value where the files' types differ.
    """
    ordered = {field.name for footer in footers.values() for field in footer.schema if is_ordered(field.type)}
    return pa.schema(
        field.with_type(pa.dictionary(pa.int32(), field.type, ordered=True))
        if field.name in ordered and not pa.types.is_dictionary(field.type)
        else field
        for field in schema
    )


def _read_footers(location: Location, files: Sequence[File], known: Mapping[File, Footer]) -> dict[File, Footer]:
    def footer(file: File) -> Footer:
        return known.get(file) or _read_footer(location, file)

    if location.is_local:
        return {file: footer(file) for file in files}
    with ThreadPoolExecutor(REMOTE_READERS) as pool:
        return dict(zip(files, pool.map(footer, files), strict=True))


def _read_footer(location: Location, file: File) -> Footer:
    with location.open(file) as stream:
        return Footer(stream)
