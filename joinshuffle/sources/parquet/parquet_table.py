"""The client knows a Parquet file or folder by its footers, and plans and cuts its splits from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from joinshuffle.plan.types import is_ordered, is_scalar_key, logical_type
from joinshuffle.sources.bounds import Bound, bound_of
from joinshuffle.sources.files.listing import Listing
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.parquet.buckets import stored_buckets
from joinshuffle.sources.parquet.estimated_table import EstimatedTable
from joinshuffle.sources.parquet.folder_columns import FolderColumns
from joinshuffle.sources.parquet.parquet_footer import Footer, StoredColumn, read_footer
from joinshuffle.sources.parquet.parquet_split import ParquetSplit, Piece
from joinshuffle.sources.parquet.parquet_statistics import stored_categories
from joinshuffle.sources.partitioning import (
    aligned_cuts,
    cuts_among,
    default_partitions,
    partitions_for_files,
    slack_of,
    spans_between,
)
from joinshuffle.sources.ranges import Range
from joinshuffle.sources.schemas import united_schema
from joinshuffle.sources.table import ScanInputs


class ParquetTable(EstimatedTable):
    def __init__(self, listing: Listing, footers: Mapping[File, Footer], partitions: int | None) -> None:
        super().__init__()
        location = listing.location
        self._folder_columns = FolderColumns(location, footers)
        self._constants = self._folder_columns.constants
        united = united_schema((location.shown(file), self._folder_columns.schema_of(file)) for file in footers)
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
        self._categories: dict[str, pa.Array | None] = {}
        self._extremes: dict[str, list[tuple[Bound, Bound] | None]] = {}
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

    def categories(self, field: str) -> pa.Array | None:
        if field not in self._categories and not any(field in footer.leaves for footer in self._footers.values()):
            self._categories[field] = self._folder_columns.categories(field)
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
        return self._splits_at(aligned_cuts(self._group_starts, partitions, slack_of(self._partitions)))

    def focused_inputs(self, fields: Sequence[str], partitions: int, ranges: Sequence[Range]) -> ScanInputs:
        if self._buckets or self._partitions or partitions == 1:
            return ScanInputs(self.splits(partitions))
        is_read = np.ones(len(self._group_starts) - 1, np.bool_)
        for wanted in ranges:
            is_read &= [known is None or wanted.meets(*known) for known in self._extremes_of(wanted.field)]
        return ScanInputs(self._splits_at(cuts_among(self._group_starts, is_read, partitions, slack_of(None))))

    def _extremes_of(self, field: str) -> list[tuple[Bound, Bound] | None]:
        """Return the bounds of the field in each row group."""
        if field not in self._extremes:
            found: list[tuple[Bound, Bound] | None] = []
            for file, footer in self._footers.items():
                constant, column = self._constants[file].get(field), footer.column(field)
                if constant is not None and constant.is_valid and is_scalar_key(constant.type):
                    found += [(bound_of(constant), bound_of(constant))] * len(footer.groups)
                else:
                    found += [column.extremes(group) if column else None for group in range(len(footer.groups))]
            self._extremes[field] = found
        return self._extremes[field]

    def _splits_at(self, cuts: Sequence[int]) -> list[ParquetSplit]:
        return [ParquetSplit(self._location, self._pieces(start, stop)) for start, stop in pairwise(cuts)]

    def _pieces(self, start: int, stop: int) -> tuple[Piece, ...]:
        return tuple(self._piece(*span) for span in spans_between(self._file_starts, start, stop))

    def _piece(self, index: int, start: int, stop: int) -> Piece:
        file = self._files[index]
        hazards = self._footers[file].hazards
        return Piece(file, start, stop, self._constants[file], self._file_starts[index], hazards=hazards)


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
    new = [file for file in files if file not in known]
    found = {**known, **dict(zip(new, location.map(partial(read_footer, location), new), strict=True))}
    return {file: found[file] for file in files}
