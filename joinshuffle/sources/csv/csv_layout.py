"""Read the start of a CSV file, up to its first row of data, to find its delimiter and column names."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import NamedTuple, TextIO

from joinshuffle.errors import Error
from joinshuffle.sources.csv.csv_guessing import below_title, guess_delimiter
from joinshuffle.sources.csv.csv_options import ENCODING_ADVICE, CsvOptions
from joinshuffle.sources.csv.csv_rows import Row, rows_of
from joinshuffle.sources.files.formats import format_suffix

HEAD_CHARACTERS = 1 << 18
_HEAD_ROWS = 200
_DELIMITER_OF_SUFFIX = {"tsv": "\t", "tab": "\t", "psv": "|"}
_EXCEL_DELIMITER = re.compile(r'"?sep=([ -~\t])"?[\r\n]+')
_JSON_OBJECT = re.compile(r'[\s\[]*\{\s*"[^"\n]*"\s*:')


@dataclass(frozen=True)
class Layout:
    delimiter: str
    trims: bool
    names: tuple[str, ...]  # "" for a column that the header leaves unnamed


class Head(NamedTuple):
    """A head holds some lines from a file's start, and the line number and offset of the first of them."""

    lines: list[str]
    line: int
    offset: int  # in the file's text as UTF-8

    def from_line(self, line: int) -> Head:
        count = line - self.line
        return Head(self.lines[count:], line, self.offset + len("".join(self.lines[:count]).encode()))

    def rows(self, delimiter: str, trims: bool = True) -> list[Row]:
        """Returns the first rows, without blank lines."""
        rows = rows_of(self.lines, delimiter, trims, self.line)
        return list(islice((row for row in rows if self.lines[row.line - self.line].strip(" \r\n")), _HEAD_ROWS))


def find_layout(text: TextIO, options: CsvOptions, origin: str) -> tuple[Layout, Head] | None:
    """Returns the file's layout and the lines of data that were read to find it, or None for a blank file."""
    head = _read_head(text, options.skip_rows or 0)
    delimiter = options.delimiter
    if head.lines and (stated := _EXCEL_DELIMITER.fullmatch(head.lines[0])):
        head, delimiter = head.from_line(head.line + 1), delimiter or stated[1]
    if not delimiter and _JSON_OBJECT.match("".join(head.lines)):
        raise Error(f"{origin} holds JSON, but is read as CSV. If it is JSON lines, put .jsonl in its name.")

    allows_title = options.skip_rows is None and options.header != 0
    usual = _DELIMITER_OF_SUFFIX.get(format_suffix(origin), ",")
    delimiter = delimiter or guess_delimiter(head.rows, usual, allows_title)
    rows = below_title(head.rows(delimiter)) if allows_title else head.rows(delimiter)
    if options.skip_rows and options.header:  # A title's empty rows need not be counted.
        rows = list(dropwhile(lambda row: not row.used_width, rows))
    if not rows:
        return None
    if "\0" in "".join(rows[0].cells):
        raise Error(f"{origin} is not {options.encoding} text: its first row has NUL characters. {ENCODING_ADVICE}")

    head = head.from_line(rows[0].line)
    is_spaced = {cell[:1] for cell in head.rows(delimiter, trims=False)[0].cells[1:]} == {" "}
    trims = is_spaced if options.trim is None else options.trim
    if not (header := rows[: options.header]):
        return Layout(delimiter, trims, tuple(f"column{at + 1}" for at in range(len(rows[0].cells)))), head
    return Layout(delimiter, trims, tuple(map(str.strip, rows[0].cells))), head.from_line(header[-1].next_line)


def _read_head(text: TextIO, skip_lines: int) -> Head:
    """Reads the lines that follow the byte order mark and `skip_lines` lines."""
    marked = text.readline(HEAD_CHARACTERS)
    first = marked.removeprefix("\ufeff")
    line, offset = 1, len(marked.encode()) - len(first.encode())
    while first and line <= skip_lines:
        line, offset = line + 1, offset + len(first.encode())
        first = text.readline()
    content = first + text.read(HEAD_CHARACTERS) + text.readline(HEAD_CHARACTERS)
    return Head(io.StringIO(content, newline="").readlines(), line, offset)
