"""This is the client's view of a table of CSV files, which it gets by one pass over all of their text."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

import pyarrow as pa

from joinshuffle.columns.encodings import decoded
from joinshuffle.plan.source import ColumnStatistics, Sample
from joinshuffle.plan.types import TEXT
from joinshuffle.sources.csv.csv_options import CsvOptions
from joinshuffle.sources.csv.csv_split import CsvPiece, CsvSplit
from joinshuffle.sources.csv.csv_survey import CsvSurvey
from joinshuffle.sources.csv.csv_text import is_seekable
from joinshuffle.sources.csv.csv_values import Spelling, values_of
from joinshuffle.sources.files.hive import folder_constants, unstored, with_constants
from joinshuffle.sources.files.listing import Listing
from joinshuffle.sources.files.location import File
from joinshuffle.sources.memory_table import MemoryTable
from joinshuffle.sources.partitioning import aligned_cuts, default_partitions, partitions_for_files
from joinshuffle.sources.sampling import distinct_from
from joinshuffle.sources.schemas import united_schema
from joinshuffle.sources.table import ClientTable

_SLACK = 0.05
_SPLIT_BYTES = 16 << 20  # parsing this much takes longer than starting a task


class CsvTable(ClientTable):
    local = False
    bucket_fields: tuple[str, ...] = ()

    def __init__(self, listing: Listing, files: Sequence[File], options: CsvOptions, partitions: int | None) -> None:
        self._listing, self._files, self._options, self._partitions = listing, files, options, partitions
        survey = CsvSurvey(listing.location, files, options)
        self._layouts, self._fields, self._extents = survey.layouts, survey.fields, survey.extents
        self._spellings = survey.spellings()
        self._constants = folder_constants(self._fields)
        self._starts = list(accumulate((extent.rows for extent in self._extents), initial=0))
        self.rows = self._starts[-1]
        self.schema = united_schema((listing.location.shown(file), self._schema_of(file)) for file in self._fields)
        self._sampled = self._typed(survey.reservoir.parts())

    def _schema_of(self, file: File) -> pa.Schema:
        stored = [(name, self._spellings[name].kind) for name in self._fields[file]]
        return with_constants(pa.schema(stored), self._constants[file])

    def _typed(self, parts: Sequence[tuple[File, pa.Table]]) -> MemoryTable:
        def column(field: pa.Field) -> pa.Array:
            spelling = self._spellings.get(field.name, Spelling(TEXT))
            arrays = [
                values_of(texts[field.name].combine_chunks(), spelling)
                if field.name in self._fields[file]
                else unstored(self._constants[file], field.name, len(texts))
                for file, texts in parts
            ]
            return pa.chunked_array([array.cast(field.type) for array in arrays], field.type).combine_chunks()

        return MemoryTable(pa.table([column(field) for field in self.schema], self.schema))

    def refreshed(self) -> CsvTable:
        files = self._listing.files()
        return self if files == self._files else CsvTable(self._listing, files, self._options, self._partitions)

    def statistics(self, field: str) -> ColumnStatistics:
        statistics = self._sampled.statistics(field)
        return statistics if self._sampled.rows == self.rows else replace(statistics, distinct=None)

    def distinct(self, field: str) -> float | None:
        if self._sampled.rows == self.rows or not (sample := self.sample([field])):
            return self.statistics(field).distinct
        return distinct_from(decoded(sample.arrays[0]), sample.rows / self.rows)

    def sample(self, fields: Sequence[str]) -> Sample | None:
        return self._sampled.sample(fields)

    def categories(self, field: str) -> pa.Array | None:
        return None

    def partitions(self, threads: int) -> int:
        by_size = min(sum(extent.size for extent in self._extents) // _SPLIT_BYTES, threads)
        count = default_partitions(self.rows, threads, max(by_size, partitions_for_files(len(self._files), threads)))
        if not all(is_seekable(self._listing.location, file, self._options.encoding) for file in self._files):
            count = min(count, max(threads, len(self._files)))  # each task decodes its file from the start
        return self._partitions or count

    def splits(self, partitions: int) -> Sequence[CsvSplit]:
        return [
            CsvSplit(self._listing.location, self._options, self._spellings, self._pieces(start, stop))
            for start, stop in pairwise(aligned_cuts(self._starts, partitions, _SLACK))
        ]

    def _pieces(self, start: int, stop: int) -> tuple[CsvPiece, ...]:
        starts = self._starts
        spans = [
            (self._extents[index], max(start - starts[index], 0), min(stop, starts[index + 1]) - starts[index])
            for index in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop))
        ]
        return tuple(
            CsvPiece(file, self._layouts[file], self._fields[file], self._constants[file], tuple(own))
            for file, own in groupby(spans, key=lambda span: span[0].file)
        )
