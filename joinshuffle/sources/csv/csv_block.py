"""Parse a block of whole rows into columns of text. The survey and the scan both use this, so they count alike."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from joinshuffle.columns.library_versions import if_else
from joinshuffle.errors import Error
from joinshuffle.plan.types import TEXT
from joinshuffle.sources.csv.csv_layout import Layout
from joinshuffle.sources.csv.csv_options import option
from joinshuffle.sources.csv.csv_rows import Row, rows_of


@dataclass(frozen=True)
class Block:
    data: bytes
    layout: Layout
    # Only messages need these, and a block that a survey has passed gives none.
    origin: str = ""
    line: int = 1

    def columns(self, null_values: Sequence[str]) -> list[pa.Array]:
        """Returns the block's columns as text. Empty cells and `null_values` are NULL, and empty lines are left out."""
        columns = self._parsed()
        if self.layout.trims:
            columns = [_null_if(pc.utf8_trim_whitespace(column), [""]) for column in columns]
        return [_null_if(column, null_values) for column in columns] if null_values else columns

    def _parsed(self) -> list[pa.Array]:
        """Parses the block with Arrow, which is fast, or else with the csv module.

        Arrow stops at a line of spaces, and does not allow spaces before a quote. The csv module reads both.
        """
        if not (self.layout.trims and b' "' in self.data):
            with contextlib.suppress(pa.ArrowInvalid):
                return self._parsed_by_arrow()
        width = len(self.layout.names)
        rows = [self._fitted(row) for row in self._rows() if row.used_width or len(row.cells) == width]
        return [pa.array([cells[at] or None for cells in rows], TEXT) for at in range(width)]

    def _parsed_by_arrow(self) -> list[pa.Array]:
        names = [str(at) for at in range(len(self.layout.names))]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(self.data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(self.data) + 1),
            pyarrow.csv.ParseOptions(delimiter=self.layout.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, TEXT), null_values=[""], strings_can_be_null=True
            ),
        )
        return [column.combine_chunks() for column in table.columns]

    def _rows(self) -> Iterator[Row]:
        lines = io.TextIOWrapper(io.BytesIO(self.data), "utf-8", newline="")
        return rows_of(lines, self.layout.delimiter, self.layout.trims, self.line)

    def _fitted(self, row: Row) -> list[str]:
        """Returns the row's cells, padded to the header's width, or raises if the row does not fit the header.

        A delimiter at the end of the header alone, or of the rows alone, is allowed.
        """
        names = self.layout.names
        if row.used_width > len(names) or any(names[len(row.cells) :]):
            raise Error(
                f"{self.origin}, line {row.line}: {self.layout.delimiter.join(row.cells)[:80]!r} has {len(row.cells)} "
                f"fields, and the header has {len(names)}. Correct the line, or pass the option delimiter (it is "
                f"{self.layout.delimiter!r}), skip_rows for lines above the header, or "
                f"{option('skip_footer', 1)} for a line below the table."
            )
        return row.cells + [""] * (len(names) - len(row.cells))

    def line_of(self, position: int, value: str) -> int:
        """Returns the line where the column at `position` first has this value."""
        lines = (row.line for row in self._rows() if value in map(str.strip, row.cells[position : position + 1]))
        return next(lines, self.line)

    def last_line(self) -> int:
        return max(row.line for row in self._rows() if row.used_width)


def _null_if(column: pa.Array, texts: Sequence[str]) -> pa.Array:
    return if_else(pc.is_in(column, pa.array(texts, TEXT)), None, column)
