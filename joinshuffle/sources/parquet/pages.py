"""Read the pages of one column chunk in order. A page is decompressed only if it has a row that is asked for."""

from __future__ import annotations

import bisect
import zlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from joinshuffle.kernels import page_table, snappy, thrift
from joinshuffle.kernels.compiler import Array, empty, frozen
from joinshuffle.kernels.page_table import DATA_AT, FIRST_ROW, IS_CODED, IS_DICTIONARY, LAYOUT, ROWS
from joinshuffle.sources.page_limits import chunk_start
from joinshuffle.sources.parquet.page_index import PageRun

# pyarrow gives both of Parquet's framings of LZ4 one name, so those are left to it.
CODECS = {"UNCOMPRESSED": None, "SNAPPY": "snappy", "ZSTD": "zstd", "GZIP": "gzip", "BROTLI": "brotli"}
ALL_ROWS = frozen(np.empty(0, np.int32))  # To the kernels, an empty list of rows means no choice among them.
_CODEC_KINDS = {None: page_table.NO_CODEC, "snappy": page_table.SNAPPY}
_BLOCK_BYTES = 1 << 20
_HEADER_BYTES = 1 << 10
_PAGES_AT_ONCE = 128
_NO_BYTES = frozen(np.empty(0, np.uint8))
_NO_PAGES = np.empty((0, page_table.ROW_LENGTH), np.int64)


class Irregular(Exception):
    """The file is damaged, or it is written in a way that only Arrow's reader knows. That reader then decides."""


class Pages:
    """This is a `page_table`, together with the memory that it has the addresses of."""

    def __init__(
        self, codec: str | None = None, is_text: bool = False, table: Array = _NO_PAGES, block: Array = _NO_BYTES
    ) -> None:
        self._codec_name, self._is_text, self.table = codec, is_text, table
        self._codec: Any = codec and pa.Codec(codec)
        self._held: list[tuple[int, object]] = [(0, block)]  # Each has the row from which it is no longer needed.
        self.texts: dict[int, Array] = {}  # where each text of a page starts, by the page's first row

    def prepare(self, start: int, rows: Array, count: int) -> None:
        """Give the pages their parts of these rows, as `page_table.locate` does, and decompress those with a part."""
        unready = np.empty(len(self.table), np.int64)
        if not (listed := page_table.locate(self.table, start, rows, count, unready)):
            return
        of_numbers, room_bytes, last_row = [], 0, 0
        for number in unready[:listed].tolist():
            first, own_rows, layout, checksum, at, level_bytes, stored_bytes, _, size, *_ = self.table[number].tolist()
            if checksum != thrift.ABSENT and _checksum(at, level_bytes + stored_bytes) != checksum & 0xFFFFFFFF:
                raise Irregular
            if not layout & page_table.IS_COMPRESSED:
                self.table[number, DATA_AT] = at + level_bytes
            elif self._codec_name == "snappy" and not self._is_text:
                of_numbers.append(number)
                room_bytes, last_row = room_bytes + size + snappy.SLACK_BYTES, first + own_rows
            else:
                data = self._decompressed(pa.foreign_buffer(at + level_bytes, stored_bytes), size)
                self._held.append((first + own_rows, data))
                self.table[number, DATA_AT] = data.address
        if of_numbers:  # Arrow's pool reuses its memory, where `empty` would map a large room afresh.
            self._held.append((last_row, room := np.frombuffer(pa.allocate_buffer(room_bytes), np.uint8)))
            if not snappy.decompress(self.table, np.array(of_numbers), room):
                raise Irregular

    def _decompressed(self, stored: pa.Buffer, size: int) -> pa.Buffer:
        try:
            if self._codec_name in ("snappy", "zstd"):
                return self._codec.decompress(stored, size)
            # Arrow's other codecs do not complain if they give fewer bytes than they are told to expect.
            data = pa.CompressedInputStream(pa.BufferReader(stored), self._codec_name).read_buffer(size + 1)
        except (OSError, pa.ArrowException):
            raise Irregular from None
        if data.size != size:
            raise Irregular
        return data


def _checksum(address: int, size: int) -> int:
    return zlib.crc32(pa.foreign_buffer(address, size))


