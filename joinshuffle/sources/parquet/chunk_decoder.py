"""Decode chosen rows of one flat column of one row group. A page with none of them is never decompressed."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pyarrow as pa

from joinshuffle.columns.boundary import fits_dictionary, to_engine
from joinshuffle.columns.encodings import concatenated, nulls
from joinshuffle.columns.taking import gather, taken
from joinshuffle.columns.views import offsets_and_bytes
from joinshuffle.common.caching import cached_property
from joinshuffle.kernels import gathers, page_codes, page_table, page_values
from joinshuffle.kernels.compiler import Array, empty, frozen
from joinshuffle.kernels.page_table import BEGIN, DATA_AT, DATA_BYTES, END, FIRST_ROW, VALUES, VALUES_AT
from joinshuffle.keys.key_encoding import ByteKeys
from joinshuffle.keys.numbering import HashTable
from joinshuffle.keys.words import NO_NULLS
from joinshuffle.plan.types import is_bytes, stored
from joinshuffle.sources.parquet.flat_forms import FlatForm
from joinshuffle.sources.parquet.page_index import PageRun
from joinshuffle.sources.parquet.pages import ALL_ROWS, ChunkPages, Irregular, Pages

_DENSE_SHARE = 0.3  # If more of the rows are wanted, it is quicker to unpack the codes of all.

_Codes = tuple[Array, bool]  # a code for each row, and whether any may be NULL


class ChunkDecoder:
    """It is moved from one run of rows to the next, and may be asked about that run many times."""

    def __init__(
        self,
        stream: Any,
        chunk: Any,
        run: PageRun | None,
        form: FlatForm,
        kind: pa.DataType,
        null_verdicts: dict[Hashable, bool],
    ) -> None:
        """With a `run`, it reads only those pages.

        `null_verdicts` notes whether NULL passes each test. The decoders of one file may share it.
        """
        self._null_verdicts = null_verdicts
        self._form, self._kind, self._rows = form, kind, chunk.num_values
        self.stored_width = chunk.total_compressed_size / max(self._rows, 1)
        self._encoded_width = chunk.total_uncompressed_size / max(self._rows, 1)
        self._is_in_engine_form = form.is_decimal or form.kind == stored(kind)
        self._pages = ChunkPages(stream, chunk, form.is_optional, run)
        self._verdicts: dict[Hashable, tuple[Array, bool]] = {}
        self._start = self._stop = 0
        self.was_used = False
        self._all_codes: _Codes | None = None

    def move_to(self, start: int, stop: int) -> None:
        self._start, self._stop, self._all_codes = start, stop, None
        self._pages.drop_before(start)

    def count_rows(self) -> None:
        self._pages.count_rows()

    @cached_property
    def _entries(self) -> pa.Array:
        """Return the dictionary, which is empty if the chunk has none."""
        self._pages.reach(1)
        page, count = self._pages.dictionary, self._pages.entries
        if count and count > page.table[0, DATA_BYTES]:
            raise Irregular
        if not self._form.width:
            self._pages.dictionary = Pages()  # Its texts are copied, so its bytes can go.
        return self._plain(page, *_codes_in(page, 0, ALL_ROWS, count, 0))

    @cached_property
    def _longest_entry(self) -> int:
        offsets = offsets_and_bytes(self._entries)[0]
        return int((offsets[1:] - offsets[:-1]).max(initial=0))

    @cached_property
    def _text_dictionary(self) -> pa.Array | None:
        """Return the entries if the engine can keep them as a dictionary, for which they must be short and distinct."""
        offsets, data = offsets_and_bytes(entries := self._entries)
        if not fits_dictionary(self._longest_entry, offsets[-1]) or not is_bytes(stored(self._kind)):
            return None
        (table := HashTable(2 * len(entries))).insert(ByteKeys(offsets, data, NO_NULLS))
        return self._in_engine(entries) if table.count == len(entries) else None

    @property
    def decoded_width(self) -> float:
        """Return the bytes to allow for each row. Any row of text may be the longest in the dictionary."""
        return self._form.width or float(8 + max(self._encoded_width, self._longest_entry))

    def _coded_rows(self) -> int:
        """Return how many of the run's first rows refer to the dictionary."""
        self._pages.reach(self._stop)
        self.was_used = True
        return min(max(self._pages.plain_from, self._start), self._stop) - self._start

    def _dictionary_codes(self, rows: Array | None, coded_rows: int) -> _Codes:
        if rows is not None and not self._all_codes and len(rows) <= _DENSE_SHARE * coded_rows:
            return _codes_in(self._pages, self._start, rows, len(rows), self._pages.entries)
        if not self._all_codes:
            self._all_codes = _codes_in(self._pages, self._start, ALL_ROWS, coded_rows, self._pages.entries)
        return self._all_codes if rows is None else (gather(self._all_codes[0], rows), self._all_codes[1])

    def read(self, rows: Array | None) -> pa.Array:
        """Return these rows of the current run, of which there must be one, or all its rows, as the engine has them."""
        coded_rows, parts = self._coded_rows(), []
        count = self._stop - self._start if rows is None else len(rows)
        coded = coded_rows if rows is None else int(rows.searchsorted(np.int32(coded_rows)))
        if coded:
            codes = self._dictionary_codes(None if rows is None else rows[:coded], coded_rows)
            parts.append(self._from_dictionary(*codes))
        if coded < count:
            start, own = (self._start + coded, ALL_ROWS) if rows is None else (self._start, rows[coded:])
            codes = _codes_in(self._pages, start, own, count - coded, 0)
            parts.append(self._in_engine(self._plain(self._pages, *codes)))
        return concatenated(parts)

    def _in_engine(self, array: pa.Array) -> pa.Array:
        return array if self._is_in_engine_form else to_engine(array, self._kind)

    def _from_dictionary(self, codes: Array, has_nulls: bool) -> pa.Array:
        if not self._pages.entries:
            return nulls(len(codes), self._kind)
        if self._form.width:
            self._pages.dictionary.prepare(0, ALL_ROWS, 1)
            return self._in_engine(self._fetched(page_values.take_entries, self._pages.dictionary, codes, has_nulls))
        entries = self._entries
        numbers = pa.Array.from_buffers(pa.int32(), len(codes), _with_validity(codes, has_nulls, codes))
        repeats = 2 * len(entries) <= self._pages.plain_from and len(entries) <= max(len(codes), 1024)
        if not repeats or self._text_dictionary is None:
            return self._in_engine(taken(entries, numbers))
        return pa.DictionaryArray.from_arrays(numbers, self._text_dictionary, safe=False)

    def _plain(self, pages: Pages, codes: Array, has_nulls: bool) -> pa.Array:
        """Return the values that were last located in pages that store them plainly."""
        if self._form.width:
            return self._fetched(page_values.take_stored, pages, codes, has_nulls)
        parts = [
            (*_texts(pages, page), page[BEGIN], page[END]) for page in pages.table.tolist() if page[BEGIN] < page[END]
        ]
        sources, offsets = empty(len(codes), np.int64), empty(len(codes) + 1, np.int64)
        offsets[0] = 0
        for _, starts, begin, end in parts:
            page_values.measure_texts(starts, codes[begin:end], sources[begin:end], offsets[begin:])
        out = empty(int(offsets[-1]) + gathers.SLACK_BYTES, np.uint8)
        for data, _, begin, end in parts:
            gathers.take_texts(data, sources[begin:end], offsets[begin:], out)
        buffers = [*_with_validity(codes, has_nulls, offsets), pa.py_buffer(out)]
        return pa.Array.from_buffers(self._form.kind, len(codes), buffers)

    def _fetched(self, take: Callable[..., bool], pages: Pages, codes: Array, has_nulls: bool) -> pa.Array:
        form = self._form
        if not take(pages.table, form.width, form.is_big_endian, codes, out := empty(len(codes), form.dtype)):
            raise Irregular
        return pa.Array.from_buffers(form.kind, len(out), _with_validity(codes, has_nulls, out))

    def passing(self, name: Hashable, test: Callable[[pa.Array], Array], rows: Array | None) -> Array | None:
        """Return those of the rows that pass, by testing each entry of the dictionary once for the whole chunk.

        `test` gives the positions of the values that pass. This returns None where it would save nothing.
        """
        if (coded_rows := self._coded_rows()) < self._stop - self._start:
            return None
        if name not in self._verdicts:
            share, count = 1.0 if rows is None else len(rows) / coded_rows, self._pages.entries
            if not 0 < 2 * count <= share * (self._rows - self._start):
                return None
            if name not in self._null_verdicts:
                self._null_verdicts[name] = self._form.is_optional and bool(len(test(nulls(1, self._kind))))
            verdicts = np.zeros(count + 1, np.bool_)
            verdicts[0] = self._null_verdicts[name]
            verdicts[1:][found := test(self._in_engine(self._entries))] = True
            self._verdicts[name] = verdicts, bool(len(found) or verdicts[0])
        verdicts, may_pass = self._verdicts[name]
        if not may_pass:
            return frozen(empty(0, np.int32))
        codes = self._dictionary_codes(rows, coded_rows)[0]
        out = empty(len(codes), np.int32)
        return frozen(out[: page_values.list_passing(verdicts, codes, ALL_ROWS if rows is None else rows, out)])


