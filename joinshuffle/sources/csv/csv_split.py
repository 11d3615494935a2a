"""Read one task's share of a CSV table, on a worker."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from joinshuffle.columns.batch import Batch, coalesced
from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Column
from joinshuffle.sources.batching import engine_batches
from joinshuffle.sources.csv.csv_block import Block
from joinshuffle.sources.csv.csv_layout import Layout
from joinshuffle.sources.csv.csv_options import CsvOptions
from joinshuffle.sources.csv.csv_text import BLOCK_BYTES, is_seekable, open_text
from joinshuffle.sources.csv.csv_values import Spelling, values_of
from joinshuffle.sources.files.hive import Constants, rules_out, unstored
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.table import Range


class Extent(NamedTuple):
    """An extent says where a block of whole rows is, in the file's text as UTF-8."""

    file: File
    offset: int
    size: int
    line: int
    rows: int


class CsvPiece(NamedTuple):
    """A piece is some blocks of one file, in order, each with the first row to read and the row to stop at."""

    file: File
    layout: Layout
    fields: tuple[str, ...]
    constants: Constants
    spans: tuple[tuple[Extent, int, int], ...]


@dataclass(frozen=True)
class CsvSplit:
    location: Location
    options: CsvOptions
    spellings: Mapping[str, Spelling]
    pieces: tuple[CsvPiece, ...]

    def read(self, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range]) -> Iterator[Batch]:
        wanted = (piece for piece in self.pieces if not rules_out(piece.constants, ranges))
        return coalesced(batch for piece in wanted for batch in self._read_piece(piece, fields))

    def _read_piece(self, piece: CsvPiece, fields: Sequence[tuple[Column, str]]) -> Iterator[Batch]:
        origin, stored = self.location.shown(piece.file), {name for _, name in fields}.intersection(piece.fields)
        if not stored:
            with self.location.open(piece.file):  # only to notice a change
                for _, start, stop in piece.spans:
                    yield from _batches({}, piece.constants, fields, stop - start)
            return
        for data, (extent, start, stop) in zip(self._texts(piece), piece.spans, strict=True):
            columns = Block(data, piece.layout, origin, extent.line).columns(self.options.null_values)
            try:
                if len(columns[0]) != extent.rows:
                    raise ValueError("it has other rows")
                texts = dict(zip(piece.fields, columns, strict=True))
                values = {name: values_of(texts[name][start:stop], self.spellings[name]) for name in stored}
            except ValueError:
                raise Error(f"{origin} changed while it was being read; run the query again") from None
            yield from _batches(values, piece.constants, fields, stop - start)

    def _texts(self, piece: CsvPiece) -> Iterator[bytes]:
        extents = [extent for extent, _, _ in piece.spans]
        if is_seekable(self.location, piece.file, self.options.encoding):
            with self.location.open(piece.file) as stream:
                for extent in extents:
                    stream.seek(extent.offset)
                    yield stream.read(extent.size)
            return
        with open_text(self.location, piece.file, self.options.encoding) as text:
            held, end = b"", 0  # the text that ends at `end`; what lies before the next block is dropped
            for extent in extents:
                while end < extent.offset + extent.size and (more := text.read(BLOCK_BYTES).encode()):
                    held, end = held[max(extent.offset - end + len(held), 0) :] + more, end + len(more)
                start = extent.offset - end + len(held)
                yield held[start : start + extent.size]


def _batches(
    values: Mapping[str, pa.Array], constants: Constants, fields: Sequence[tuple[Column, str]], rows: int
) -> Iterator[Batch]:
    arrays = {column: values[name] if name in values else unstored(constants, name, rows) for column, name in fields}
    return engine_batches(arrays, rows)
