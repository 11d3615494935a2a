"""Guess a CSV file's delimiter, and where its title ends. A wrong guess can lose rows, so it takes clear signs."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import zip_longest

from joinshuffle.sources.csv.csv_rows import Row

_DELIMITERS = "\t;,|"  # of two that fit equally well, the earlier is less likely to be part of a value
_MAX_TITLE_ROWS = 30
_FIGURE = re.compile(r"\s*[-+]?[0-9][-0-9.,/: T]*")  # a number, date or time


def guess_delimiter(rows_with: Callable[[str], list[Row]], usual: str, allows_title: bool) -> str:
    """Returns the delimiter that best divides the rows into a table.

    The `usual` one wins if it makes a rectangle of several columns, or if no other makes a table.
    """
    if _commonest_width(rows := rows_with(usual))[0] == len(rows):
        return usual
    best = max(_DELIMITERS, key=lambda delimiter: _commonest_width(rows_with(delimiter)))
    rows = rows_with(best)
    table = below_title(rows) if allows_title else rows
    divided = sum(len(row.cells) > 1 for row in table)
    if table != rows and not _has_names_above_figures(table):  # one column can look like this too
        return best if divided == len(table) > 1 else usual
    return best if 2 * divided > len(table) and len(table[0].cells) > 1 else usual


def below_title(rows: list[Row]) -> list[Row]:
    """Returns the rows from the header on, under the rules for titles in docs/csv.md."""
    _, width = _commonest_width(rows)
    for at, header in enumerate(rows[1 : _MAX_TITLE_ROWS + 1], 1):
        title, table = [row for row in rows[:at] if row.filled], rows[at:]
        is_wider = header.used_width > max([1, *(row.used_width for row in title)])
        if not is_wider or width not in (len(header.cells), header.used_width) or all(_figures(header)):
            continue
        is_apart = header.line > rows[at - 1].next_line or not rows[at - 1].filled
        if (fields := max((len(row.cells) for row in title), default=width)) < width:
            if is_apart or (fields == 1 and _has_names_above_figures(table)):
                return table
        elif is_apart and all(row.filled <= header.filled for row in table):  # `Sales,,` could also be a header
            is_lone_heading = sum(len(row.filled) for row in title) == 1 and len(header.filled) > 2
            if is_lone_heading or _has_names_above_figures(table):
                return table
    return rows


def _commonest_width(rows: list[Row]) -> tuple[int, int]:
    """Returns how many rows have the commonest number of cells above one, and that number."""
    counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(((count, width) for width, count in counts.items()), default=(0, 0))


def _figures(row: Row) -> list[bool]:
    return [bool(_FIGURE.fullmatch(cell)) for cell in row.cells]


def _has_names_above_figures(table: list[Row]) -> bool:
    header, *body = map(_figures, table)
    return not any(header) and any(sum(column) > max(len(body) / 2, 1) for column in zip_longest(*body, fillvalue=0))