def _codes_in(pages: Pages, start: int, rows: Array, count: int, entries: int) -> _Codes:
    pages.prepare(start, rows, count)
    found = page_codes.find_codes(pages.table, start, rows, entries, codes := empty(count, np.int32))
    if found == page_table.DAMAGED:
        raise Irregular
    return frozen(codes), bool(found)


def _texts(pages: Pages, page: list[int]) -> tuple[Array, Array]:
    """Return the bytes of a page's values, which last only as long as the page does, and where each text starts."""
    data = frozen(np.frombuffer(pa.foreign_buffer(page[DATA_AT], page[DATA_BYTES]), np.uint8))[page[VALUES_AT] :]
    if page[FIRST_ROW] not in pages.texts:
        if 4 * page[VALUES] > len(data) or not page_values.find_texts(
            data, starts := empty(page[VALUES] + 1, np.int64)
        ):
            raise Irregular
        pages.texts[page[FIRST_ROW]] = starts
    return data, pages.texts[page[FIRST_ROW]]


def _with_validity(codes: Array, has_nulls: bool, data: Array) -> list[pa.Buffer | None]:
    if not has_nulls:
        return [None, pa.py_buffer(data)]
    page_values.mark_present(codes, bits := empty(len(codes) // 8 + 1, np.uint8))
    return [pa.py_buffer(bits), pa.py_buffer(data)]
