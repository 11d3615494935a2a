"""Read one task's share of a table of text files, on a worker."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from joinshuffle.columns.batch import Batch, coalesced
from joinshuffle.plan.expressions import Column
from joinshuffle.sources.batching import engine_batches
from joinshuffle.sources.files.hive import Constants, rules_out, unstored
from joinshuffle.sources.files.location import File
from joinshuffle.sources.ranges import Range
from joinshuffle.sources.text.text_blocks import Extent, TextFiles
from joinshuffle.sources.text.text_format import Reading


class Piece(NamedTuple):
    """A piece is some blocks of one file, in order, each with the first row to read and the row to stop at."""

    file: File
    reading: Reading
    constants: Constants
    spans: tuple[tuple[Extent, int, int], ...]


@dataclass(frozen=True)
class TextSplit:
    texts: TextFiles
    pieces: tuple[Piece, ...]

    def read(self, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range]) -> Iterator[Batch]:
        wanted = (piece for piece in self.pieces if not rules_out(piece.constants, ranges))
        return coalesced(batch for piece in wanted for batch in self._read_piece(piece, fields))

    def _read_piece(self, piece: Piece, fields: Sequence[tuple[Column, str]]) -> Iterator[Batch]:
        schema, decoder = piece.reading
        if not (stored := list({name for _, name in fields}.intersection(schema.names))):
            with self.texts.location.open(piece.file):  # only to notice a change
                for _, start, stop in piece.spans:
                    yield from _batches({}, piece.constants, fields, stop - start)
            return
        blocks = self.texts.blocks_at(piece.file, [extent for extent, _, _ in piece.spans])
        for data, (_, start, stop) in zip(blocks, piece.spans, strict=True):
            for values in decoder.values(decoder.texts(data)[start:stop], stored):
                arrays = {name: values.column(name) for name in stored}
                yield from _batches(arrays, piece.constants, fields, len(values))


def _batches(
    values: Mapping[str, pa.Array], constants: Constants, fields: Sequence[tuple[Column, str]], rows: int
) -> Iterator[Batch]:
    arrays = {column: values[name] if name in values else unstored(constants, name, rows) for column, name in fields}
    return engine_batches(arrays, rows)
