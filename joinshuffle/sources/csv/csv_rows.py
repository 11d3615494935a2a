"""Parse CSV into rows with their line numbers, which Arrow's parser does not give."""

import csv
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Row(NamedTuple):
    line: int  # where it starts
    next_line: int  # where the next row starts
    cells: list[str]

    @property
    def filled(self) -> set[int]:
        """Returns the positions of the cells that are not empty."""
        return {at for at, cell in enumerate(self.cells) if cell.strip()}

    @property
    def used_width(self) -> int:
        """Returns the number of cells, not counting the empty ones at its end."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1].strip()), 0)


def rows_of(lines: Iterable[str], delimiter: str, trims: bool, first_line: int) -> Iterator[Row]:
    """Yields the rows of these lines, numbered from `first_line`. An empty line is a row of no cells."""
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 27))  # the limit is the process's, so it is only raised
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=trims)
    line = first_line
    for cells in reader:
        yield Row(line, first_line + reader.line_num, cells)
        line = first_line + reader.line_num
