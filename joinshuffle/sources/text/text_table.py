"""This is the client's view of a table of text files, which it gets from a survey of all their text."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

import pyarrow as pa
from distributed import Client

from joinshuffle.columns.encodings import decoded
from joinshuffle.errors import Error
from joinshuffle.plan.source import ColumnStatistics, Sample
from joinshuffle.sources.files.hive import folder_constants, unstored, with_constants
from joinshuffle.sources.files.listing import Listing
from joinshuffle.sources.files.location import File
from joinshuffle.sources.memory_table import MemoryTable
from joinshuffle.sources.partitioning import aligned_cuts, default_partitions, partitions_for_files
from joinshuffle.sources.sampling import SAMPLE_ROWS, distinct_from
from joinshuffle.sources.schemas import united_schema
from joinshuffle.sources.table import ClientTable
from joinshuffle.sources.text.reservoir import Draw, Reservoir
from joinshuffle.sources.text.text_blocks import TextFiles
from joinshuffle.sources.text.text_format import TextFormat, field_count
from joinshuffle.sources.text.text_split import Piece, TextSplit
from joinshuffle.sources.text.text_survey import Survey

_SLACK = 0.05
_SPLIT_BYTES = 16 << 20  # parsing this much takes longer than starting a task
_FEW_CHUNKS = 32
_SAMPLE_VALUES = 1 << 22  # A table of very many columns has a shorter sample.


class TextTable(ClientTable):
    local = False
    row_cost = 20.0
    bucket_fields: tuple[str, ...] = ()

    def __init__(
        self,
        listing: Listing,
        files: Sequence[File],
        text_format: TextFormat,
        partitions: int | None,
        client: Client | None,
        earlier: Survey | None = None,
    ) -> None:
        self._listing, self._files, self._partitions, self._client = listing, files, partitions, client
        self._texts = TextFiles(listing.location, text_format)
        self._survey = Survey(self._texts, files, client, earlier)
        stretches = self._survey.stretches
        readings = text_format.readings([stretch.findings for stretch in stretches.values()]) if stretches else []
        if not any(reading.schema.names for reading in readings):
            raise Error(f"{listing.location.shown(files[0])} is empty, so the table has no columns")
        self._readings = dict(zip(stretches, readings, strict=True))
        self._constants = folder_constants({file: reading.schema.names for file, reading in self._readings.items()})
        schemas = {file: with_constants(own.schema, self._constants[file]) for file, own in self._readings.items()}
        self.schema = united_schema((listing.location.shown(file), own) for file, own in schemas.items() if own.names)
        self._extents = [(file, extent) for file, stretch in stretches.items() for extent in stretch.extents]
        self._starts = list(accumulate((extent.rows for _, extent in self._extents), initial=0))
        self.rows = self._starts[-1]
        self._sampled = self._typed_sample()

    def _typed_sample(self) -> MemoryTable:
        reservoir = Reservoir(min(SAMPLE_ROWS, _SAMPLE_VALUES // field_count(pa.struct(self.schema)) + 1))
        reservoir.absorb(self._survey.reservoir)
        order = {file: at for at, file in enumerate(self._readings)}
        draws = sorted(reservoir.draws(), key=lambda draw: (order[draw.file], draw.offset))
        alike = groupby(draws, key=lambda draw: (self._readings[draw.file], self._constants[draw.file].keys()))
        tables = [self._typed(list(own)) for _, own in alike]
        return MemoryTable(_joined(tables) if tables else self.schema.empty_table())

    def _typed(self, draws: Sequence[Draw]) -> pa.Table:
        """Returns the values of sampled rows, whose files are read alike."""
        schema, decoder = self._readings[draws[0].file]
        texts = _joined([draw.texts for draw in draws])
        stored = set(schema.names)
        batches = list(decoder.values(texts, schema.names)) if stored else []

        def column(field: pa.Field) -> pa.ChunkedArray:
            if field.name in stored:
                arrays = [batch.column(field.name) for batch in batches]
            else:
                arrays = [unstored(self._constants[draw.file], field.name, len(draw.texts)) for draw in draws]
            return pa.chunked_array([array.cast(field.type) for array in arrays], field.type)

        return pa.table(list(map(column, self.schema)), self.schema)

    def refreshed(self) -> TextTable:
        if (files := self._listing.files()) == self._files:
            return self
        return TextTable(self._listing, files, self._texts.format, self._partitions, self._client, self._survey)

    def statistics(self, field: str) -> ColumnStatistics:
        statistics = self._sampled.statistics(field)
        return statistics if self._sampled.rows == self.rows else replace(statistics, distinct=None)

    def distinct(self, field: str) -> float | None:
        if self._sampled.rows == self.rows or not (sample := self.sample([field])):
            return self.statistics(field).distinct
        return distinct_from(decoded(sample.arrays[0]), sample.rows / self.rows)

    def sample(self, fields: Sequence[str]) -> Sample | None:
        # No row may be left of a sample once the table's largest files are gone.
        return self._sampled.sample(fields) if self._sampled.rows or not self.rows else None

    def categories(self, field: str) -> pa.Array | None:
        return None

    def partitions(self, threads: int) -> int:
        by_size = min(sum(extent.size for _, extent in self._extents) // _SPLIT_BYTES, threads)
        count = default_partitions(self.rows, threads, max(by_size, partitions_for_files(len(self._files), threads)))
        if all(map(self._texts.is_compressed, self._files)):
            count = min(count, len(self._files))
        elif not all(map(self._texts.is_seekable, self._files)):
            count = min(count, max(threads, len(self._files)))  # each task decodes its file from the start
        return self._partitions or count

    def splits(self, partitions: int) -> Sequence[TextSplit]:
        cuts = aligned_cuts(self._starts, partitions, _SLACK)
        if not self._partitions:
            cuts = self._outside_compressed_files(cuts)
        return [TextSplit(self._texts, self._pieces(start, stop)) for start, stop in pairwise(cuts)]

    def _outside_compressed_files(self, cuts: Sequence[int]) -> list[int]:
        """Moves each cut in a compressed file to the file's nearer end, so that only one task inflates it."""
        starts = {file: self._starts[at] for at, (file, _) in reversed(list(enumerate(self._extents)))}
        stops = {file: self._starts[at + 1] for at, (file, _) in enumerate(self._extents)}

        def moved(cut: int) -> int:
            if cut == self.rows:
                return cut
            file, _ = self._extents[bisect.bisect_right(self._starts, cut) - 1]
            nearer = min(starts[file], stops[file], key=lambda end: abs(end - cut))
            return nearer if self._texts.is_compressed(file) else cut

        return list(map(moved, cuts))

    def _pieces(self, start: int, stop: int) -> tuple[Piece, ...]:
        starts = self._starts
        indices = (
            range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop)) if start < stop else ()
        )
        spans = {
            at: (self._extents[at][1], max(start - starts[at], 0), min(stop, starts[at + 1]) - starts[at])
            for at in indices
        }
        return tuple(
            Piece(file, self._readings[file], self._constants[file], tuple(spans[at] for at in own))
            for file, own in groupby(spans, key=lambda at: self._extents[at][0])
        )


def _joined(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenates the tables. A few are not copied, so that the sample shares the survey's text."""
    joined = pa.concat_tables(tables)
    return joined.combine_chunks() if len(tables) > _FEW_CHUNKS else joined
