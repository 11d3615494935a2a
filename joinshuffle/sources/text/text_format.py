"""This module defines what a format of text files provides, so that it can be surveyed and scanned."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self, TextIO

import pyarrow as pa


class Findings(Protocol):
    """Findings say how one file's rows end, and hold what consecutive blocks of those rows have shown."""

    @property
    def footer_lines(self) -> int: ...

    def end_of_rows(self, data: bytes) -> int:
        """Return where the last whole row ends, in text that starts with a row."""

    def likely_row_start(self, data: bytes) -> int:
        """Guess where a row starts, in text that may start anywhere. A wrong guess costs only time."""

    def unfinished(self, data: bytes) -> str:
        """Say what may be wrong with a row that starts like this and does not end."""

    def add(self, data: bytes, line: int) -> pa.Table:
        """Learn from a block of whole rows that starts on this line, and return what `Decoder.texts` would."""

    def extend(self, later: Self, lines: int) -> None:
        """Take in the findings of the blocks that follow, whose line numbers are too low by `lines`."""

    def second_look(self) -> Callable[[Iterable[bytes]], None] | None:
        """Return a check that must see all of the file's blocks again, if the findings leave a doubt."""


class Start(NamedTuple):
    """A start says where a file's rows begin."""

    findings: Findings  # These are still empty.
    pending: bytes  # what has been read from there on
    offset: int  # in the file's text as UTF-8
    line: int


class Decoder(Protocol):
    """A decoder turns the blocks of a surveyed file into values. Files that are read alike have equal decoders."""

    def texts(self, data: bytes) -> pa.Table:
        """Return a block's rows, still as text."""

    def values(self, texts: pa.Table, fields: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield these fields of the rows, in the table's types."""


class Reading(NamedTuple):
    """A reading says which of the table's columns a file has, and how to get them."""

    schema: pa.Schema
    decoder: Decoder


class TextFormat(Protocol):
    @property
    def encoding(self) -> str: ...

    @property
    def encoding_advice(self) -> str: ...

    def start(self, text: TextIO, origin: str) -> Start | None:
        """Read what comes before a file's rows. Return None if the file is blank."""

    def readings(self, findings: Sequence[Any]) -> Sequence[Reading]:
        """Choose the table's types from the findings of all its files, which stay unchanged for the next refresh."""


def field_count(kind: pa.DataType) -> int:
    """Count a type and all that are nested in it. Each takes room in every row, even where it is NULL."""
    return 1 + sum(field_count(kind.field(at).type) for at in range(kind.num_fields))
