"""Results and plans in a box, for people to read."""

from collections.abc import Sequence

import pyarrow as pa
from wcwidth import wcswidth

from joinshuffle.cli.cell_text import as_text
from joinshuffle.plan.types import is_numeric

_MOST_ROWS = 100
_MOST_CHARACTERS = 80


def printable(text: str) -> str:
    """With control characters escaped, since a terminal would obey them."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def boxed_plan(plan: pa.Table) -> str:
    return _box([[printable(line) for line in [*plan.column_names, *plan.column(0).to_pylist()]]], [False])


def boxed_rows(table: pa.Table) -> str:
    columns = [
        [_cell(field.name), *(_cell(text) for chunk in column.chunks for text in as_text(chunk, field).to_pylist())]
        for field, column in zip(table.schema, table.slice(0, _MOST_ROWS).columns, strict=True)
    ]
    count = "1 row" if len(table) == 1 else f"{len(table):,} rows"
    if len(table) > _MOST_ROWS:
        count += f", the first {_MOST_ROWS} shown. A pipe or --output gets them all."
    return f"{_box(columns, [is_numeric(kind) for kind in table.schema.types])}\n{count}"


def _cell(text: str | None) -> str:
    if text is None:
        return "NULL"
    return printable(text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 3] + "...")


def _box(columns: Sequence[Sequence[str]], to_the_right: Sequence[bool]) -> str:
    """Each column starts with its heading."""
    widths = [max(map(wcswidth, column)) for column in columns]
    rule = f"+{'+'.join('-' * (width + 2) for width in widths)}+"
    heading, *rows = (
        f"| {' | '.join(map(_padded, row, widths, to_the_right))} |" for row in zip(*columns, strict=True)
    )
    return "\n".join([rule, heading, rule, *rows, rule])


def _padded(text: str, width: int, to_the_right: bool) -> str:
    padding = " " * (width - wcswidth(text))
    return padding + text if to_the_right else text + padding
