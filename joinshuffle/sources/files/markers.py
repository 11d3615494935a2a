"""Markers are empty files that say which files are the table during a write. docs/writing.md has the format."""

from __future__ import annotations

import posixpath
import re
import uuid
from collections.abc import Iterator
from typing import NamedTuple

from joinshuffle.sources.files.folders import Folders

STARTED, STAGED, PLACING, COMMITTED = "started", "staged", "placing", "committed"
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")

_PREFIX = "_joinshuffle-"
_MARKER = re.compile(rf"{_PREFIX}([0-9]+)-([0-9a-f]{{16}})\.({STARTED}|{STAGED}|{PLACING}|{COMMITTED})")
_DATA_FILE = re.compile(r"(?:^|/)part-[0-9]+-([0-9a-f]{16})\.parquet$")


class WriteId(NamedTuple):
    """Identifies one write to one folder. A write that began later sorts later."""

    folder: str
    number: int
    token: str

    def marker(self, kind: str) -> str:
        return posixpath.join(self.folder, f"{_PREFIX}{self.number}-{self.token}.{kind}")

    def file_name(self, position: int, count: int) -> str:
        return f"part-{position:0{max(len(str(count)), 5)}}-{self.token}.parquet"


def token_of(path: str) -> str | None:
    """Gives the token of the write that made a data file."""
    return match[1] if (match := _DATA_FILE.search(path)) else None


def is_marker(name: str) -> bool:
    return bool(_MARKER.fullmatch(name))


def is_partition(folder: str) -> bool:
    return "=" in posixpath.basename(folder)[1:]


def table_folders(folder: str) -> Iterator[str]:
    """Gives the folder, and each one that it is a Hive partition of. A write to any of them replaces its files."""
    yield folder
    while is_partition(folder):
        folder = posixpath.dirname(folder)
        yield folder


class Markers:
    """Reads the markers of one folder's unfinished writes."""

    def __init__(self, folders: Folders, folder: str) -> None:
        self.folder = folder
        self.writes: dict[WriteId, set[str]] = {}
        for match in filter(None, map(_MARKER.fullmatch, folders.names_starting(folder, _PREFIX))):
            self.writes.setdefault(WriteId(folder, int(match[1]), match[2]), set()).add(match[3])
        self.started = {write for write, kinds in self.writes.items() if STARTED in kinds}
        # A commit counts only beside its start, so removing `started` stops a write for good.
        self.committed = max((write for write in self.started if COMMITTED in self.writes[write]), default=None)
        self._placing = {write.token for write, kinds in self.writes.items() if PLACING in kinds}

    def next_write(self) -> WriteId:
        number = max((write.number for write in self.writes), default=0) + 1
        return WriteId(self.folder, number, uuid.uuid4().hex[-16:])

    def hides(self, path: str) -> bool:
        """Tells whether a file of this folder or its partitions is replaced, or not yet committed."""
        if self.committed:
            return token_of(path) != self.committed.token and path.lower().endswith(PARQUET_SUFFIXES)
        return token_of(path) in self._placing
