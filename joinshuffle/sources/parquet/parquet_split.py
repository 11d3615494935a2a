"""Read a split of a Parquet table, on a worker."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import BATCH_BYTES, BATCH_ROWS, Batch, coalesced
from joinshuffle.columns.encodings import values
from joinshuffle.plan.expressions import Column
from joinshuffle.sources.batching import CODE_BYTES, OFFSET_BYTES, decoded_bytes, engine_batches, fixed_width
from joinshuffle.sources.files.hive import Constants, rules_out, unstored
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.parquet.parquet_footer import Footer, StoredColumn, open_reader
from joinshuffle.sources.table import ROW_NUMBER, Range

_BUFFER_BYTES = 1 << 16  # Without a buffer, Arrow loads each column of a row group whole.
_TRIAL_ROWS = 32
_WARY_ROWS = 256


class Piece(NamedTuple):
    """A piece is rows `start` to `stop` of one file."""

    file: File
    start: int
    stop: int
    constants: Constants
    file_start: int = 0  # the number, in the table, of the file's first row


@dataclass(frozen=True)
class ParquetSplit:
    location: Location
    pieces: tuple[Piece, ...]

    def read(self, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range]) -> Iterator[Batch]:
        wanted = (piece for piece in self.pieces if not rules_out(piece.constants, ranges))
        return coalesced(batch for piece in wanted for batch in self._read_piece(piece, fields, ranges))

    def _read_piece(
        self, piece: Piece, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range]
    ) -> Iterator[Batch]:
        ranges = [wanted for wanted in ranges if wanted.field not in (*piece.constants, ROW_NUMBER)]
        with self.location.open(piece.file) as stream:
            footer = Footer(stream)
            starts = footer.starts
            spans = {
                group: (max(piece.start - starts[group], 0), min(piece.stop, starts[group + 1]) - starts[group])
                for group in range(len(footer.groups))
            }
            groups = footer.groups_within([group for group, (start, stop) in spans.items() if start < stop], ranges)
            stored = {name for _, name in fields if name in footer.leaves}
            reader = GroupReader(stream, footer, stored, groups)
            for group in groups:
                number = piece.file_start + starts[group] + spans[group][0]
                for chunk in reader.read(group, *spans[group]):
                    rows = chunk.num_rows
                    arrays = {
                        column: chunk.column(name) if name in stored else _made_up(piece, name, number, rows)
                        for column, name in fields
                    }
                    yield from engine_batches(arrays, rows)
                    number += rows


def _made_up(piece: Piece, field: str, first_row: int, rows: int) -> pa.Array:
    """Return the values of a field that the file does not store."""
    if field == ROW_NUMBER:
        return pa.array(np.arange(first_row, first_row + rows))
    return unstored(piece.constants, field, rows)


class GroupReader:
    """Decodes some fields of a file's row groups, a bounded number of bytes at a time."""

    def __init__(self, stream: Any, footer: Footer, fields: set[str], groups: Sequence[int]) -> None:
        self._footer = footer
        self._leaves = sorted(leaf for field in fields for leaf in footer.leaves[field])
        self._fixed_width = 0.0
        self._varying = []
        dictionaries = []
        for field in fields:
            column = StoredColumn(footer, field)
            if (width := fixed_width(column.kind)) is not None:
                self._fixed_width += width
            elif column.is_repetitive_text(groups) or column.is_categorical_text:
                self._fixed_width += CODE_BYTES
                dictionaries.append(column.leaves[0])
            else:
                self._varying.append(column)
        # The footer gives encoded sizes, which can be far too small, so the width of what was read counts too.
        self._seen_width: float | None = None if self._varying else 0.0
        self._reader = open_reader(
            stream,
            metadata=footer.metadata,
            read_dictionary=dictionaries,
            large_binary=not dictionaries,  # Arrow would otherwise ignore read_dictionary.
            buffer_size=_BUFFER_BYTES,
            page_checksum_verification=True,
        )

    def read(self, group: int, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """Yield rows `start` to `stop` of the row group. Arrow cannot seek, so it decodes the rows before them too."""
        if not self._leaves:
            for first in range(start, stop, BATCH_ROWS):
                yield pa.RecordBatch.from_struct_array(pa.nulls(min(BATCH_ROWS, stop - first), pa.struct([])))
            return
        encoded_bytes = sum(column.encoded_bytes(group) for column in self._varying)
        encoded_width = encoded_bytes / self._footer.groups[group].num_rows + OFFSET_BYTES * len(self._varying)
        chunks = self._reader.iter_batches(self._step(stop, encoded_width), [group], self._leaves, use_threads=False)
        position = 0
        for chunk in chunks:
            rows = chunk.num_rows
            for array in chunk.columns:
                if pa.types.is_dictionary(array.type):
                    _check_codes(array)
            if self._varying:
                self._seen_width = sum(decoded_bytes(chunk.column(column.name)) for column in self._varying) / rows
            if position + rows > start:
                yield chunk.slice(max(start - position, 0))
            position += rows
            if position == stop:
                return
            step = self._step(stop - position, encoded_width)
            # If most of the bytes still to come are more than rows like these would have, wide rows lie ahead.
            encoded_bytes -= int(rows * (self._seen_width or 0))
            unexplained = encoded_bytes - (self._footer.groups[group].num_rows - position) * (self._seen_width or 0)
            is_wary = unexplained > max(4 * BATCH_BYTES, encoded_bytes / 2)
            self._reader.set_batch_size(min(step, _WARY_ROWS) if is_wary else step)
        raise pa.ArrowInvalid(f"row group {group} has fewer rows than the footer says")

    def _step(self, remaining: int, encoded_width: float) -> int:
        """Return how many rows to decode next, so that the remaining ones come in equal parts."""
        width = self._fixed_width + max(encoded_width, self._seen_width or 0, 1)
        most = min(_TRIAL_ROWS if self._seen_width is None else BATCH_ROWS, max(int(BATCH_BYTES / width), 1))
        parts = -(-remaining // most)
        return -(-remaining // parts)


def _check_codes(array: pa.DictionaryArray) -> None:
    """Raise if a dictionary code is out of range.

    Arrow passes on the codes of a corrupt page as they are, and kernels index by them unchecked.
    """
    codes = values(array.indices, f"uint{array.type.index_type.bit_width}")
    if codes.max() >= len(array.dictionary):  # The bad code may lie under a NULL, which the slower check allows.
        array.validate(full=True)
