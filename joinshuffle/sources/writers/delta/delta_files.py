"""Write the data files of a Delta table, on a worker."""

from __future__ import annotations

import posixpath
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import plain
from joinshuffle.sources.files.partition_values import refusal
from joinshuffle.sources.writers.delta.file_statistics import FileStatistics
from joinshuffle.sources.writers.delta.written_types import converted
from joinshuffle.sources.writers.file_writer import FileWriter, Texts, Written

# Delta's types are in its log. Its protocol asks for the first version of data pages, which all readers know.
ARROW_OPTIONS = {"store_schema": False, "data_page_version": "1.0"}


@dataclass(frozen=True)
class DeltaFileWriter(FileWriter):
    fields: Mapping[str, pa.Field] = field(default_factory=dict)  # of the table, by name

    def table_of(self, batch: Batch) -> pa.Table:
        arrays = {name: plain(batch[column], column.type) for name, column in self.layout.stored}
        return pa.table({name: converted(array, self.fields[name], name) for name, array in arrays.items()})

    def texts_of(self, column: str, values: pa.Array) -> list[str | None]:
        texts = super().texts_of(column, converted(values, self.fields[column], column))
        if "" in texts:
            raise refusal(column, "", "Delta reads an empty partition value as NULL. To store NULL, use NULLIF")
        return texts

    def new_path(self, folder: str = "") -> str:
        """Returns a staged path. An object store cannot rename, so there it is the file's final one."""
        if not self.target.is_object_store:
            return super().new_path()
        return posixpath.join(self.target.path, folder, self.id.file_name(uuid.uuid4().int >> 64, 1))

    def write_file(self, first: pa.Table, rest: Iterable[pa.Table] = (), texts: Texts = ()) -> Written:
        statistics = FileStatistics(first.schema)
        written = super().write_file(statistics.counted(first), map(statistics.counted, rest), texts)
        return written._replace(statistics=statistics.as_json())
