"""Decode chosen rows of one flat column of one row group. A page with none of them is never decompressed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.boundary import keeps_dictionary, to_engine
from joinshuffle.columns.encodings import concatenated, nulls, offsets_and_bytes, row_numbers_or_null, values
from joinshuffle.kernels import page_codes, page_values
from joinshuffle.kernels.compiler import Array, empty, frozen, full
from joinshuffle.keys.numbering import gather
from joinshuffle.plan.types import stored
from joinshuffle.sources.parquet.flat_forms import FlatForm
from joinshuffle.sources.parquet.pages import Irregular, Page, pages_of

_ALL_ROWS = frozen(np.empty(0, np.int32))
_DENSE_SHARE = 0.4  # If more of the rows are wanted, it is quicker to unpack the codes of all.

Located = list[tuple[Page, int, int, int, int]]  # a page, its part of the codes, and its values' start and number


class ChunkDecoder:
    """It is moved from one run of rows to the next, and may be asked about that run many times."""

    def __init__(self, stream: Any, chunk: Any, form: FlatForm, kind: pa.DataType) -> None:
        self._form, self._kind, self._rows = form, kind, chunk.num_values
        self.stored_width = chunk.total_compressed_size / max(self._rows, 1)
        self._encoded_width = chunk.total_uncompressed_size / max(self._rows, 1)
        self._coming: Iterator[Page] = pages_of(stream, chunk, form.is_optional)
        self._is_open = False
        self._dictionary_page: Page | None = None
        self._dictionary: pa.Array | None = None
        self._coded_text: pa.DictionaryArray | None = None  # the dictionary in the engine's form, if it can keep one
        self._verdicts: dict[Hashable, tuple[Array, bool]] = {}
        self._pages: list[Page] = []
        self._bits = empty(0, np.uint64)
        self._start = self._stop = 0
        self._all_codes: tuple[Array, Located] | None = None

    def move_to(self, start: int, stop: int) -> None:
        self._start, self._stop, self._all_codes = start, stop, None
        self._pages = [page for page in self._pages if page.first_row + page.rows > start]

    def _open(self) -> None:
        if not self._is_open:
            self._is_open = True
            if (first := next(self._coming)).is_dictionary:
                self._dictionary_page = first
            else:
                self._coming = chain([first], self._coming)

    def _current_pages(self) -> list[Page]:
        self._open()
        pages = self._pages
        while not pages or pages[-1].first_row + pages[-1].rows < self._stop:
            if (page := next(self._coming)).first_row + page.rows > self._start:
                pages.append(page)
        return pages

    def _entries(self) -> pa.Array:
        """Return the dictionary, which is empty if the chunk has none."""
        if self._dictionary is None:
            self._open()
            page, self._dictionary_page = self._dictionary_page, None
            count = page.rows if page else 0
            if page and count > len(page.data()):
                raise Irregular
            located = [(page, 0, count, 0, count)] if page and count else []
            self._dictionary = entries = self._plain(np.arange(count, dtype=np.int32), located, False)
            if not self._form.width and 2 * count <= self._rows:
                whole = pa.DictionaryArray.from_arrays(np.arange(count, dtype=np.int32), entries, safe=False)
                self._coded_text = to_engine(whole, self._kind) if keeps_dictionary(whole) else None
        return self._dictionary

    @property
    def decoded_width(self) -> float:
        """Return the bytes to allow for each row. Any row of text may be the longest in the dictionary."""
        if self._form.width:
            return self._form.width
        return float(8 + max(self._encoded_width, np.diff(offsets_and_bytes(self._entries())[0]).max(initial=0)))

    def _codes(self, rows: Array | None) -> tuple[Array, Located]:
        pages, start, stop = self._current_pages(), self._start, self._stop
        if rows is None and self._all_codes:
            return self._all_codes
        edges = [0, *(page.first_row - start for page in pages[1:]), stop - start]
        if rows is not None:
            edges = rows.searchsorted(np.array(edges, np.int32)).tolist()
        codes, located = empty(edges[-1], np.int32), Located()
        for page, begin, end in zip(pages, edges, edges[1:], strict=False):
            if begin == end:
                continue
            if page.rows // 64 + 2 > len(self._bits):
                self._bits = empty(page.rows // 64 + 2, np.uint64)
            data, first = page.data(), start - page.first_row
            first, own = (max(first, 0), _ALL_ROWS) if rows is None else (first, rows[begin:end])
            at, count = page_codes.find_codes(
                page.levels, data, page.layout, page.rows, first, own, self._bits, codes[begin:end]
            )
            if count == page_codes.DAMAGED:
                raise Irregular
            located.append((page, begin, end, at, count))
        coded = [(begin, end) for page, begin, end, _, _ in located if page.is_coded]
        for begin, end in [(0, len(codes))] if len(coded) == len(located) else coded:
            if codes[begin:end].max() >= len(self._entries()):
                raise Irregular
        if rows is None:
            self._all_codes = codes, located
        return codes, located

    def _dictionary_codes(self, rows: Array | None) -> tuple[Array, bool]:
        """Return the codes, if all the pages are coded, and whether any may be NULL."""
        is_dense = rows is not None and (self._all_codes or len(rows) > _DENSE_SHARE * (self._stop - self._start))
        codes, located = self._codes(None if is_dense else rows)
        has_nulls = any(count < page.rows for page, _, _, _, count in located)
        return gather(codes, rows) if rows is not None and is_dense else frozen(codes), has_nulls

    def read(self, rows: Array | None) -> pa.Array:
        """Return these rows of the current run, of which there must be one, or all its rows, as the engine has them."""
        if all(page.is_coded for page in self._current_pages()):
            return self._from_dictionary(*self._dictionary_codes(rows))
        codes, located = self._codes(rows)
        parts = []
        while located:  # A writer turns from codes to plain values when its dictionary is full.
            is_coded = located[0][0].is_coded
            alike = next((at for at, one in enumerate(located) if one[0].is_coded != is_coded), len(located))
            run, located = located[:alike], located[alike:]
            own, has_nulls = codes[run[0][1] : run[-1][2]], any(count < page.rows for page, _, _, _, count in run)
            if is_coded:
                parts.append(self._from_dictionary(frozen(own), has_nulls))
            else:
                parts.append(self._in_engine(self._plain(own, run, has_nulls)))
        return concatenated(parts)

    def _in_engine(self, array: pa.Array) -> pa.Array:
        return array if self._form.is_decimal or array.type == stored(self._kind) else to_engine(array, self._kind)

    def _from_dictionary(self, codes: Array, has_nulls: bool) -> pa.Array:
        entries, form = self._entries(), self._form
        if not len(entries):
            return nulls(len(codes), self._kind)
        if form.width:
            out = empty(len(codes), form.dtype)
            take = page_values.take32 if out.itemsize == 4 else page_values.take64
            take(values(entries, np.uint8), codes, out)
            return self._in_engine(pa.Array.from_buffers(form.kind, len(out), _with_validity(codes, has_nulls, out)))
        numbers = pa.Array.from_buffers(pa.int32(), len(codes), _with_validity(codes, has_nulls, codes))
        if (coded := self._coded_text) is None or len(entries) > max(len(codes), 1024):
            return self._in_engine(pc.take(entries, numbers, boundscheck=False))
        if len(coded.dictionary) < len(entries):
            numbers = coded.indices.take(numbers)
        return pa.DictionaryArray.from_arrays(numbers, coded.dictionary, safe=False)

    def _plain(self, codes: Array, located: Located, has_nulls: bool) -> pa.Array:
        """Return the values of pages that store them plainly. `codes` has just their parts."""
        form, base, codes = self._form, located[0][1] if located else 0, frozen(codes)
        parts = [(page, page.data()[at:], count, begin - base, end - base) for page, begin, end, at, count in located]
        if form.width:
            out = empty(len(codes), form.dtype)
            for _, data, count, begin, end in parts:
                if len(data) < count * form.width:
                    raise Irregular
                if count:
                    form.take(data, codes[begin:end], out[begin:end])
            return pa.Array.from_buffers(form.kind, len(out), _with_validity(codes, has_nulls, out))
        offsets = empty(len(codes) + 1, np.int64)
        offsets[0] = 0
        for page, data, count, begin, end in parts:
            page_values.measure_texts(_texts(page, data, count), codes[begin:end], offsets[begin:])
        out = empty(int(offsets[-1]) + 16, np.uint8)
        for page, data, count, begin, end in parts:
            page_values.copy_texts(data, _texts(page, data, count), codes[begin:end], offsets[begin:], out)
        buffers = [*_with_validity(codes, has_nulls, offsets), pa.py_buffer(out)]
        return pa.Array.from_buffers(form.kind, len(codes), buffers)

    def passing(self, name: Hashable, test: Callable[[pa.Array], Array], rows: Array | None) -> Array | None:
        """Return those of the rows that pass, by testing each entry of the dictionary once for the whole chunk.

        `test` gives the positions of the values that pass. This returns None where it would save nothing.
        """
        if not all(page.is_coded for page in self._current_pages()):
            return None
        if name not in self._verdicts:
            share = 1.0 if rows is None else len(rows) / (self._stop - self._start)
            count = self._dictionary_page.rows if self._dictionary_page else len(self._entries())
            if not 0 < 2 * count <= share * (self._rows - self._start):
                return None
            with_null = self._entries().take(row_numbers_or_null(np.arange(-1, count, dtype=np.int32)))
            verdicts = full(count + 1, False, np.bool_)
            verdicts[found := test(self._in_engine(with_null))] = True
            self._verdicts[name] = verdicts, bool(len(found))
        verdicts, may_pass = self._verdicts[name]
        if not may_pass:
            return _ALL_ROWS[:0]
        codes = self._dictionary_codes(rows)[0]
        out = empty(len(codes), np.int32)
        return frozen(out[: page_values.list_passing(verdicts, codes, _ALL_ROWS if rows is None else rows, out)])


def _texts(page: Page, data: Array, count: int) -> Array:
    if page.texts is None:
        if 4 * count > len(data) or not page_values.find_texts(data, starts := empty(count + 1, np.int64)):
            raise Irregular
        page.texts = starts
    return page.texts


def _with_validity(codes: Array, has_nulls: bool, data: Array) -> list[pa.Buffer | None]:
    return [pa.py_buffer(np.packbits(codes >= 0, bitorder="little")) if has_nulls else None, pa.py_buffer(data)]
