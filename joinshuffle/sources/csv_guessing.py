"""Guessing a CSV file's delimiter, and where its title ends, from its first rows.

A wrong guess can lose rows, so the first row is the header unless there are clear signs of a title above the table.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from joinshuffle.sources.csv_rows import Row

DELIMITERS = "\t;,|"  # of two that fit equally well, the earlier is less likely to be part of a value
_MAX_TITLE_ROWS = 30
_FIGURE = re.compile(r"\s*[-+]?[0-9][-0-9.,/: T]*")  # a number, date or time


def guess_delimiter(rows_by_delimiter: Mapping[str, Sequence[Row]], usual: str, allows_title: bool) -> str:
    """The `usual` delimiter wins if it makes a rectangle of several columns, or if no other makes a table."""
    usual_rows = rows_by_delimiter[usual]
    width, count = _commonest_width(usual_rows)
    if width and count == len(usual_rows):
        return usual
    best = max(rows_by_delimiter, key=lambda delimiter: _commonest_width(rows_by_delimiter[delimiter])[::-1])
    rows = below_title(rows_by_delimiter[best]) if allows_title else rows_by_delimiter[best]
    is_divided = [len(row.cells) > 1 for row in rows]
    has_title = len(rows) < len(rows_by_delimiter[best])
    # A single column can have a delimiter in some of its values, and an empty line for a NULL.
    if has_title and not _has_names_above_figures(rows):
        return best if len(rows) > 1 and all(is_divided) else usual
    return best if 2 * sum(is_divided) > len(rows) and is_divided[0] else usual


def below_title(rows: Sequence[Row]) -> Sequence[Row]:
    """The rows from the header on."""
    rows = rows[_short_title_rows(rows) :]
    return rows[_padded_title_rows(rows) :]


def _short_title_rows(rows: Sequence[Row]) -> int:
    """Counts the rows of a title that has fewer fields than the table, as a program or a person writes it."""
    width, _ = _commonest_width(rows)
    if not width or len(rows[0].cells) == width:
        return 0
    at = next((at for at, row in enumerate(rows) if row.used_width and width in (len(row.cells), row.used_width)), 0)
    if not _could_be_header(rows, at):
        return 0
    is_undivided = all(len(row.cells) == 1 for row in rows[:at])
    return at if _follows_empty_row(rows, at) or (is_undivided and _has_names_above_figures(rows[at:])) else 0


def _padded_title_rows(rows: Sequence[Row]) -> int:
    """Counts the rows of a title that a spreadsheet has filled up with delimiters, as in `Sales,,`.

    Such a title looks like a header with unnamed columns, so an empty row below it is not a sufficient sign.
    """
    at = max(range(len(rows)), key=lambda at: min(rows[at].used_width, len(rows[0].cells)), default=0)
    if not _could_be_header(rows, at) or not _follows_empty_row(rows, at):
        return 0
    named = _filled_columns(rows[at])
    if any(_filled_columns(row) - named for row in rows[at:]):
        return 0
    is_lone_heading = sum(len(_filled_columns(row)) for row in rows[:at]) == 1 and len(named) > 2
    return at if is_lone_heading or _has_names_above_figures(rows[at:]) else 0


def _commonest_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it. Both are 0 for a single column."""
    counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _filled_columns(row: Row) -> set[int]:
    return {at for at, cell in enumerate(row.cells) if cell.strip()}


def _could_be_header(rows: Sequence[Row], at: int) -> bool:
    """A header below a title is near the top, is wider than the title, and has a word in it."""
    return (
        0 < at <= _MAX_TITLE_ROWS
        and rows[at].used_width > max(1, *(row.used_width for row in rows[:at]))
        and not all(map(_FIGURE.fullmatch, rows[at].cells))
    )


def _follows_empty_row(rows: Sequence[Row], at: int) -> bool:
    return rows[at].line > rows[at - 1].next_line or not rows[at - 1].used_width


def _has_names_above_figures(rows: Sequence[Row]) -> bool:
    """Whether the first row has no figure, and stands above a column of mostly figures."""
    header, *body = rows
    if any(map(_FIGURE.fullmatch, header.cells)):
        return False
    figures = Counter(at for row in body for at, cell in enumerate(row.cells) if _FIGURE.fullmatch(cell))
    return any(count > max(len(body) / 2, 1) for count in figures.values())
