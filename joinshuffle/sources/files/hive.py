"""Read Hive partition columns from the names of folders, as in year=2024/city=K%C3%B6ln/part-0.parquet."""

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from urllib.parse import unquote

import pyarrow as pa

from joinshuffle.plan.source import ColumnStatistics
from joinshuffle.plan.types import TEXT
from joinshuffle.sources.batching import decoded_bytes
from joinshuffle.sources.bounds import bound_of
from joinshuffle.sources.files.location import File
from joinshuffle.sources.table import Range

Constants = Mapping[str, pa.Scalar]  # the fields that have one value throughout a file

_NULL = "__HIVE_DEFAULT_PARTITION__"
_TYPES = ((re.compile(r"0|-?[1-9][0-9]*"), pa.int64()), (re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}"), pa.date32()))


def folder_constants(stored: Mapping[File, Collection[str]]) -> dict[File, Constants]:
    """Returns the values that each file's folders name.

    `stored` has each file's own columns, which win over a folder of the same name.
    """
    texts = {file: _named_in_path(file, names) for file, names in stored.items()}
    fields = dict.fromkeys(field for own in texts.values() for field in own)
    values = {field: _typed({own.get(field) for own in texts.values()}) for field in fields}
    return {file: {field: values[field][text] for field, text in own.items()} for file, own in texts.items()}


def _named_in_path(file: File, stored: Collection[str]) -> dict[str, str | None]:
    folders = [folder.partition("=") for folder in file.name.split("/")[:-1]]
    named = {unquote(key): None if text == _NULL else unquote(text) for key, equals, text in folders if key and equals}
    taken = {name.casefold() for name in stored} if named else set()
    return {field: text for field, text in named.items() if field.casefold() not in taken}


def _typed(texts: Collection[str | None]) -> dict[str | None, pa.Scalar]:
    array = pa.array(list(texts), TEXT)
    present = [text for text in texts if text is not None]
    for pattern, kind in _TYPES:
        if present and all(map(pattern.fullmatch, present)):
            with contextlib.suppress(pa.ArrowInvalid):  # A number may be too large, or a day may not exist.
                array = array.cast(kind)
    return dict(zip(texts, array, strict=True))


def with_constants(schema: pa.Schema, constants: Constants) -> pa.Schema:
    return pa.schema([*schema, *((field, value.type) for field, value in constants.items())]) if constants else schema


def unstored(constants: Constants, field: str, rows: int) -> pa.Array:
    """Returns the values of a field that the file does not store: its folder's value, or else NULLs."""
    return pa.repeat(constants[field], rows) if field in constants else pa.nulls(rows)


def rules_out(constants: Constants, ranges: Sequence[Range]) -> bool:
    return any(wanted.field in constants and not _holds(wanted, constants[wanted.field]) for wanted in ranges)


def _holds(wanted: Range, value: pa.Scalar) -> bool:
    if not value.is_valid:
        return False
    low, high = (bound_of(end) if end is not None and end.is_valid else None for end in (wanted.low, wanted.high))
    return not ((low is not None and bound_of(value) < low) or (high is not None and bound_of(value) > high))


def constant_statistics(files: Sequence[tuple[pa.Scalar, int]]) -> ColumnStatistics:
    """Returns a partition column's statistics, from each file's value and number of rows."""
    rows = sum(count for _, count in files)
    present = sorted({value for value, count in files if count and value.is_valid}, key=bound_of)
    if not present:
        return ColumnStatistics(0, 0, 1.0 if rows else 0.0)
    null_fraction = sum(count for value, count in files if not value.is_valid) / rows
    width = decoded_bytes(pa.array(present)) / len(present)
    return ColumnStatistics(width, len(present), null_fraction, present[0], present[-1])
