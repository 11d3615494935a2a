"""Find where the rows of CSV text end. A line may end inside quotes, where a row does not."""

import re
from itertools import islice

from joinshuffle.sources.csv.csv_layout import Layout
from joinshuffle.sources.text.text_blocks import end_of_lines

_LINE_END = re.compile(rb"\r\n?|\n")
_TRIED_LINES = 200
_TRIED_ROWS = 3


def end_of_rows(data: bytes, layout: Layout) -> int:
    """Returns where the last whole row ends.

    A quote opens only at the start of a field, so counting quotes would go wrong at `5" nail`.
    """
    if b'"' not in data:
        return end_of_lines(data)
    separator, start = re.escape(layout.delimiter), " *+" if layout.trims else ""
    field = rf'(?:{start}"[^"]*+(?:""[^"]*+)*+"|(?!{start}"))[^{separator}\r\n]*+'
    match = re.match(rf"(?:{field}(?:{separator}{field})*+(?:\r\n?|\n))*+".encode(), data)
    return match.end() if match else 0


def likely_row_start(data: bytes, layout: Layout) -> int:
    """Returns the start of the first line from which some tidy rows of the header's width follow, or of any line."""
    separator = re.escape(layout.delimiter)
    field = rf'(?: *+"[^"]*+(?:""[^"]*+)*+"|[^"{separator}\r\n]*+)'
    row = rf"{field}(?:{separator}{field}){{{len(layout.names) - 1}}}[\r\n]++"
    rows = re.compile(rf"(?:{row}){{{_TRIED_ROWS}}}".encode())
    # The last byte may be the first half of a line's end.
    starts = [end.end() for end in islice(_LINE_END.finditer(data), _TRIED_LINES) if end.end() < len(data)]
    return next((start for start in starts if rows.match(data, start)), starts[0] if starts else 0)
