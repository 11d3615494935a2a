"""Read a table's CSV files once, to find their types, their rows, where to cut them, and a sample."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.errors import Error
from joinshuffle.sources.csv.csv_block import Block
from joinshuffle.sources.csv.csv_layout import Layout, find_layout
from joinshuffle.sources.csv.csv_options import CsvOptions, option
from joinshuffle.sources.csv.csv_split import Extent
from joinshuffle.sources.csv.csv_text import open_text, row_blocks
from joinshuffle.sources.csv.csv_totals import is_row_of_totals
from joinshuffle.sources.csv.csv_types import ColumnSurvey, chosen_spellings
from joinshuffle.sources.csv.csv_values import Spelling
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.sampling import SAMPLE_ROWS, generator

_SAMPLE_BYTES = 16 << 20


class CsvSurvey:
    def __init__(self, location: Location, files: Sequence[File], options: CsvOptions) -> None:
        self._location, self._options = location, options
        self._columns: dict[str, ColumnSurvey] = {}
        self._spelled: dict[str, str] = {}  # each name as the first file has it, by its lower case
        self.layouts: dict[File, Layout] = {}
        self.fields: dict[File, tuple[str, ...]] = {}
        self.extents: list[Extent] = []
        self.reservoir = Reservoir()
        for file in files:
            self._read(file)
        if not self.layouts:
            raise Error(f"{location.shown(files[0])} is empty, so the table has no columns")
        if unknown := sorted(options.types.keys() - self._spelled.keys()):
            raise Error(f"the csv option types names {unknown[0]}, but the columns are {', '.join(self._columns)}")

    def spellings(self) -> dict[str, Spelling]:
        return chosen_spellings(self._columns, all(layout.delimiter == "," for layout in self.layouts.values()))

    def _read(self, file: File) -> None:
        last: tuple[Block, list[str]] | None = None  # the last row that is not empty
        footer_rows = 0  # from that row to the file's end
        for offset, block in self._blocks(file):
            columns = block.columns(self._options.null_values)
            if rows := len(columns[0]):
                for position, name in enumerate(self.fields[file]):
                    self._columns[name].add(columns[position], functools.partial(block.place_of, position))
                self.extents.append(Extent(file, offset, len(block.data), block.line, rows))
                self.reservoir.add(file, pa.table(columns, self.fields[file]))
            footer_rows += rows
            if (is_filled := functools.reduce(pc.or_, map(pc.is_valid, columns))).true_count:
                at = pc.indices_nonzero(is_filled)[-1].as_py()
                last, footer_rows = (block, [(column[at].as_py() or "").strip() for column in columns]), rows - at
        if last and self._options.skip_footer is None:
            self._refuse_totals(file, *last, footer_rows)

    def _blocks(self, file: File) -> Iterator[tuple[int, Block]]:
        """Yields each block of the file's data with its offset. It records the layout and fields before the first."""
        origin, options = self._location.shown(file), self._options
        with open_text(self._location, file, options.encoding) as text:
            if not (found := find_layout(text, options, origin)):
                return
            layout, head = found
            self.layouts[file], self.fields[file] = layout, self._fields_of(layout)
            pending, offset, footer = "".join(head.lines).encode(), head.offset, options.skip_footer or 0
            for line, data in row_blocks(text, pending, layout.delimiter, layout.trims, footer, origin, head.line):
                yield offset, Block(data, layout, origin, line)
                offset += len(data)

    def _refuse_totals(self, file: File, block: Block, cells: list[str], footer_rows: int) -> None:
        second_pass = (again.columns(self._options.null_values) for _, again in self._blocks(file))
        if is_row_of_totals(cells, second_pass):
            raise Error(
                f"{block.last_place()}: {next(filter(None, cells))!r} is a row of totals. Pass "
                f"{option('skip_footer', footer_rows)} to leave it out, or {option('skip_footer', 0)} if it is data."
            )

    def _fields_of(self, layout: Layout) -> tuple[str, ...]:
        """Returns the table's name for each column of a file. Files may differ in the letter case of a name."""
        fields = tuple(self._spelled.setdefault(name.lower(), name) for name in _unique_names(layout.names))
        self._columns |= {field: ColumnSurvey(field, self._options) for field in fields if field not in self._columns}
        return fields


def _unique_names(header: Sequence[str]) -> list[str]:
    """Returns a distinct name for each column of a header.

    An unnamed third column becomes column3, and a second `a` becomes a_1, or a_2 if the header has an a_1.
    """
    written = {name.lower() for name in header}
    names: dict[str, str] = {}  # by lower case, since SQL does not tell `a` from `A`
    for at, given in enumerate(header):
        name = stem = given or f"column{at + 1}"
        numbers = itertools.count(1)
        while name.lower() in names or (name != given and name.lower() in written):
            name = f"{stem}_{next(numbers)}"
        names[name.lower()] = name
    return list(names.values())


class Reservoir:
    """A reservoir is a bounded sample of rows of text. Each row draws a random number, and the lowest stay."""

    def __init__(self) -> None:
        self._random = generator()
        self._limit = 1.0
        self._parts: list[tuple[File, pa.Table, pa.Array]] = []
        self._rows = self._bytes = 0

    def add(self, file: File, texts: pa.Table) -> None:
        self._keep(file, texts, pa.array(self._random.random(len(texts))))
        if self._rows > 2 * SAMPLE_ROWS or self._bytes > 2 * _SAMPLE_BYTES:
            self._thin()

    def parts(self) -> list[tuple[File, pa.Table]]:
        self._thin()
        return [(file, texts) for file, texts, _ in self._parts]

    def _keep(self, file: File, texts: pa.Table, lots: pa.Array) -> None:
        if (stay := pc.less(lots, self._limit)).true_count:
            kept = texts.filter(stay)
            self._parts.append((file, kept, lots.filter(stay)))
            self._rows, self._bytes = self._rows + len(kept), self._bytes + kept.nbytes

    def _thin(self) -> None:
        most = min(SAMPLE_ROWS, max(self._rows * _SAMPLE_BYTES // max(self._bytes, 1), 1))
        if self._rows > most:
            self._limit = float(np.sort(np.concatenate([lots.to_numpy() for _, _, lots in self._parts]))[most])
            parts, self._parts, self._rows, self._bytes = self._parts, [], 0, 0
            for part in parts:
                self._keep(*part)
