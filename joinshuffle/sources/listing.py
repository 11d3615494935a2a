"""Finding the files that a path, a glob or a list of them stands for."""

from __future__ import annotations

import glob
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, NamedTuple

from joinshuffle.errors import Error
from joinshuffle.sources.files import File, Location

_DIGITS = re.compile(r"([0-9]+)")

_Entry = Mapping[str, Any]


class _Member(NamedTuple):
    path: str  # a file or folder, taken literally
    pattern: str  # what to match below it, or "" for everything


@dataclass(frozen=True, repr=False)
class Listing:
    location: Location  # the deepest folder that holds all members, or the one file
    members: tuple[_Member, ...]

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
        return ", ".join(map(self._shown, self.members[:3])) + (", ..." if len(self.members) > 3 else "")

    def _shown(self, member: _Member) -> str:
        path = posixpath.join(*member) if member.pattern else member.path
        return replace(self.location, path=path).shown()

    def files(self) -> list[File]:
        """As they are now, in the table's order. Markers, hidden files and files of no bytes are left out."""
        self.location.filesystem.invalidate_cache()
        found: dict[str, File] = {}
        for member in self.members:
            with self.location.reporting(f"cannot list {self._shown(member)}", "no such file or folder"):
                entries = [entry for match in self._matches(member) for entry in self._walk(match)]
            if member.pattern and not entries:
                raise Error(f"no file matches {self._shown(member)}")
            found |= {entry["name"]: File.of(entry["name"][len(self.location.path) :], entry) for entry in entries}
        files = sorted(found.values(), key=_natural_order)
        if not files:
            raise Error(f"there are no Parquet files or CSV files in {self}")
        if unsized := [file for file in files if file.size is None]:
            raise Error(f"cannot read {self.location.shown(unsized[0])}: the server does not tell its size")
        if not any(file.size for file in files):
            raise Error(f"{self.location.shown(files[0])} is empty, so the table has no columns")
        return [file for file in files if file.size]

    def _matches(self, member: _Member) -> list[_Entry]:
        filesystem = self.location.filesystem
        if not member.pattern:
            return [filesystem.info(member.path)]
        matches = filesystem.glob(posixpath.join(glob.escape(member.path), member.pattern), detail=True)
        asks_for_hidden = _is_hidden(member.pattern)
        return [entry for name, entry in matches.items() if asks_for_hidden or not _is_hidden(name[len(member.path) :])]

    def _walk(self, entry: _Entry) -> Iterator[_Entry]:
        filesystem, name = self.location.filesystem, entry["name"]
        if entry.get("islink"):  # a listing describes a link itself, while `info` follows it
            entry = filesystem.info(name)
        if entry["type"] == "file":
            yield entry
        elif entry["type"] == "directory":
            # An object store lists a whole tree at once, but `find` does not follow links.
            children = (
                filesystem.ls(name, detail=True)
                if self.location.is_local
                else filesystem.find(name, detail=True).values()
            )
            for child in children:
                if (below := child["name"][len(name) :].strip("/")) and not _is_hidden(below):
                    yield from self._walk(child)


def _member(location: Location) -> _Member:
    """As much of the path as exists is taken literally, so a real name with * or [ in it wins over the pattern."""
    path = location.path
    if "://" not in path:  # on the web, ? starts a query
        with location.reporting(f"cannot list {location}", "no such file or folder"):
            while glob.has_magic(path) and not location.filesystem.exists(path):
                path = posixpath.dirname(path)
    return _Member(path, location.path[len(path) :].lstrip("/"))


def _is_hidden(path: str) -> bool:
    """As in Spark, a partition's folder may start with _."""
    return any(part.startswith(".") or (part.startswith("_") and "=" not in part) for part in path.split("/"))


def _natural_order(file: File) -> tuple[list[str | int], str]:
    """A sort key under which part.2 comes before part.10."""
    return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(file.name))], file.name
