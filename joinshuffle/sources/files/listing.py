"""Find the files that a path, a glob or a list of them stands for."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from joinshuffle.errors import Error
from joinshuffle.sources.files.folders import Entry, Folders, is_hidden, unless_refused, with_parents
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.files.markers import Markers, table_folders, token_of
from joinshuffle.sources.files.table_formats import how_to_read, logged_table

_DIGITS = re.compile(r"([0-9]+)")
_ATTEMPTS = 10


class _Member(NamedTuple):
    path: str  # a file or folder, taken literally
    pattern: str  # what to match below it, or "" for everything

    def shown(self, location: Location) -> str:
        return location.at(posixpath.join(*self) if self.pattern else self.path).shown()


@dataclass(repr=False, eq=False)
class Listing:
    location: Location  # the deepest folder that holds all members, or the one file
    members: tuple[_Member, ...]
    _last_paths: frozenset[str] = frozenset()

    @classmethod
    def of(cls, paths: Sequence[str], storage_options: Mapping[str, Any] | None) -> Listing:
        locations = [Location.parse(path, storage_options) for path in paths]
        first = locations[0]
        if any(location.filesystem != first.filesystem for location in locations):
            raise Error("the paths of one table must be on one filesystem")
        members = tuple(map(_member, locations))
        levels = zip(*(member.path.split("/") for member in members), strict=False)
        root = "/".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))
        secrets = tuple(dict.fromkeys(secret for location in locations for secret in location.secrets))
        return cls(Location(first.filesystem, root, secrets), members)

    def __repr__(self) -> str:
        shown = [member.shown(self.location) for member in self.members[:3]]
        return ", ".join(shown) + (", ..." if len(self.members) > 3 else "")

    @property
    def is_one_path(self) -> bool:
        return len(self.members) == 1 and not self.members[0].pattern

    def files(self) -> list[File]:
        """Lists the files afresh, in the table's order. Markers, hidden files and empty files are left out."""
        files = sorted(self._settled_files(), key=_natural_order)
        if not files:
            raise Error(f"there are no Parquet files, CSV files or JSON files in {self}")
        if unsized := [file for file in files if file.size is None]:
            raise Error(f"cannot read {self.location.shown(unsized[0])}: the server does not tell its size")
        if not any(file.size for file in files):
            raise Error(f"{self.location.shown(files[0])} is empty, so the table has no columns")
        return [file for file in files if file.size]

    def _settled_files(self) -> list[File]:
        """Lists the files until a listing agrees with the one before, since a write can commit during a listing."""
        earlier: frozenset[str] | None = None
        for _ in range(_ATTEMPTS):
            look = _Look(self.location, self.members, self._last_paths if earlier is None else ())
            paths = frozenset(look.entries)
            is_unchanged = bool(paths) and paths == self._last_paths
            # Other programs may add files all the time, and no listing would ever agree in full.
            if is_unchanged or (earlier is not None and earlier <= paths and not any(map(token_of, paths - earlier))):
                look.check(is_unchanged)
                files = self.location.map(self._described, list(look.entries.values()))
                if None not in files:
                    self._last_paths = paths
                    return list(filter(None, files))
            earlier = paths
        raise Error(f"the files of {self} keep changing while they are listed; run the query again")

    def _described(self, entry: Entry) -> File | None:
        """Describes a listed file, or returns None if it has gone since."""
        reporting = self.location.reporting(f"cannot read {self.location.at(entry['name'])}", "")
        with reporting, contextlib.suppress(FileNotFoundError):
            return self.location.file(entry)
        return None


