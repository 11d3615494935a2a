"""Finding the delimiter, the header and the first row of data, from the start of a file."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from joinshuffle.errors import Error
from joinshuffle.sources.csv_options import CsvOptions, option
from joinshuffle.sources.csv_text import ENCODING_ADVICE
from joinshuffle.sources.csv_values import MISSING

HEAD_CHARACTERS = 1 << 18
_HEAD_ROWS = 200
_TITLE_ROWS = 30
_DELIMITERS = "\t;,|"  # of two that fit equally well, the earlier is less likely to be part of a value
_EXCEL_DELIMITER = re.compile(r'"?sep=([ -~\t])"?[\r\n]+')
_NUMBER = re.compile(r"[-+]?[0-9][0-9.,]*|[0-9]{4}-[0-9]{2}-[0-9]{2}.*")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    trims: bool
    names: tuple[str, ...]  # "" for a column that the header leaves unnamed


class Row(NamedTuple):
    line: int  # where it starts
    next_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """Its length without the empty cells at its end."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1].strip()), 0)


def rows_of(lines: Iterable[str], delimiter: str, trims: bool, first_line: int) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 27))  # the limit is the process's, so it is only raised
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=trims)
    line = first_line
    for cells in reader:
        yield Row(line, first_line + reader.line_num, cells)
        line = first_line + reader.line_num


def find_layout(text: io.TextIOWrapper, options: CsvOptions, origin: str) -> tuple[Layout, int, int, bytes] | None:
    """The layout, the line and byte where the data starts, and what was read of the data. None for a blank file."""
    mark = first = text.readline(HEAD_CHARACTERS)
    first = first.removeprefix("\ufeff")
    offset, line = len(mark.encode()) - len(first.encode()), 1
    while first and line <= (options.skip_rows or 0):
        offset, line, first = offset + len(first.encode()), line + 1, text.readline()
    lines = io.StringIO(first + text.read(HEAD_CHARACTERS) + text.readline(HEAD_CHARACTERS), newline="").readlines()
    stated = _EXCEL_DELIMITER.fullmatch(first)
    candidates = options.delimiter or (stated[1] if stated else _DELIMITERS)

    def head(delimiter: str, trims: bool) -> list[Row]:
        rows = rows_of(lines[bool(stated) :], delimiter, trims, line + bool(stated))
        return list(islice((row for row in rows if row.filled), _HEAD_ROWS))

    fits = {candidate: _fit(head(candidate, True)) for candidate in candidates}
    # A file of one column counts as comma-separated, so that a stray comma is an error as in any other.
    delimiter = max(fits, key=lambda candidate: (fits[candidate], not fits[candidate][0] and candidate == ","))
    if not (rows := head(delimiter, True)):
        return None
    if options.skip_rows is None and options.header != 0:
        rows = _below_title(rows, origin)
    if "\0" in "".join(rows[0].cells):
        raise Error(f"{origin} is not {options.encoding} text: its first row has NUL characters. {ENCODING_ADVICE}")
    if options.header is None:
        _check_header(rows, origin)
    header = rows[: 1 if options.header is None else options.header]
    names = tuple(cell.strip() if header else f"column{at + 1}" for at, cell in enumerate(rows[0].cells))
    written = next(rows_of(lines[rows[0].line - line :], delimiter, False, 0)).cells
    is_padded = len(written) > 1 and all(cell.startswith(" ") for cell in written[1:])
    start = header[-1].next_line if header else rows[0].line
    offset += len("".join(lines[: start - line]).encode())
    layout = Layout(delimiter, is_padded if options.trim is None else options.trim, names)
    return layout, start, offset, "".join(lines[start - line :]).encode()


def _fit(rows: Sequence[Row]) -> tuple[int, int]:
    """How many rows have the usual width, and that width. Zeros if the delimiter does not make a table."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    if rows and len(rows[0].cells) == 1 and 2 * count < len(rows[_TITLE_ROWS:] or rows[1:]):
        return 0, 0
    return count, width


def _below_title(rows: list[Row], origin: str) -> list[Row]:
    """A file of one column whose values have a delimiter in them looks much like a table with a title."""
    if not (count := _title_rows(rows)):
        return rows
    above, header = rows[count - 1 : count + 1]
    has_numbers = any(_is_number(cell) for row in rows[count + 1 :] for cell in row.cells)
    if len(above.cells) == 1 and above.next_line == header.line and not has_numbers:
        raise Error(
            f"{origin}, line {rows[0].line}: {rows[0].cells[0][:80]!r} could be a title or the only column's name. "
            f"Pass {option('skip_rows', header.line - 1)} for a title, or else a delimiter that the values do not have."
        )
    return rows[count:]


def _title_rows(rows: Sequence[Row]) -> int:
    """Rows of one cell are a title. Rows of more are one only if they are short, and an empty row sets them apart."""
    if not (width := _fit(rows)[1]):
        return 0
    widest = 0
    for at, row in enumerate(rows[:_TITLE_ROWS]):
        is_apart = at > 0 and row.line > rows[at - 1].next_line
        if is_apart and len(row.cells) == width and row.filled > max(widest, 1) and widest > 1:
            return at
        widest = max(widest, row.filled)
    return next((at for at, row in enumerate(rows[:_TITLE_ROWS]) if row.filled > 1), 0)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _check_header(rows: Sequence[Row], origin: str) -> None:
    """A row of data taken for names would be lost, and a row of units taken for data makes every column text."""
    if number := next(filter(_is_number, rows[0].cells), None):
        raise Error(
            f"{origin}, line {rows[0].line}: {number!r} could be a column's name or a value. Pass "
            f"{option('header', True)} if this line has the names, {option('header', False)} if the file has none, "
            "or the option skip_rows or delimiter if the table starts or divides elsewhere."
        )
    if len(rows) < 4 or any(map(_is_number, rows[1].cells)):
        return
    columns = zip(*(row.cells for row in rows[1:]), strict=False)
    below = [(top.strip(), [cell for cell in rest if cell.strip()]) for top, *rest in columns]
    tops = [top for top, rest in below if len(rest) > 1 and all(map(_is_number, rest))]
    if len(tops) > 1 and (words := [top for top in tops if top not in MISSING and top.lower() != "nan"]):
        raise Error(
            f"{origin}, line {rows[1].line}: {words[0]!r} is above numbers, like a second header row. Pass "
            f"{option('header', 2)} to skip this line, {option('skip_rows', rows[1].line - 1)} if it has the names, "
            f"or {option('header', True)} if it is data."
        )
