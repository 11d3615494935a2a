"""Parse the header that precedes each page of a Parquet file."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from joinshuffle.kernels import thrift
from joinshuffle.kernels.compiler import frozen


class PageHeader(NamedTuple):
    """Its fields are the first of a row of `thrift.page_headers`. One that the page lacks is `thrift.ABSENT`."""

    start: int  # of the page's own bytes, in the bytes that were parsed
    kind: int
    decoded_bytes: int
    stored_bytes: int
    checksum: int
    described_kind: int
    values: int  # with NULLs; the entries of a dictionary page; 0 for a kind that is not known


def parse_page_header(data: bytes | memoryview) -> PageHeader | None:
    """Return the header at the start of `data`, or None if it goes past the end. Damage raises ValueError."""
    table = np.empty((1, thrift.ROW_LENGTH), np.int64)
    count, end = thrift.page_headers(frozen(np.frombuffer(data, np.uint8)), table)
    if end == thrift.DAMAGED:
        raise ValueError("a page header is damaged")
    return PageHeader._make(table[0, : len(PageHeader._fields)].tolist()) if count else None
