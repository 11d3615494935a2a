"""Use a file's page index, if it has one, to find which pages of a row group can match and where they are stored.

An index that makes no sense is ignored. Its places are checked against the pages' own headers as those are read.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from joinshuffle.common.caching import cached_property
from joinshuffle.kernels import chunk_facts, thrift
from joinshuffle.kernels.compiler import Array, frozen
from joinshuffle.kernels.page_lists import page_lists
from joinshuffle.sources.footer_checks import facts_in, read_tail
from joinshuffle.sources.page_limits import chunk_start
from joinshuffle.sources.parquet.parquet_footer import Footer, StoredColumn
from joinshuffle.sources.ranges import Range

Span = tuple[int, int]  # the first and the end of some rows of a row group

_LOCATIONS, _OFFSET, _FIRST_ROW = 1, 1, 3  # These are ids in the format's OffsetIndex,
_IS_NULL, _LEAST, _GREATEST, _NULLS = 1, 2, 3, 5  # and these in its ColumnIndex.
_TRUE = 1
_FEW_GROUPS, _LARGE_GROUP_ROWS = 2, 250_000  # To consult the index for many small row groups costs more than it saves.
_FORMATS = {"BOOLEAN": "?", "INT32": "<i", "INT64": "<q", "FLOAT": "<f", "DOUBLE": "<d"}


class PageRun(NamedTuple):
    """A run is some adjacent data pages of a chunk. Both lists go on to where its last page ends."""

    offsets: list[int]
    first_rows: list[int]
    dictionary_end: int  # This is the chunk's start if it has no dictionary.


class PageIndex:
    def __init__(self, stream: Any, footer: Footer) -> None:
        self._stream, self._footer = stream, footer

    def narrowed(self, spans: Mapping[int, Span], ranges: Sequence[Range]) -> dict[int, Span]:
        """Return the spans, by row group, without the pages at their ends that have no row in the ranges."""
        if len(spans) > _FEW_GROUPS and all(stop - start < _LARGE_GROUP_ROWS for start, stop in spans.values()):
            return dict(spans)
        return {group: found for group, span in spans.items() if (found := self._narrowed(group, span, ranges))}

    def _narrowed(self, group: int, span: Span, ranges: Sequence[Range]) -> Span | None:
        """Return None if no page has a row in the ranges.

        All columns must have an index, since nothing else would check the rows of a chunk that is read in part.
        """
        tested = [(StoredColumn(self._footer, wanted.field), wanted) for wanted in ranges]
        tested = [(column, wanted) for column, wanted in tested if column.may_skip_pages(group, wanted)]
        if not tested or (self._facts[chunk_facts.OFFSET_INDEX, :, group] < 0).any():
            return span
        for column, wanted in tested:
            if (found := self._matching(column, group, span, wanted)) is None:
                return None
            span = found
        return span

    def run(self, group: int, leaf: int, span: Span) -> PageRun | None:
        """Return the pages that have these rows, or None if that is all of the chunk or the index does not say."""
        if span == (0, self._footer.groups[group].num_rows) or (places := self._places(group, leaf)) is None:
            return None
        offsets, rows = places
        pages = _pages_of(rows, span)
        within = slice(pages.start, pages.stop + 1)
        return PageRun(offsets[within].tolist(), rows[within].tolist(), int(offsets[0]))

    def _matching(self, column: StoredColumn, group: int, span: Span, wanted: Range) -> Span | None:
        places = self._places(group, leaf := column.leaves[0])
        data, lists = self._read(group, leaf, chunk_facts.COLUMN_INDEX)
        if places is None or lists.shape[1] != len(rows := places[1]) - 1:
            return span
        stored = self._footer.metadata.schema.column(leaf)

        def may_match(page: int) -> bool:
            if lists[_IS_NULL, page, 0] == _TRUE:  # Some writers also say so of a page that has no bounds.
                return bool(lists[_NULLS, page, 0] != rows[page + 1] - rows[page])
            raw = [_raw(data, lists[end, page], stored) for end in (_LEAST, _GREATEST)]
            return None in raw or (extremes := column.bounds_of(*raw)) is None or wanted.meets(*extremes)

        pages = _pages_of(rows, span)
        if (first := next(filter(may_match, pages), None)) is None:
            return None
        last = next(filter(may_match, reversed(pages)))
        return max(span[0], int(rows[first])), min(span[1], int(rows[last + 1]))

    def _places(self, group: int, leaf: int) -> tuple[Array, Array] | None:
        """Return the offset and the first row of each data page, and then the chunk's end."""
        chunk = self._footer.groups[group].column(leaf)
        if not chunk.has_offset_index:
            return None
        start, pages = chunk_start(chunk), self._read(group, leaf, chunk_facts.OFFSET_INDEX)[1][_LOCATIONS]
        offsets = np.append(pages[:, _OFFSET], start + chunk.total_compressed_size)
        rows = np.append(pages[:, _FIRST_ROW], self._footer.groups[group].num_rows)
        is_ascending = (offsets[1:] > offsets[:-1]).all() and (rows[1:] > rows[:-1]).all()
        return (offsets, rows) if len(pages) and is_ascending and offsets[0] >= start and rows[0] == 0 else None

    def _read(self, group: int, leaf: int, fact: int) -> tuple[bytes, Array]:
        offset, size = self._facts[fact : fact + 2, leaf, group].tolist()
        data = b""
        if 0 < size <= thrift.MOST_BYTES and 0 < offset <= self._stream.seek(0, 2) - size:
            self._stream.seek(offset)
            data = self._stream.read(size)
        return data, page_lists(frozen(np.frombuffer(data, np.uint8)), self._footer.groups[group].num_rows)

    @cached_property
    def _facts(self) -> Array:
        """pyarrow does not say where an index is."""
        return facts_in(read_tail(self._stream), self._footer.metadata)


def _pages_of(first_rows: Array, span: Span) -> range:
    return range(int(first_rows.searchsorted(span[0], "right")) - 1, int(first_rows.searchsorted(span[1])))


def _raw(data: bytes, words: Array, stored: Any) -> Any:
    """Return a bound as pyarrow gives those of a row group, or None if it is missing or has been cut short."""
    start, end = words[:2].tolist()
    if not 0 <= start <= end:
        return None
    if (form := _FORMATS.get(stored.physical_type)) is None:
        return data[start:end] if stored.physical_type == "BYTE_ARRAY" or end - start == stored.length else None
    return struct.unpack(form, data[start:end])[0] if end - start == struct.calcsize(form) else None
