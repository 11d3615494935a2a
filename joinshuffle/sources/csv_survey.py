"""The one pass over a table's CSV files that finds their types, their rows, where to cut them, and a sample."""

import functools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.errors import Error
from joinshuffle.sources.csv_block import Block
from joinshuffle.sources.csv_layout import Layout, find_layout
from joinshuffle.sources.csv_options import CsvOptions, option
from joinshuffle.sources.csv_split import Extent
from joinshuffle.sources.csv_text import open_text, row_blocks
from joinshuffle.sources.csv_types import ColumnSurvey, chosen_spellings
from joinshuffle.sources.csv_values import Spelling
from joinshuffle.sources.files import File, Location
from joinshuffle.sources.sampling import SAMPLE_ROWS, generator
from joinshuffle.sources.schemas import checked_schema

_SAMPLE_BYTES = 16 << 20
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)


class CsvSurvey:
    def __init__(self, location: Location, files: Sequence[File], options: CsvOptions) -> None:
        self._location, self._options = location, options
        self._columns: dict[str, ColumnSurvey] = {}
        self._spelled: dict[str, str] = {}  # each name as the first file has it, by its lower case
        self._unnamed: set[str] = set()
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
        """A column with neither a name nor a value is only a delimiter at the end of each line."""
        kept = {
            name: column for name, column in self._columns.items() if column.has_values or name not in self._unnamed
        }
        return chosen_spellings(kept, all(layout.delimiter == "," for layout in self.layouts.values()))

    def _read(self, file: File) -> None:
        origin, options = self._location.shown(file), self._options
        with open_text(self._location, file, options.encoding) as text:
            if not (found := find_layout(text, options, origin)):
                return
            layout, first_line, offset, pending = found
            self.layouts[file], self.fields[file] = layout, self._fields_of(layout, origin)
            last = None
            footer = options.skip_footer or 0
            for line, data in row_blocks(text, pending, layout.delimiter, layout.trims, footer, origin, first_line):
                block = Block(data, layout, origin, line)
                columns = block.columns(options.null_values)
                if rows := len(columns[0]):
                    for position, name in enumerate(self.fields[file]):
                        self._columns[name].add(columns[position], functools.partial(block.place_of, position))
                    self.extents.append(Extent(file, offset, len(data), line, rows))
                    self.reservoir.add(file, pa.table(columns, self.fields[file]))
                    last = block, columns
                offset += len(data)
        if last and options.skip_footer is None:
            _check_for_total(*last)

    def _fields_of(self, layout: Layout, origin: str) -> tuple[str, ...]:
        names = [name or f"column{at + 1}" for at, name in enumerate(layout.names)]
        fields = tuple(self._spelled.setdefault(name.lower(), name) for name in names)
        checked_schema(pa.schema([(field, pa.null()) for field in fields]), origin)
        self._unnamed.update(field for field, name in zip(fields, layout.names, strict=True) if not name)
        self._columns |= {field: ColumnSurvey(field, self._options) for field in fields if field not in self._columns}
        return fields


def _check_for_total(block: Block, columns: Sequence[pa.Array]) -> None:
    """Read as data, a spreadsheet's last row would double every sum."""
    cells = [cell.strip() for column in columns if (cell := column[-1].as_py())]
    if len(cells) > 1 and _TOTAL.fullmatch(cells[0]):
        raise Error(
            f"{block.last_place()}: {cells[0]!r} looks like a row of totals. "
            f"Pass {option('skip_footer', 1)} to leave it out, or {option('skip_footer', 0)} if it is data."
        )


class Reservoir:
    """A bounded sample of rows of text. Each row draws a lot, and those with the lowest stay."""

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