class ChunkPages(Pages):
    """These are the data pages that a reader has reached in a chunk, and not yet left behind."""

    def __init__(
        self, stream: Any, chunk: pq.ColumnChunkMetaData, is_optional: bool, run: PageRun | None = None
    ) -> None:
        super().__init__(CODECS[chunk.compression], chunk.physical_type == "BYTE_ARRAY")
        self._stream, self._position, self._rows = stream, chunk_start(chunk), chunk.num_values
        self._end = self._position + chunk.total_compressed_size
        kind = _CODEC_KINDS.get(self._codec_name, page_table.OTHER_CODEC)
        self._room, self._form = chunk.total_uncompressed_size, (self._rows, is_optional, kind)
        self._unlisted, self._listed_rows, self._start = _NO_BYTES, 0, 0
        self.dictionary, self.entries = Pages(), 0
        self.plain_from = self._rows  # A writer turns from codes to plain values when its dictionary is full.
        self._run = self._unreached_run = run

    def count_rows(self) -> None:
        """Pass over the remaining pages, and raise `Irregular` unless all together have the chunk's rows.

        No checksum covers a header, and a wrong count in one would shift all the rows after it. The pages of a run need
        no such count, since each is compared with the index.
        """
        if not self._run:
            self.drop_before(self._rows)
            self.reach(self._rows)

    def drop_before(self, row: int) -> None:
        self._start = row
        if len(self.table):
            ends = self.table[:, FIRST_ROW] + self.table[:, ROWS]
            self.table = self.table[ends.searchsorted(row, "right") :]
            self._held = [held for held in self._held if held[0] > row]
            self.texts = {first: own for first, own in self.texts.items() if first in self.table[:1, FIRST_ROW]}

    def reach(self, row: int) -> None:
        """List the pages that have the rows before this one. No byte of the file is read twice."""
        if self._unreached_run:
            self._jump(self._unreached_run)
        while self._listed_rows < row:
            block, headers = self._unlisted, np.empty((_PAGES_AT_ONCE, thrift.ROW_LENGTH), np.int64)
            count, end = thrift.page_headers(block, headers) if len(block) else (0, 0)
            if count > 1 or (count and end <= len(block)):
                self._list(headers[:count], block)
                self._check_place()
            else:
                self._read(end - len(block) if count else end)

    def _jump(self, run: PageRun) -> None:
        """List the dictionary, if there is one, and go to the run's first page."""
        self._unreached_run, self._end = None, run.dictionary_end
        if self._position < self._end:
            self._read(self._end - self._position)
            count, end = thrift.page_headers(self._unlisted, headers := np.empty((1, thrift.ROW_LENGTH), np.int64))
            if not count or end != len(self._unlisted) or headers[0, thrift.KIND] != thrift.DICTIONARY_PAGE:
                raise Irregular
            self._list(headers, self._unlisted)
        self._position, self._end, self._listed_rows = run.offsets[0], run.offsets[-1], run.first_rows[0]

    def _check_place(self) -> None:
        if self._run:
            at = bisect.bisect_left(self._run.offsets, position := self._position - len(self._unlisted))
            if (self._run.offsets[at], self._run.first_rows[at]) != (position, self._listed_rows):
                raise Irregular

    def _read(self, lacking: int) -> None:
        block, left = self._unlisted, self._end - self._position
        if not left or not 0 <= lacking <= left:
            raise Irregular
        # What is read of the next page must be copied later, so after a large page that is little more than a header.
        size = min(lacking + (_HEADER_BYTES if lacking > _BLOCK_BYTES // 4 else _BLOCK_BYTES), left)
        longer = empty(len(block) + size, np.uint8)
        if len(block):
            longer[: len(block)] = block
        self._stream.seek(self._position)
        if self._stream.readinto(longer[len(block) :]) != size:
            raise Irregular
        self._position, self._unlisted = self._position + size, frozen(longer)

    def _list(self, headers: Array, block: Array) -> None:
        table, first = np.empty((len(headers), page_table.ROW_LENGTH), np.int64), self._listed_rows
        found = page_table.describe(headers, block, first, self._room, *self._form, table)
        count, used, self._listed_rows, self._room = found
        if count == page_table.DAMAGED:
            raise Irregular
        table, self._unlisted = table[:count], block[used:]
        if count and table[0, LAYOUT] & IS_DICTIONARY and not first and not self.entries:
            self.dictionary, table = Pages(self._codec_name, self._is_text, table[:1], block), table[1:]
            self.entries = int(self.dictionary.table[0, ROWS])
        for layout, row in zip(table[:, LAYOUT].tolist(), table[:, FIRST_ROW].tolist(), strict=True):
            if layout & IS_DICTIONARY or (layout & IS_CODED and row > self.plain_from):
                raise Irregular
            if not layout & IS_CODED:
                self.plain_from = min(self.plain_from, row)
        self._held.append((self._listed_rows, block))
        self.table = np.concatenate([self.table, table]) if len(self.table) else table
        if first < self._start:
            self.drop_before(self._start)
