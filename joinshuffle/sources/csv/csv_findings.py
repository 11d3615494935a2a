"""Learn what the rows of one CSV file show: each column's possible types, and whether a row of totals ends them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.errors import Error
from joinshuffle.sources.csv import csv_cutting
from joinshuffle.sources.csv.csv_block import Block
from joinshuffle.sources.csv.csv_layout import Layout
from joinshuffle.sources.csv.csv_options import CsvOptions, option
from joinshuffle.sources.csv.csv_totals import is_row_of_totals, may_be_totals
from joinshuffle.sources.csv.csv_types import ColumnSurvey
from joinshuffle.sources.text.column_names import unique_names


class _Suspect(NamedTuple):
    cells: list[str]
    line: int


class CsvFindings:
    def __init__(self, layout: Layout, options: CsvOptions, origin: str) -> None:
        self.layout, self._options, self._origin = layout, options, origin
        self.columns = {name: ColumnSurvey(name, options) for name in unique_names(layout.names)}
        self.footer_lines = options.skip_footer or 0
        self._has_filled_row = False
        self._suspect: _Suspect | None = None  # the last row that is not empty, if it may have totals
        self._last_rows = 0  # from the last row that is not empty to the end

    def end_of_rows(self, data: bytes) -> int:
        return csv_cutting.end_of_rows(data, self.layout)

    def likely_row_start(self, data: bytes) -> int:
        return csv_cutting.likely_row_start(data, self.layout)

    def unfinished(self, data: bytes) -> str:
        return f"a quote is never closed in {data[:60].decode(errors='ignore')!r}"

    def add(self, data: bytes, line: int) -> pa.Table:
        block = Block(data, self.layout, self._origin, line)
        columns = block.columns(self._options.null_values)
        for position, survey in enumerate(self.columns.values()):
            survey.add(columns[position], self._origin, functools.partial(block.line_of, position))
        self._last_rows += len(columns[0])
        if (is_filled := functools.reduce(pc.or_, map(pc.is_valid, columns))).true_count:
            at = pc.indices_nonzero(is_filled)[-1].as_py()
            cells = [(column[at].as_py() or "").strip() for column in columns]
            self._suspect = _Suspect(cells, block.last_line()) if may_be_totals(cells) else None
            self._has_filled_row, self._last_rows = True, len(is_filled) - at
        return pa.table(columns, list(self.columns))

    def extend(self, later: CsvFindings, lines: int) -> None:
        for name, survey in self.columns.items():
            survey.extend(later.columns[name], lines)
        if later._has_filled_row:
            self._suspect = later._suspect._replace(line=later._suspect.line + lines) if later._suspect else None
            self._has_filled_row, self._last_rows = True, 0
        self._last_rows += later._last_rows

    def second_look(self) -> Callable[[Iterable[bytes]], None] | None:
        if self._suspect is None or self._options.skip_footer is not None:
            return None
        return functools.partial(self._refuse_totals, self._suspect)

    def _refuse_totals(self, row: _Suspect, blocks: Iterable[bytes]) -> None:
        if is_row_of_totals(
            row.cells, (Block(data, self.layout).columns(self._options.null_values) for data in blocks)
        ):
            raise Error(
                f"{self._origin}, line {row.line}: {next(filter(None, row.cells))!r} is a row of totals. Pass "
                f"{option('skip_footer', self._last_rows)} to leave it out, "
                f"or {option('skip_footer', 0)} if it is data."
            )
