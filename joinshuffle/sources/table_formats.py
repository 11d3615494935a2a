"""Recognising the folders of Delta, Iceberg and their like, where a log says which files and rows are the table."""

import posixpath
import re
from collections.abc import Collection

from joinshuffle.errors import Error
from joinshuffle.sources.folders import Folders, unless_refused

# Each format keeps its log in a subfolder. Where that has an everyday name, a file in it must match as well.
_LOGS = (
    ("a Delta", "_delta_log", None),
    ("an Iceberg", "metadata", re.compile(r".*\.metadata\.json(\.gz)?")),
    ("a Hudi", ".hoodie", None),
    ("a Paimon", "snapshot", re.compile(r"snapshot-[0-9]+")),
)
# DuckLake keeps its log in a database, so only the names of its files show it.
_DUCKLAKE_FILE = re.compile(r"ducklake-[0-9a-f-]{36}(-delete)?\.parquet")


def logged_table(folders: Folders, candidates: Collection[str], files: Collection[str] = ()) -> str | None:
    """Says which of the candidate folders is such a table, as in "/lake/t is a Delta table"."""
    location, ordered = folders.location, sorted(candidates)
    with location.reporting(f"cannot list the folders around {location}", "no such file or folder"):
        kinds = dict(zip(ordered, location.map(lambda folder: _format_of(folders, folder), ordered), strict=True))
    for file in files:
        if _DUCKLAKE_FILE.fullmatch(file.rpartition("/")[2]):
            kinds[posixpath.dirname(file)] = "a DuckLake"
    return next((f"{location.at(folder)} is {kind} table" for folder, kind in kinds.items() if kind), None)


def refuse_writing_into(folders: Folders, candidates: Collection[str], files: Collection[str] = ()) -> None:
    if found := logged_table(folders, candidates, files):
        raise Error(f"Cannot write {folders.location}: {found}, which only its own writers may change.")


def _format_of(folders: Folders, folder: str) -> str | None:
    for kind, log, pattern in _LOGS:
        with unless_refused():
            if folders.has(folder, log) and (
                pattern is None or any(map(pattern.fullmatch, folders.names(posixpath.join(folder, log))))
            ):
                return kind
    return None
