"""A result as CSV, or as one file that appears whole or not at all."""

import os
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from joinshuffle.cell_text import as_text
from joinshuffle.errors import Error
from joinshuffle.plan.types import TEXT

_BATCH_ROWS = 16_384
_NEEDS_QUOTES = r'^$|[",\r\n]|^\s|\s$'
_NOTHING, _QUOTE, _COMMA = (pa.scalar(text, TEXT) for text in ("", '"', ","))


def write_csv(table: pa.Table, stream: BinaryIO) -> None:
    """NULL is an empty field, and empty text is "".

    Arrow's writer is not used, since it refuses nested and binary columns and gives small decimals an exponent.
    """
    stream.write(_lines([pa.array([name], TEXT) for name in table.column_names]))
    for batch in table.to_batches(_BATCH_ROWS):
        stream.write(_lines(list(map(as_text, batch.columns, batch.schema))))


def _lines(columns: Sequence[pa.Array]) -> bytes:
    lines = pc.binary_join_element_wise(*map(_fields, columns), _COMMA)
    return "\n".join([*lines.to_pylist(), ""]).encode()


def _fields(text: pa.Array) -> pa.Array:
    quoted = pc.binary_join_element_wise(_QUOTE, pc.replace_substring(text, '"', '""'), _QUOTE, _NOTHING)
    return pc.if_else(pc.match_substring_regex(text, _NEEDS_QUOTES), quoted, text).fill_null(_NOTHING)


def _write_parquet(table: pa.Table, stream: BinaryIO) -> None:
    if repeated := [name for name, count in Counter(map(str.lower, table.column_names)).items() if count > 1]:
        raise Error(f'Two columns are named "{repeated[0]}", which Parquet readers refuse. Rename one with AS.')
    pq.write_table(table, stream)


_WRITERS = {".csv": write_csv, ".parquet": _write_parquet}


def export(compute: Callable[[], pa.Table], path: Path, overwrite: bool) -> None:
    """A path that will not do is refused before `compute` is called."""
    if not (write := _WRITERS.get(path.suffix.lower())):
        raise Error(f"Cannot tell the format of {path}: its name must end in {' or '.join(_WRITERS)}.")
    target = Path(os.path.realpath(path))  # where a link points, so that the link stays
    unfinished = target.with_name(f".{uuid.uuid4().hex}.writing")  # hidden, in case the folder is also a table
    try:
        _check_free(target, overwrite)
        stream = unfinished.open("xb")
        try:
            with stream:
                write(compute(), stream)
            _check_free(target, overwrite)
            if target.exists():
                unfinished.chmod(target.stat().st_mode)
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)
    except (OSError, pa.ArrowException) as problem:
        raise Error(f"Cannot write {path}: {getattr(problem, 'strerror', None) or problem}") from None


def _check_free(target: Path, overwrite: bool) -> None:
    if target.exists() and not target.is_file():
        raise Error(f"{target} exists already, and is not a file.")
    if target.exists() and not overwrite:
        raise Error(f"{target} exists already. Pass --overwrite to replace it.")
