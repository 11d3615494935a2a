"""Write a result as CSV, or as one file that appears whole or not at all."""

import contextlib
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh64_hexdigest

from joinshuffle.cli.cell_text import as_text
from joinshuffle.columns.library_versions import if_else
from joinshuffle.errors import Error
from joinshuffle.plan.types import TEXT
from joinshuffle.sources.files.folders import Folders, with_parents
from joinshuffle.sources.files.location import Location
from joinshuffle.sources.files.table_formats import refuse_writing_into
from joinshuffle.sources.writers.parquet_writer import check_names

_BATCH_ROWS = 16_384
_NEEDS_QUOTES = r'^$|[",\r\n]|^\s|\s$'
_NOTHING, _QUOTE, _COMMA = (pa.scalar(text, TEXT) for text in ("", '"', ","))


def write_csv(table: pa.Table, stream: BinaryIO) -> None:
    """Writes NULL as an empty field, and quotes only text that is empty or that a reader would split or trim.

    No library's writer quotes so. Arrow's quotes all text or none, and Python's writes NULL and empty text alike
    unless it quotes all text.
    """
    stream.write(_lines([pa.array([name], TEXT) for name in table.column_names]))
    for batch in table.to_batches(_BATCH_ROWS):
        stream.write(_lines(list(map(as_text, batch.columns, batch.schema))))


def _lines(columns: Sequence[pa.Array]) -> bytes:
    lines = pc.binary_join_element_wise(*map(_fields, columns), _COMMA)
    return "\n".join([*lines.to_pylist(), ""]).encode()


def _fields(text: pa.Array) -> pa.Array:
    quoted = pc.binary_join_element_wise(_QUOTE, pc.replace_substring(text, '"', '""'), _QUOTE, _NOTHING)
    return if_else(pc.match_substring_regex(text, _NEEDS_QUOTES), quoted, text).fill_null(_NOTHING)


def _write_parquet(table: pa.Table, stream: BinaryIO) -> None:
    check_names(table.column_names)
    pq.write_table(table, stream)


_WRITERS = {".csv": write_csv, ".parquet": _write_parquet}


def export(compute: Callable[[], pa.Table], path: Path, overwrite: bool) -> None:
    """Writes the table that `compute` returns to a CSV or Parquet file. A bad path is refused before `compute` runs."""
    if not (write := _WRITERS.get(path.suffix.lower())):
        raise Error(f"Cannot tell the format of {path}: its name must end in {' or '.join(_WRITERS)}.")
    location = Location.for_writing(path)  # This follows a link, so that the link stays.
    target = Path(location.path)
    refuse_writing_into(Folders(location), with_parents([str(target.parent)]), [location.path])
    # The temporary file is hidden, in case the folder is also a table.
    prefix = f".joinshuffle-{xxh64_hexdigest(os.fsencode(target.name))}"
    unfinished = target.with_name(f"{prefix}-{uuid.uuid4().hex}.writing")
    earlier = list(target.parent.glob(f"{prefix}-*.writing"))
    try:
        _check_free(target, overwrite)
        with unfinished.open("xb") as stream:
            if target.exists():
                _copy_access(target, unfinished)
            write(compute(), stream)
            stream.flush()
            os.fsync(stream.fileno())
        for file in earlier:  # An earlier command that is still running cannot finish without its file.
            _remove(file)
        _place(unfinished, target, overwrite)
    except (OSError, pa.ArrowException) as problem:
        left = "" if _remove(unfinished) else f". {unfinished} is left over, and the next write clears it."
        raise Error(f"Cannot write {path}: {getattr(problem, 'strerror', None) or problem}{left}") from None
    finally:
        _remove(unfinished)


def _copy_access(old: Path, new: Path) -> None:
    """Gives the new file the old one's owner, group, mode and access list, as far as this user may."""
    status = old.stat()
    for owner, group in [(-1, status.st_gid), (status.st_uid, -1)] if hasattr(os, "chown") else []:
        with contextlib.suppress(OSError):
            os.chown(new, owner, group)
    shutil.copystat(old, new)
    if new.stat().st_gid != status.st_gid:  # The old group's rights are not for another group.
        new.chmod(status.st_mode & ~stat.S_IRWXG)


def _place(unfinished: Path, target: Path, overwrite: bool) -> None:
    if not overwrite:
        with contextlib.suppress(OSError):  # Not every file system has hard links.
            os.link(unfinished, target)  # Unlike a rename, this never replaces a file that has just appeared.
            return
    _check_free(target, overwrite)
    try:
        unfinished.replace(target)
    except FileNotFoundError:
        raise Error(
            f"Cannot write {target}: a write that began later has replaced it, or its folder is gone."
        ) from None


def _remove(file: Path) -> bool:
    """Returns whether the file is gone."""
    with contextlib.suppress(OSError):
        file.unlink()
    return not os.path.lexists(file)


def _check_free(target: Path, overwrite: bool) -> None:
    if target.exists() and not target.is_file():
        raise Error(f"{target} exists already, and is not a file.")
    if target.exists() and not overwrite:
        raise Error(f"{target} exists already. Pass --overwrite to replace it.")
