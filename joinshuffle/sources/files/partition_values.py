"""Spell partition values as folder names, in a way that pyarrow, DuckDB and Spark read too, and parse them again."""

import re
from collections.abc import Sequence
from urllib.parse import quote

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.expressions.casts.to_text import spell
from joinshuffle.plan.types import BOOLEAN, DATE, TEXT

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
INTEGER_TEXT = re.compile(r"0|-?[1-9][0-9]*")
DATE_TEXT = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")

_LONGEST_NAME = 255  # in bytes, on nearly every disk
_SHOWN_LENGTH = 60
# DuckDB does not decode a column's name, so only what must be is escaped. Readers skip a leading dot or underscore.
_UNSAFE_IN_COLUMN = re.compile(r"""^[._]|[\x00-\x1f\x7f"#%'*/:<=>?\[\\\]^{|}]""")
_SPECIAL_FLOATS = {"nan": "NaN", "-nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_ZEROS_OF_FRACTION = re.compile(r"\.0+(?![0-9])|(?<=\.)([0-9]*[1-9])0+(?![0-9])")


def can_name_folders(kind: pa.DataType) -> bool:
    families = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal128, pa.types.is_timestamp)
    return kind in (TEXT, BOOLEAN, DATE) or any(member(kind) for member in families)


def partition_texts(column: str, array: pa.Array) -> list[str | None]:
    """Spells values of an engine type. Each value has one spelling, which is also valid in a Delta log."""
    kind = array.type
    if pa.types.is_decimal(kind):
        return [None if value is None else f"{value:f}" for value in array.to_pylist()]
    try:
        texts: list[str | None] = spell(array, kind).to_pylist()
    except Error:
        raise Error(f'Cannot partition by "{column}": it has a date outside the years 1 to 9999.') from None
    if pa.types.is_floating(kind):
        return [text and _SPECIAL_FLOATS.get(text, text) for text in texts]
    if pa.types.is_timestamp(kind):
        return [text and _timestamp_text(text) for text in texts]
    return texts


def _timestamp_text(text: str) -> str:
    seconds, point, fraction = text.removesuffix("+00").partition(".")
    local = f"{seconds}.{fraction:0<6}" if point else seconds
    return f"{local.replace(' ', 'T')}Z" if text.endswith("+00") else local


def parsed_values(texts: Sequence[str | None], kind: pa.DataType) -> pa.Array | None:
    """Returns the texts as values of an engine type, or None if one of them does not stand for such a value."""
    if kind == TEXT:
        return pa.array(texts, TEXT)
    texts = [None if text == "NULL" else text for text in texts]  # Older versions of DuckDB write this.
    present = [text for text in texts if text is not None]
    # Arrow would read 007 as a number and 1 as true, and so take a folder of text for another value's.
    if pa.types.is_integer(kind) and not all(map(INTEGER_TEXT.fullmatch, present)):
        return None
    if kind == BOOLEAN and not all(text.lower() in ("true", "false") for text in present):
        return None
    if pa.types.is_timestamp(kind):  # Arrow refuses more digits than the unit has, even zeros.
        texts = [text and _ZEROS_OF_FRACTION.sub(r"\1", text) for text in texts]
    try:
        return pa.array(texts, TEXT).cast(kind)
    except pa.ArrowException:
        return None


def folder_of(columns: Sequence[str], texts: Sequence[str | None]) -> str:
    """Returns the path of a partition below its table, and refuses a value that no folder's name can hold."""
    return "/".join(map(_folder_name, columns, texts))


def _folder_name(column: str, text: str | None) -> str:
    if text == NULL_FOLDER:
        raise refusal(column, text, "readers would take it for NULL")
    value = NULL_FOLDER if text is None else quote(text, safe="")
    if value.upper() == "NULL":  # DuckDB reads this as NULL, unless a letter is escaped.
        value = _escaped(value[0]) + value[1:]
    name = f"{_UNSAFE_IN_COLUMN.sub(lambda match: _escaped(match[0]), column)}={value}"
    if (size := len(name.encode())) > _LONGEST_NAME:
        raise refusal(column, text, f"its folder's name would be too long: {size} bytes, of at most {_LONGEST_NAME}")
    return name


def _escaped(character: str) -> str:
    return f"%{ord(character):02X}"


def refusal(column: str, text: str | None, why: str) -> Error:
    shown = text if text is None or len(text) <= _SHOWN_LENGTH else f"{text[:_SHOWN_LENGTH]}..."
    return Error(
        f'Cannot partition by "{column}", which has the value {"NULL" if text is None else repr(shown)}: {why}.'
    )
