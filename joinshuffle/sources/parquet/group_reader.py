"""Decode the row groups of a Parquet file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from joinshuffle.columns.batch import BATCH_BYTES, BATCH_ROWS
from joinshuffle.columns.views import values
from joinshuffle.sources.arrow_reader import open_reader
from joinshuffle.sources.batching import CODE_BYTES, OFFSET_BYTES, decoded_bytes, fixed_width
from joinshuffle.sources.files.read_ahead import ReadAhead, Wanted
from joinshuffle.sources.page_limits import PageLimit, guarded
from joinshuffle.sources.parquet.parquet_footer import Footer, StoredColumn

_BUFFER_BYTES = 1 << 16  # Without a buffer, Arrow loads each column of a row group whole.
_TRIAL_ROWS = 32
_WARY_ROWS = 256


def bytes_from_start(footer: Footer, fields: Iterable[str], stops: Mapping[int, int]) -> Iterator[Wanted]:
    """Yield the bytes of these fields in each row group, up to about the row at which its reading stops."""
    shares = [(group, stop / footer.groups[group].num_rows) for group, stop in stops.items() if stop]
    columns = [StoredColumn(footer, field) for field in fields]
    return (part for column in columns for share in shares for part in column.byte_ranges(*share))


class GroupReader:
    """Decodes some fields of a file's row groups, a bounded number of bytes at a time."""

    def __init__(
        self, stream: Any, footer: Footer, fields: set[str], stops: Mapping[int, int], limit: PageLimit
    ) -> None:
        """`stops` has the row groups that will be read, each with the row at which its reading ends."""
        self._footer = footer
        if isinstance(stream, ReadAhead) and not stream.is_expecting:
            stream.expect(bytes_from_start(footer, fields, stops))
        columns = sorted((StoredColumn(footer, field) for field in fields), key=lambda column: column.leaves)
        self._names = [column.name for column in columns]
        self._leaves = [leaf for column in columns for leaf in column.leaves]
        self._converters = [column.converter() for column in columns]
        self._fixed_width = 0.0
        self._varying = []
        dictionaries = []
        for column in columns:
            if (width := fixed_width(column.kind)) is not None:
                self._fixed_width += width
            elif column.is_repetitive_text(list(stops)) or column.is_categorical_text:
                self._fixed_width += CODE_BYTES
                dictionaries.append(column.leaves[0])
            else:
                self._varying.append(column)
        # The footer gives encoded sizes, which can be far too small, so the width of what was read counts too.
        self._seen_width: float | None = None if self._varying else 0.0
        self._reader = open_reader(
            guarded(stream, (footer.groups[group] for group in stops), self._leaves, limit),
            metadata=footer.metadata,
            read_dictionary=dictionaries,
            large_binary=not dictionaries,  # Arrow would otherwise ignore read_dictionary.
            buffer_size=_BUFFER_BYTES,
            page_checksum_verification=True,
        )

    def read(self, group: int, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """Yield rows `start` to `stop` of the row group. Arrow cannot seek, so it decodes the rows before them too."""
        encoded_bytes = sum(column.encoded_bytes(group) for column in self._varying)
        encoded_width = encoded_bytes / self._footer.groups[group].num_rows + OFFSET_BYTES * len(self._varying)
        chunks = self._reader.iter_batches(self._step(stop, encoded_width), [group], self._leaves, use_threads=False)
        position = 0
        for chunk in map(self._as_fields, chunks):
            rows = chunk.num_rows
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

    def _as_fields(self, chunk: pa.RecordBatch) -> pa.RecordBatch:
        for array in chunk.columns:
            if pa.types.is_dictionary(array.type):
                _check_codes(array)
        if not self._footer.mapped:
            return chunk
        pairs = zip(self._converters, chunk.columns, strict=True)
        return pa.record_batch([convert(array) if convert else array for convert, array in pairs], self._names)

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
