"""Tell a table of text files how CSV files start, what their columns are, and how to decode their blocks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TextIO

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.sources.csv.csv_block import Block
from joinshuffle.sources.csv.csv_findings import CsvFindings
from joinshuffle.sources.csv.csv_layout import Layout, find_layout
from joinshuffle.sources.csv.csv_options import ENCODING_ADVICE, CsvOptions
from joinshuffle.sources.csv.csv_types import ColumnSurvey, chosen_spellings
from joinshuffle.sources.csv.csv_values import Spelling, values_of
from joinshuffle.sources.text.text_format import Reading, Start


@dataclass(frozen=True)
class CsvFormat:
    options: CsvOptions
    encoding_advice = ENCODING_ADVICE

    @property
    def encoding(self) -> str:
        return self.options.encoding

    def start(self, text: TextIO, origin: str) -> Start | None:
        if not (found := find_layout(text, self.options, origin)):
            return None
        layout, head = found
        return Start(CsvFindings(layout, self.options, origin), "".join(head.lines).encode(), head.offset, head.line)

    def readings(self, findings: Sequence[CsvFindings]) -> list[Reading]:
        spelled: dict[str, str] = {}  # each name as the first file has it, by its lower case
        columns: dict[str, ColumnSurvey] = {}
        for own in findings:
            for name, survey in own.columns.items():
                if (field := spelled.setdefault(name.lower(), name)) not in columns:
                    columns[field] = ColumnSurvey(field, self.options)
                columns[field].extend(survey)
        if unknown := sorted(self.options.types.keys() - spelled.keys()):
            raise Error(f"the csv option types names {unknown[0]}, but the columns are {', '.join(columns)}")
        spellings = chosen_spellings(columns, all(own.layout.delimiter == "," for own in findings))

        def reading(layout: Layout, names: Sequence[str]) -> Reading:
            own = {field: spellings[field] for field in (spelled[name.lower()] for name in names)}
            schema = pa.schema([(field, spelling.kind) for field, spelling in own.items()])
            return Reading(schema, _CsvDecoder(layout, self.options.null_values, own))

        names = {own.layout: list(own.columns) for own in findings}
        readings = {layout: reading(layout, names[layout]) for layout in names}
        return [readings[own.layout] for own in findings]


@dataclass(frozen=True)
class _CsvDecoder:
    layout: Layout
    null_values: Sequence[str]
    spellings: Mapping[str, Spelling]  # by the table's name for each column, in the file's order

    def texts(self, data: bytes) -> pa.Table:
        return pa.table(Block(data, self.layout).columns(self.null_values), list(self.spellings))

    def values(self, texts: pa.Table, fields: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for batch in texts.rename_columns(list(self.spellings)).to_batches():
            yield pa.record_batch({name: values_of(batch.column(name), self.spellings[name]) for name in fields})
