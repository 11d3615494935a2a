"""Parse the header that precedes each page of a Parquet file."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from joinshuffle.kernels import thrift
from joinshuffle.kernels.compiler import Array, frozen

_HEADERS_AT_ONCE = 256


class PageHeader(NamedTuple):
    """Its fields are in the order of a row of `thrift.page_headers`. One that the page lacks is `thrift.ABSENT`."""

    start: int  # of the page's own bytes, in the bytes that were parsed
    kind: int
    decoded_bytes: int
    stored_bytes: int
    checksum: int
    described_kind: int
    values: int  # with NULLs; the entries of a dictionary page; 0 for a kind that is not known
    # The others are the fields 2 to 7 of the header of this kind of page.
    second: int
    third: int
    fourth: int
    level_bytes: int
    repetition_bytes: int
    is_compressed: int

    @property
    def encoding(self) -> int:
        return self.fourth if self.kind == thrift.DATA_PAGE_V2 else self.second

    @property
    def level_encoding(self) -> int:
        """Only a page of version 1 has a choice."""
        return self.third


def page_headers(data: Array, most: int = _HEADERS_AT_ONCE) -> list[PageHeader]:
    """Return the first headers that are whole in `data`, or raise ValueError if the very first is damaged."""
    table = np.empty((most, thrift.ROW_LENGTH), np.int64)
    count, end = thrift.page_headers(frozen(data), table)
    if end == thrift.DAMAGED and not count:
        raise ValueError("a page header is damaged")
    return list(map(PageHeader._make, table[:count].tolist()))


def parse_page_header(data: bytes | memoryview) -> PageHeader | None:
    """Return the header at the start of `data`, or None if it goes on past the end."""
    return next(iter(page_headers(np.frombuffer(data, np.uint8), 1)), None)
