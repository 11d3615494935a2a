"""Read the pages of one column chunk in order. A page is decompressed only if its bytes are asked for."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from joinshuffle.kernels import page_codes, thrift
from joinshuffle.kernels.compiler import Array, empty, frozen
from joinshuffle.sources.page_headers import PageHeader, page_headers
from joinshuffle.sources.page_limits import chunk_start

# pyarrow gives both of Parquet's framings of LZ4 one name, so those are left to it.
CODECS = {"UNCOMPRESSED": None, "SNAPPY": "snappy", "ZSTD": "zstd", "GZIP": "gzip", "BROTLI": "brotli"}
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
_BLOCK_BYTES = 1 << 20
_NO_BYTES = frozen(np.empty(0, np.uint8))


class Irregular(Exception):
    """The file is damaged, or it is written in a way that only Arrow's reader knows. That reader then decides."""


class Page:
    __slots__ = ("_codec", "_data", "_header", "_stored", "first_row", "layout", "levels", "rows", "texts")

    def __init__(self, header: PageHeader, stored: Array, codec: pa.Codec | None, first_row: int, layout: int) -> None:
        self.first_row, self.rows, self.layout, self.levels = first_row, header.values, layout, _NO_BYTES
        self._header, self._stored, self._codec = header, stored, codec
        self._data: Array | None = None
        self.texts: Array | None = None  # where each text starts, once they have been found

    @property
    def is_dictionary(self) -> bool:
        return self._header.kind == thrift.DICTIONARY_PAGE

    @property
    def is_coded(self) -> bool:
        return bool(self.layout & page_codes.HAS_DICTIONARY)

    def data(self) -> Array:
        """Return the decompressed bytes. If the levels are apart from them, this sets `levels`."""
        if self._data is None:
            header, stored, codec, size = self._header, self._stored, self._codec, self._header.decoded_bytes
            if header.checksum != thrift.ABSENT and zlib.crc32(stored.data) != header.checksum & 0xFFFFFFFF:
                raise Irregular
            if header.kind == thrift.DATA_PAGE_V2:
                if header.repetition_bytes or not 0 <= header.level_bytes <= min(len(stored), size):
                    raise Irregular
                self.levels, stored = stored[: header.level_bytes], stored[header.level_bytes :]
                codec, size = codec if header.is_compressed else None, size - header.level_bytes
            self._data = _NO_BYTES if not size else _decompressed(stored, codec, size) if codec else stored
            if len(self._data) != size:
                raise Irregular
        return self._data


def _decompressed(stored: Array, codec: pa.Codec, size: int) -> Array:
    # Of Arrow's codecs only Zstandard's complains if it gets fewer bytes than it is told to expect.
    if codec.name == "snappy" and thrift.varint(stored, 0)[0] != size:
        raise Irregular
    try:
        if codec.name in ("snappy", "zstd"):
            whole = codec.decompress(stored, size)
        else:
            whole = pa.CompressedInputStream(pa.BufferReader(pa.py_buffer(stored)), codec.name).read_buffer(size + 1)
    except (OSError, pa.ArrowException):
        raise Irregular from None
    return frozen(np.frombuffer(whole, np.uint8))


def pages_of(stream: Any, chunk: pq.ColumnChunkMetaData, is_optional: bool) -> Iterator[Page]:
    """Yield the dictionary page, if there is one, and then the data pages."""
    codec = pa.Codec(name) if (name := CODECS[chunk.compression]) else None
    row, rows, most_bytes = 0, chunk.num_values, chunk.total_uncompressed_size
    for number, (header, stored) in enumerate(_stored_pages(stream, chunk_start(chunk), chunk.total_compressed_size)):
        kind, is_coded = header.kind, header.encoding in (_PLAIN_DICTIONARY, _RLE_DICTIONARY)
        if header.decoded_bytes > most_bytes or not (is_coded or header.encoding == _PLAIN):
            raise Irregular
        if kind == thrift.DICTIONARY_PAGE and not number:
            yield Page(header, stored, codec, 0, 0)
            continue
        if kind == thrift.DATA_PAGE and (not is_optional or header.level_encoding == _RLE):
            levels = page_codes.LEVELS_IN_DATA
        elif kind == thrift.DATA_PAGE_V2:
            levels = page_codes.LEVELS_APART
        else:
            raise Irregular
        if row + header.values > rows:
            raise Irregular
        if header.values:
            yield Page(header, stored, codec, row, levels * is_optional | page_codes.HAS_DICTIONARY * is_coded)
        row += header.values


def _stored_pages(stream: Any, position: int, size: int) -> Iterator[tuple[PageHeader, Array]]:
    """Yield each header with its page's bytes. No byte of the file is read twice."""
    block, end = _NO_BYTES, position + size
    while True:
        try:
            headers = page_headers(block) if len(block) else []
        except ValueError:
            raise Irregular from None
        used = lacking = 0
        for header in headers:
            if (lacking := header.start + header.stored_bytes - len(block)) > 0:
                break
            used = header.start + header.stored_bytes
            yield header, block[header.start : used]
        block = block[used:]
        if headers and lacking <= 0:
            continue
        if position == end or lacking > end - position:
            raise Irregular  # A row has been asked for that the chunk does not have.
        longer = empty(len(block) + min(max(lacking, _BLOCK_BYTES), end - position), np.uint8)
        longer[: len(block)] = block
        stream.seek(position)
        if stream.readinto(longer[len(block) :]) != len(longer) - len(block):
            raise Irregular
        position, block = position + len(longer) - len(block), frozen(longer)
