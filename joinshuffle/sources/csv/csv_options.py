"""Check the options that a user may give for CSV files, as in `register(..., csv={...})`."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.plan.types import MAX_PRECISION, TEXT

_DECIMAL = re.compile(r"decimal\((\d+), *(\d+)\)")
_TYPE_NAMES = {
    "text": TEXT,
    "varchar": TEXT,
    "string": TEXT,
    "integer": pa.int64(),
    "int": pa.int64(),
    "bigint": pa.int64(),
    "double": pa.float64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}
_READABLE = ("integer", "floating", "decimal128", "boolean", "date32", "time", "timestamp", "string", "large_string")


@dataclass(frozen=True)
class CsvOptions:
    """These options say how to read a table's files. One that is None is decided from each file's content."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    date_format: str | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    header: int = 1  # how many rows; the first has the names
    trim: bool | None = None
    null_values: Sequence[str] = ()
    types: Mapping[str, pa.DataType] = field(default_factory=dict)  # by name in lower case

    @classmethod
    def checked(cls, given: Any) -> CsvOptions:
        if not isinstance(given, Mapping):
            raise Error(f"csv must be a dict of options, such as {option('delimiter', ';')}")
        for name, value in given.items():
            if name not in _RULES:
                raise Error(f"unknown csv option {name!r}: there are {', '.join(_RULES)}")
            if not _RULES[name][1](value):
                raise Error(f"the csv option {name} must be {_RULES[name][0]}, not {value!r}")
        types = {str(name).lower(): _type(kind) for name, kind in given.get("types", {}).items()}
        return cls(**{**given, "types": types, "encoding": codecs.lookup(given.get("encoding", "utf-8")).name})


def option(name: str, value: object) -> str:
    """Returns the option as a user would write it, for error messages."""
    return f'csv={{"{name}": {value if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)}}}'


ENCODING_ADVICE = f"Pass its encoding, such as {option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}."


def _type(given: object) -> pa.DataType:
    if isinstance(given, pa.DataType) and any(getattr(pa.types, f"is_{name}")(given) for name in _READABLE):
        return given
    name = str(given).lower()
    if (match := _DECIMAL.fullmatch(name)) and max(int(match[2]), 1) <= int(match[1]) <= MAX_PRECISION:
        return pa.decimal128(int(match[1]), int(match[2]))
    if name not in _TYPE_NAMES:
        raise Error(f"a CSV column cannot be a {given}: there are {', '.join(_TYPE_NAMES)} and decimal(18, 2)")
    return _TYPE_NAMES[name]


def _is_count(value: object) -> bool:
    return isinstance(value, int) and value >= 0


def _is_delimiter(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n\0'


def _is_encoding(value: Any) -> bool:
    try:
        "".encode(value)
    except (LookupError, TypeError, ValueError):
        return False
    return True


_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "delimiter": ("one ASCII character", _is_delimiter),
    "decimal": ('"." or ","', lambda value: value in (".", ",")),
    "encoding": ('the name of an encoding, such as "cp1252"', _is_encoding),
    "date_format": ('a format such as "%d/%m/%Y"', lambda value: isinstance(value, str) and "%" in value),
    "skip_rows": ("a number of lines", _is_count),
    "skip_footer": ("a number of lines", _is_count),
    "header": ("True, False or a number of rows", _is_count),
    "trim": ("True or False", lambda value: isinstance(value, bool)),
    "null_values": (
        "a list of texts",
        lambda value: isinstance(value, list | tuple) and all(isinstance(text, str) for text in value),
    ),
    "types": ("a dict from column names to types", lambda value: isinstance(value, Mapping)),
}
