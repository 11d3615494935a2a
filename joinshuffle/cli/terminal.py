"""Draw results, plans and diagnoses for people to read."""

from collections.abc import Sequence

import pyarrow as pa
from prettytable import PrettyTable

from joinshuffle.cli.cell_text import as_text
from joinshuffle.explain.diagnosis import Diagnosis, Mend
from joinshuffle.plan.types import is_numeric

_MOST_ROWS = 100
_MOST_CHARACTERS = 80


def printable(text: str) -> str:
    """Returns the text with control characters escaped, since a terminal would obey them."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def diagnosis_text(report: Diagnosis) -> str:
    """Returns the report with its mends as plain SQL, which suits both a statement and --left-on."""

    def as_sql(mend: Mend) -> str:
        pairs = zip(mend.left_on, mend.right_on, strict=True)
        return "\n".join(f"left:  {printable(left)}\nright: {printable(right)}" for left, right in pairs)

    return printable_lines(report.text(as_sql))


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
    """Draws the columns, each of which starts with its heading.

    The headings go in as a row, since PrettyTable refuses two columns of one name.
    """
    table = PrettyTable(header=False)
    for position, (column, is_right) in enumerate(zip(columns, to_the_right, strict=True)):
        table.add_column(str(position), list(column), align="r" if is_right else "l")
    rule, heading, *rest = table.get_string().split("\n")
    return "\n".join([rule, heading, rule, *rest])
