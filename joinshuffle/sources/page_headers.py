"""Parse the header that precedes each page of a Parquet file. It is a struct in Thrift's compact protocol."""

from __future__ import annotations

from typing import Any, NamedTuple

DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3
MAX_HEADER_BYTES = 16 << 20  # Arrow has the same limit. Statistics of long texts can make a header large.

_KIND, _DECODED_BYTES, _STORED_BYTES, _VALUES = 1, 2, 3, 1  # These are the ids of fields.
_DETAILS = {DATA_PAGE: 5, DICTIONARY_PAGE: 7, DATA_PAGE_V2: 8}
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT, _UUID = range(1, 14)
_FIXED_BYTES = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8, _UUID: 16}  # A boolean takes a byte only in a collection.
_MAX_DEPTH = 16

Struct = dict[int, Any]  # It has the integers, booleans and structs, by field id. Other fields are None.


class PageHeader(NamedTuple):
    kind: int
    header_bytes: int
    stored_bytes: int  # of the page after its header
    decoded_bytes: int  # of the same, decompressed
    values: int  # with NULLs; the entries of a dictionary page; 0 for a kind that is not known
    details: Struct  # the header of this kind of page


class _Incomplete(Exception):
    pass


def parse_page_header(data: bytes | memoryview) -> PageHeader | None:
    """Return the header at the start of `data`, or None if it goes on past the end. A damaged one is a ValueError."""
    reader = _CompactReader(data)
    try:
        fields = reader.struct(0)
    except _Incomplete:
        return None
    kind = _count(fields, _KIND)
    details = fields.get(_DETAILS[kind]) if kind in _DETAILS else {_VALUES: 0}
    if not isinstance(details, dict):
        raise _damaged("it does not describe its kind of page")
    stored, decoded = _count(fields, _STORED_BYTES), _count(fields, _DECODED_BYTES)
    return PageHeader(kind, reader.position, stored, decoded, _count(details, _VALUES), details)


def _count(fields: Struct, field: int) -> int:
    if type(value := fields.get(field)) is not int or not 0 <= value < 1 << 31:
        raise _damaged("a size is missing or out of range")
    return value


def _damaged(reason: str) -> ValueError:
    return ValueError(f"a page header is damaged: {reason}")


class _CompactReader:
    def __init__(self, data: bytes | memoryview) -> None:
        self._data, self.position = data, 0

    def struct(self, depth: int) -> Struct:
        fields: Struct = {}
        field = 0
        while head := self._byte():
            step, kind = divmod(head, 16)
            field = field + step if step else self._signed()
            fields[field] = kind == _TRUE if kind in (_TRUE, _FALSE) else self._value(kind, depth + 1)
        return fields

    def _value(self, kind: int, depth: int) -> int | Struct | None:
        if depth > _MAX_DEPTH:
            raise _damaged("it is nested too deeply")
        if kind in (_I16, _I32, _I64):
            return self._signed()
        if kind == _STRUCT:
            return self.struct(depth)
        if kind in _FIXED_BYTES:
            self._skip(_FIXED_BYTES[kind])
        elif kind == _BINARY:
            self._skip(self._unsigned())
        elif kind in (_LIST, _SET):
            count, item = divmod(self._byte(), 16)
            self._skip_items(self._unsigned() if count == 15 else count, (item,), depth)
        elif kind == _MAP:
            if count := self._unsigned():
                self._skip_items(count, divmod(self._byte(), 16), depth)
        else:
            raise _damaged(f"it has a field of the unknown type {kind}")
        return None

    def _skip_items(self, count: int, kinds: tuple[int, ...], depth: int) -> None:
        self._require(count)  # Each item takes at least a byte.
        for _ in range(count):
            for kind in kinds:
                self._value(kind, depth + 1)

    def _signed(self) -> int:
        zigzag = self._unsigned()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def _unsigned(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            byte = self._byte()
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise _damaged("a number has more than 64 bits")

    def _byte(self) -> int:
        self._skip(1)
        return self._data[self.position - 1]

    def _skip(self, count: int) -> None:
        self._require(count)
        self.position += count

    def _require(self, count: int) -> None:
        if self.position + count > MAX_HEADER_BYTES:
            raise _damaged("it is too long")
        if self.position + count > len(self._data):
            raise _Incomplete
