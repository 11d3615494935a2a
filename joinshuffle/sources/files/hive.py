"""Read Hive partition columns from the names of folders, as in year=2024/city=K%C3%B6ln/part-0.parquet."""

from collections.abc import Collection, Mapping, Sequence
from urllib.parse import unquote

import pyarrow as pa

from joinshuffle.plan.source import ColumnStatistics
from joinshuffle.plan.types import BIGINT, DATE, TEXT
from joinshuffle.sources.batching import decoded_bytes
from joinshuffle.sources.bounds import bound_of
from joinshuffle.sources.files.location import File
from joinshuffle.sources.files.partition_values import DATE_TEXT, INTEGER_TEXT, NULL_FOLDER, parsed_values
from joinshuffle.sources.ranges import Range

Constants = Mapping[str, pa.Scalar]  # the fields that have one value throughout a file

_GUESSES = ((INTEGER_TEXT, BIGINT), (DATE_TEXT, DATE))


def folder_constants(
    stored: Mapping[File, Collection[str]], kinds: Mapping[str, pa.DataType] | None = None
) -> dict[File, Constants]:
    """Returns the values that each file's folders name.

    `stored` has each file's own columns, which win over a folder of the same name. `kinds` has the engine types that
    some columns are known to have.
    """
    texts = {file: _named_in_path(file, names) for file, names in stored.items()}
    fields = dict.fromkeys(field for own in texts.values() for field in own)
    values = {field: _typed({own.get(field) for own in texts.values()}, (kinds or {}).get(field)) for field in fields}
    return {file: {field: values[field][text] for field, text in own.items()} for file, own in texts.items()}


def named_by_folders(path: str) -> list[tuple[str, str | None]]:
    folders = [folder.partition("=") for folder in path.split("/")]
    return [
        (unquote(key), None if text == NULL_FOLDER else unquote(text)) for key, sign, text in folders if key and sign
    ]


def _named_in_path(file: File, stored: Collection[str]) -> dict[str, str | None]:
    named = dict(named_by_folders(file.name.rpartition("/")[0]))
    taken = {name.casefold() for name in stored} if named else set()
    return {field: text for field, text in named.items() if field.casefold() not in taken}


def _typed(texts: Collection[str | None], known: pa.DataType | None) -> dict[str | None, pa.Scalar]:
    """Parses the texts as the first type that holds them all. A number may be too large, or a day may not exist."""
    present = [text for text in texts if text is not None]
    guesses = [kind for pattern, kind in _GUESSES if present and all(map(pattern.fullmatch, present))]
    arrays = (parsed_values(list(texts), kind) for kind in (known, *guesses, TEXT) if kind is not None)
    return dict(zip(texts, next(array for array in arrays if array is not None), strict=True))


def with_constants(schema: pa.Schema, constants: Constants) -> pa.Schema:
    return pa.schema([*schema, *((field, value.type) for field, value in constants.items())]) if constants else schema


def unstored(constants: Constants, field: str, rows: int) -> pa.Array:
    """Returns the values of a field that the file does not store: its folder's value, or else NULLs."""
    return pa.repeat(constants[field], rows) if field in constants else pa.nulls(rows)


def rules_out(constants: Constants, ranges: Sequence[Range]) -> bool:
    return any(wanted.field in constants and not _holds(wanted, constants[wanted.field]) for wanted in ranges)


def _holds(wanted: Range, value: pa.Scalar) -> bool:
    return bool(value.is_valid) and wanted.meets(bound_of(value), bound_of(value))


def constant_statistics(files: Sequence[tuple[pa.Scalar, int]]) -> ColumnStatistics:
    """Returns a partition column's statistics, from each file's value and number of rows."""
    rows = sum(count for _, count in files)
    present = list({value for value, count in files if count and value.is_valid})
    if not present:
        return ColumnStatistics(0, 0, 1.0 if rows else 0.0)
    # As in a Parquet footer, the least and the greatest leave NaN out.
    ordered = sorted((value for value in present if bound_of(value) == bound_of(value)), key=bound_of) or [None]
    null_fraction = sum(count for value, count in files if not value.is_valid) / rows
    width = decoded_bytes(pa.array(present)) / len(present)
    return ColumnStatistics(width, len(present), null_fraction, ordered[0], ordered[-1])
