"""Write a result as CSV, or as one file that appears whole or not at all."""

import contextlib
import os
import posixpath
import shutil
import stat
import tempfile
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
from joinshuffle.sources.writers.file_layout import written_positions
from joinshuffle.sources.writers.file_writer import writing_to

Writer = Callable[[pa.Table, BinaryIO], None]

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


def write_parquet(compression: str, table: pa.Table, stream: BinaryIO) -> None:
    pq.write_table(table, stream, compression=compression)


def write_without_repeats(write: Writer, table: pa.Table, stream: BinaryIO) -> None:
    write(table.select(written_positions(table.column_names)), stream)


def export(compute: Callable[[], pa.Table], path: str, overwrite: bool, write: Writer) -> None:
    """Writes the table that `compute` returns to one file. A bad path is refused before `compute` runs."""
    location = Location.for_writing(path)  # This follows a link, so that the link stays.
    refuse_writing_into(Folders(location), with_parents([posixpath.dirname(location.path)]), [location.path])
    if location.is_local:
        _save(lambda stream: write(compute(), stream), path, Path(location.path), overwrite)
    else:
        _upload(lambda stream: write(compute(), stream), location, overwrite)


def _upload(fill: Callable[[BinaryIO], None], target: Location, overwrite: bool) -> None:
    """Uploads a finished file, which an object store shows whole or not at all."""
    files = target.filesystem
    if not target.is_object_store:
        raise Error(f"Cannot write {target}: one file can go only to a disk or an object store. Write a folder.")
    with writing_to(target), tempfile.TemporaryDirectory() as folder:
        if files.isdir(target.path):
            raise Error(f"{target} exists already, and is not a file.")
        if not overwrite and files.exists(target.path):
            raise Error(f"{target} exists already. Pass --overwrite to replace it.")
        with (finished := Path(folder, "result")).open("wb") as stream:
            fill(stream)
        files.put_file(str(finished), target.path, mode="overwrite" if overwrite else "create")


def _save(fill: Callable[[BinaryIO], None], path: str, target: Path, overwrite: bool) -> None:
    # The temporary file is hidden, in case the folder is also a table.
    prefix = f".joinshuffle-{xxh64_hexdigest(os.fsencode(target.name))}"
    unfinished = target.with_name(f"{prefix}-{uuid.uuid4().hex}.writing")
    earlier = list(target.parent.glob(f"{prefix}-*.writing"))
    try:
        _check_free(target, overwrite)
        with unfinished.open("xb") as stream:
            if target.exists():
                _copy_access(target, unfinished)
            fill(stream)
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
