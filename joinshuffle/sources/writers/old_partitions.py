"""Check that a result fits in among a folder's partitions, and find those that it replaces."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Collection, Sequence

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.plan.types import engine_type, sql_name
from joinshuffle.sources.files.hive import named_by_folders
from joinshuffle.sources.files.location import Location
from joinshuffle.sources.files.partition_values import parsed_values, partition_texts
from joinshuffle.sources.parquet.folder_columns import recorded_in
from joinshuffle.sources.parquet.parquet_footer import Footer
from joinshuffle.sources.schemas import united_schema
from joinshuffle.sources.writers.file_layout import Layout
from joinshuffle.sources.writers.target_folder import TargetFolder

_BITS_EXACT_IN_A_DOUBLE = 53


class OldPartitions:
    """Reads one footer in each partition, once. Folders are named by their paths below the target."""

    def __init__(self, target: Location, layout: Layout) -> None:
        self._target, self._layout = target, layout
        self._footers: dict[str, tuple[pa.Schema, int] | None] = {}  # each file's columns and rows, unless it is gone

    def replaced_by(self, new: Collection[str], found: TargetFolder) -> set[str]:
        """Returns the folders that have the values of the `new` ones, however they are spelled."""
        if links := found.linked_partitions():
            raise self._refusal(f"its partition {found.below(links[0])} is a link")
        files = [path for path in sorted(found.table_files()) if found.data[path]["size"]]
        folder_of = {path: posixpath.dirname(found.below(path)) for path in files}
        # An empty result leaves a file outside any partition, only to keep the schema.
        outside = [path for path in files if not folder_of[path]]
        samples = {folder: path for path, folder in folder_of.items() if folder}
        for folder in samples:
            self._check_columns([name for name, _ in named_by_folders(folder)])
        self._read(outside[:1] + list(samples.values()))
        for path in outside:
            self._read([path])
            if (footer := self._footers[path]) and footer[1]:
                self._check_columns([])
        folders = [*new, *samples]
        values = self._values(folders, self._united(list(samples.values())))
        wanted = set(values[: len(new)])
        same = {folder for folder, own in zip(folders, values, strict=True) if own in wanted}
        return same | {""} if new else set()

    def _check_columns(self, names: Sequence[str]) -> None:
        if tuple(names) != self._layout.partition_names:
            how = f"partitioned by {', '.join(names)}" if names else "not partitioned"
            raise self._refusal(
                f"it has files that are {how}, and the result by {', '.join(self._layout.partition_names)}"
            )

    def _read(self, paths: Sequence[str]) -> None:
        def described(path: str) -> tuple[pa.Schema, int] | None:
            reporting = self._target.reporting(f"Cannot read {self._target.at(path)}", "")
            with reporting, contextlib.suppress(FileNotFoundError), self._target.filesystem.open(path, "rb") as stream:
                footer = Footer(stream)
                recorded = [one.field for one in recorded_in(footer) if one.field.name in self._layout.partition_names]
                return pa.schema([*footer.schema, *(f for f in recorded if f.name not in footer.leaves)]), footer.rows
            return None

        unread = [path for path in paths if path not in self._footers]
        self._footers.update(zip(unread, self._target.map(described, unread), strict=True))

    def _united(self, paths: Sequence[str]) -> pa.Schema:
        """Returns the schema that the table will have, and refuses a result that would spoil the old rows."""
        schemas = [(str(self._target.at(path)), footer[0]) for path in paths if (footer := self._footers[path])]
        try:
            before = united_schema(schemas)
            after = united_schema([*([("the folder", before)] if schemas else []), ("the result", self._layout.schema)])
        except Error as problem:
            raise self._refusal(str(problem)) from None
        for field in (field for field in self._layout.schema if field.name in before.names):
            old, new = engine_type(before.field(field.name).type), engine_type(field.type)
            if not (_always_fit(old, new) and _always_fit(new, old)):
                raise self._refusal(
                    f"column {field.name} is {_name(new)} in the result, but {_name(old)} in the folder, and neither "
                    "type holds all the other's values. Cast it"
                )
        return after

    def _values(self, folders: Sequence[str], schema: pa.Schema) -> list[tuple[str | None, ...]]:
        """Returns each folder's values in our own spelling."""
        named, columns = [dict(named_by_folders(folder)) for folder in folders], []
        for name in self._layout.partition_names:
            texts, kind = [own[name] for own in named], engine_type(schema.field(name).type)
            if (values := parsed_values(texts, kind)) is None:
                odd = next(folders[at] for at, text in enumerate(texts) if parsed_values([text], kind) is None)
                raise self._refusal(f"column {name} is {sql_name(kind)} in the result, but not in the partition {odd}")
            columns.append(partition_texts(name, values))
        return list(zip(*columns, strict=True))

    def _refusal(self, why: str) -> Error:
        return Error(f"Cannot replace partitions of {self._target}: {why}. To replace all of it, pass overwrite=True.")


def _always_fit(values: pa.DataType, other: pa.DataType) -> bool:
    """Tells whether all values of one type can be read when a file of the other type lies beside them."""
    if pa.types.is_integer(values) and pa.types.is_floating(other):
        return bool(values.bit_width <= _BITS_EXACT_IN_A_DOUBLE)
    return getattr(other, "unit", None) != "ns" or getattr(values, "unit", "ns") == "ns" or pa.types.is_time(values)


def _name(kind: pa.DataType) -> str:
    return sql_name(kind) + (f" ({kind.unit})" if hasattr(kind, "unit") else "")
