"""Recognize the folders of Delta, Iceberg and their like, where a log says which files and rows are the table."""

import posixpath
import re
from collections.abc import Collection

from joinshuffle.errors import Error
from joinshuffle.sources.files.folders import Folders, is_hidden, unless_refused
from joinshuffle.sources.files.markers import table_folders

# Each format keeps its log in a subfolder. The pattern matches a file that such a log has.
_LOGS = (
    ("a Delta", "_delta_log", re.compile(r"[0-9]+\..+|_.+")),
    ("an Iceberg", "metadata", re.compile(r"(v[0-9]+|[0-9]{5,}-.+)(\.gz)?\.metadata\.json(\.gz)?|snap-.+\.avro")),
    ("a Hudi", ".hoodie", re.compile(r"hoodie\.properties.*")),
    ("a Paimon", "snapshot", re.compile(r"snapshot-[0-9]+")),
)
# DuckLake keeps its log in a database, so only the names of its files show it.
_DUCKLAKE_FILE = re.compile(r"ducklake-[0-9a-f-]{36}(-delete)?\.parquet")


def logged_table(folders: Folders, candidates: Collection[str], files: Collection[str] = ()) -> str | None:
    """Says which of the candidate folders is such a table, as in "/lake/t is a Delta table"."""
    location = folders.location
    # The top of an archive has the empty path. On an object store, that path is the list of buckets.
    has_top = not (location.is_local or location.is_object_store or location.filesystem.root_marker)
    ordered = sorted({*candidates, ""} if has_top else candidates)
    with_data = {folder for parent in set(map(posixpath.dirname, files)) for folder in table_folders(parent)}
    with location.reporting(f"cannot list the folders around {location}", "no such file or folder"):
        found = location.map(lambda folder: _format_of(folders, folder, folder in with_data), ordered)
        kinds = dict(zip(ordered, found, strict=True))
    for file in files:
        if _DUCKLAKE_FILE.fullmatch(file.rpartition("/")[2]):
            kinds[posixpath.dirname(file)] = "a DuckLake"
    return next((f"{location.at(folder)} is {kind} table" for folder, kind in kinds.items() if kind), None)


def how_to_read(found: str) -> str:
    """Gives advice on a table that `logged_table` has found."""
    if found.endswith("a Delta table"):
        return "Register that folder alone, and choose rows with WHERE"
    if found.endswith("an Iceberg table"):  # Only its catalog knows which metadata file was committed.
        return "Register pyiceberg's table from its catalog, or its current metadata file"
    return "Read it with that format's own library, and register the result"


def refuse_writing_into(folders: Folders, candidates: Collection[str], files: Collection[str] = ()) -> None:
    if found := logged_table(folders, candidates, files):
        advice = " To write a Delta table, call to_delta on its own folder." * found.endswith("a Delta table")
        raise Error(f"Cannot write {folders.location}: {found}, which only its own writers may change.{advice}")


def _format_of(folders: Folders, folder: str, has_data: bool) -> str | None:
    """Returns the table format whose log the folder has, or None.

    A hidden log's name is sign enough if it cannot be listed, or if data lies beside it, as in a first write.
    """
    for kind, log, pattern in _LOGS:
        is_log = False
        with unless_refused():
            if folders.has(folder, log):
                is_log = is_hidden(log)
                if not (is_log and has_data):
                    is_log = any(map(pattern.fullmatch, folders.names(posixpath.join(folder, log))))
        if is_log:
            return kind
    return None
