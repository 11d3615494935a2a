"""Markers are files that say which files are the table during a write. docs/writing.md has the format."""

from __future__ import annotations

import json
import posixpath
import re
import uuid
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from joinshuffle.common.caching import cached_property
from joinshuffle.sources.files.folders import Folders

STARTED, STAGED, PLACING, PARTIAL, COMMITTED = "started", "staged", "placing", "partial", "committed"
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")

_PREFIX = "_joinshuffle-"
_MARKER = re.compile(rf"{_PREFIX}([0-9]+)-([0-9a-f]{{16}})\.({STARTED}|{STAGED}|{PLACING}|{PARTIAL}|{COMMITTED})")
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


class Scope(NamedTuple):
    """Says what a write of some partitions replaces. Its `.partial` stores this, with paths below the table."""

    folders: frozenset[str]  # the partitions that it replaces
    files: frozenset[str]  # what earlier writes had hidden, and have not yet deleted
    tokens: frozenset[str]  # of unfinished writes that had committed, so that their other files stay in the table

    def encoded(self) -> bytes:
        return json.dumps({name: sorted(items) for name, items in self._asdict().items()}).encode()

    @staticmethod
    def decoded(content: bytes) -> Scope:
        listed = json.loads(content)
        return Scope(*(frozenset(listed[name]) for name in Scope._fields))

    def drops(self, write: WriteId, path: str, unfinished: Collection[str]) -> bool:
        """Tells whether a file is no part of the table once `write` has committed."""
        below, token = path[len(write.folder) :].lstrip("/"), token_of(path)
        if token == write.token or not path.lower().endswith(PARQUET_SUFFIXES):
            return False
        is_uncommitted = token in unfinished and token not in self.tokens
        return is_uncommitted or below in self.files or posixpath.dirname(below) in self.folders


class Markers:
    """Reads the markers of one folder's unfinished writes."""

    def __init__(self, folders: Folders, folder: str) -> None:
        self.folder, self._location = folder, folders.location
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
        return self._hides(path)

    @cached_property
    def _hides(self) -> Callable[[str], bool]:
        if (committed := self.committed) is None:
            return lambda path: token_of(path) in self._placing
        if PARTIAL not in self.writes[committed]:
            return lambda path: token_of(path) != committed.token and path.lower().endswith(PARQUET_SUFFIXES)
        try:
            scope = Scope.decoded(self._location.filesystem.cat_file(committed.marker(PARTIAL)))
        except FileNotFoundError:  # The write has ended since the markers were listed.
            return Markers(Folders(self._location), self.folder).hides
        return lambda path: scope.drops(committed, path, self._placing)