class _Look:
    """Lists a table's paths once. `entries` has the files found, except those that an unfinished write hides."""

    def __init__(self, location: Location, members: Sequence[_Member], last_paths: Collection[str]) -> None:
        self._location, self._folders = location, Folders(location)
        # An object store takes two requests to say that a path is a folder, and a wrong guess only finds no files.
        self._were_folders = with_parents(map(posixpath.dirname, last_paths)) if location.is_object_store else set()
        self._real_folder = functools.cache(self._resolved)
        self._searched: set[str] = set()  # folders that the paths name, or that a pattern starts from
        self._unmatched: list[_Member] = []
        self._links: set[str] = set()
        found: dict[str, Entry] = {}
        for member in members:
            with location.reporting(f"cannot list {member.shown(location)}", "no such file or folder"):
                entries = {entry["name"]: entry for match in self._matches(member) for entry in self._walk(match)}
                if member.pattern:
                    self._list_between(member.path, entries)
            if member.pattern and not entries:
                self._unmatched.append(member)
            found |= entries
        # A link may lead into a folder that is being written, or into a Delta table.
        self._aliases = {path: {path, self._real(path)} for path in found}
        self._parents = {posixpath.dirname(alias) for aliases in self._aliases.values() for alias in aliases}
        with location.reporting(f"cannot list {location}", "no such file or folder"):
            hidden = set() if location.is_web else self._hidden_by_writes()
        self.entries = {path: entry for path, entry in found.items() if path not in hidden}

    def check(self, is_unchanged: bool) -> None:
        """Refuses a table with a transaction log, such as Delta, and a pattern that matches nothing.

        A remote table's parent folders are searched for a log only when its files change.
        """
        folders = {*self._parents, *self._searched, *map(self._real, self._searched)}
        candidates = with_parents(map(posixpath.normpath, folders) if self._location.is_local else folders)
        if is_unchanged and not self._location.is_local:
            candidates &= {*self._folders.listed, *self._searched}
        if not self._location.is_web and (found := logged_table(self._folders, candidates, self.entries)):
            raise Error(f"{found}: as plain files, it would give deleted and replaced rows too. {how_to_read(found)}")
        if self._unmatched:
            raise Error(f"no file matches {self._unmatched[0].shown(self._location)}")

    def _matches(self, member: _Member) -> list[Entry]:
        if not member.pattern:
            is_folder = member.path in self._were_folders and not self._location.is_web
            entry = {"name": member.path, "type": "directory"} if is_folder else self._folders.entry(member.path)
            self._searched |= {member.path} if entry["type"] == "directory" else set()
            return [entry]
        self._searched.add(member.path)
        matches = self._location.filesystem.glob(posixpath.join(glob.escape(member.path), member.pattern), detail=True)
        asks_for_hidden = is_hidden(member.pattern)
        return [entry for name, entry in matches.items() if asks_for_hidden or not is_hidden(name[len(member.path) :])]

    def _walk(self, entry: Entry) -> Iterator[Entry]:
        name = entry["name"]
        if entry.get("islink"):  # A listing describes a link itself, while `info` follows it.
            self._links.add(name)
            entry = self._location.filesystem.info(name)
        if entry["type"] == "file":
            yield entry
        elif entry["type"] == "directory":
            for child in self._folders.entries(name):
                if not is_hidden(child["name"][len(name) :]):
                    try:
                        yield from self._walk(child)
                    except FileNotFoundError:  # A write may just have removed the file, but a broken link is an error.
                        if not self._location.is_local or os.path.lexists(child["name"]):
                            raise

    def _list_between(self, root: str, files: Collection[str]) -> None:
        """Lists each folder that a pattern went through, which is cheaper than asking for each marker and log."""
        between = with_parents(map(posixpath.dirname, files)) - with_parents([root])
        self._location.map(self._folders.names, list(between))

    def _real(self, path: str) -> str:
        if not self._location.is_local:
            return path
        folder, name = posixpath.split(path)
        return os.path.realpath(path) if path in self._links else posixpath.join(self._real_folder(folder), name)

    def _resolved(self, folder: str) -> str:
        if os.path.islink(folder) or folder == posixpath.dirname(folder):
            return os.path.realpath(folder)
        return self._real(folder)

    def _hidden_by_writes(self) -> set[str]:
        above = {parent: list(table_folders(parent)) for parent in self._parents}
        folders = list({folder for own in above.values() for folder in own})
        unfinished = {found.folder: found for found in self._location.map(self._markers, folders) if found}
        return {
            path
            for path, aliases in (self._aliases.items() if unfinished else ())
            for alias in aliases
            for folder in above[posixpath.dirname(alias)]
            if folder in unfinished and unfinished[folder].hides(alias)
        }

    def _markers(self, folder: str) -> Markers | None:
        with contextlib.nullcontext() if folder in self._searched else unless_refused():
            markers = Markers(self._folders, folder)
            return markers if markers.writes else None
        return None


def _member(location: Location) -> _Member:
    """Splits a path into a literal part and a glob pattern.

    As much of the path as exists is taken literally, so a real name with * or [ in it wins over the pattern.
    """
    path = location.path
    if not location.is_web:  # On the web, ? starts a query.
        with location.reporting(f"cannot list {location}", "no such file or folder"):
            while glob.has_magic(path) and not location.filesystem.exists(path):
                path = posixpath.dirname(path)
    return _Member(path, location.path[len(path) :].lstrip("/"))


def _natural_order(file: File) -> tuple[list[str | int], str]:
    """Returns a sort key under which part.2 comes before part.10."""
    return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(file.name))], file.name
