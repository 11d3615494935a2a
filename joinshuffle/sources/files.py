"""Finding a table's files, opening them, and noticing when they change."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from glob import has_magic
from typing import Any, NamedTuple

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from joinshuffle.errors import Error

_VERSION_KEYS = ("mtime", "ETag", "etag", "LastModified", "created")  # each filesystem has its own word
_DIGITS = re.compile(r"([0-9]+)")


class File(NamedTuple):
    """One file as it was when it was listed."""

    name: str  # what follows the location's path: "/a/b.parquet", or "" if the location is this file
    size: int
    version: object


@dataclass(frozen=True)
class Location:
    """A file or folder."""

    filesystem: fsspec.AbstractFileSystem
    path: str  # absolute, since workers have other working directories

    @classmethod
    def parse(cls, text: str) -> Location:
        if not text:
            raise Error("the path of the table is empty")
        try:
            if "://" in text:
                return cls(*fsspec.core.url_to_fs(text))
            return cls(LocalFileSystem(), LocalFileSystem._strip_protocol(text))  # "::" is no chain of URLs here
        except (ImportError, OSError, ValueError) as error:
            raise Error(f"cannot open the table's location: {error}") from None

    @classmethod
    def for_writing(cls, path: str | os.PathLike[str]) -> Location:
        """Where a link points, so that it is the folder that is replaced and not the link."""
        if not isinstance(path, str | os.PathLike):
            raise Error(f"the place to write must be a path, not {type(path).__name__}")
        location = cls.parse(os.fsdecode(path))
        is_local = isinstance(location.filesystem, LocalFileSystem)
        if not is_local and has_magic(location.path):
            raise Error(f"cannot write {location.path}: remote file systems take *, ? and [ as patterns")
        return cls(location.filesystem, os.path.realpath(location.path)) if is_local else location

    def path_of(self, file: File) -> str:
        return self.path + file.name

    def files(self) -> list[File]:
        """Every file here or below, in no order, except markers and hidden ones: names that start with _ or a dot."""
        try:
            return list(self._walk(self.filesystem.info(self.path)))
        except FileNotFoundError as error:
            raise Error(f"no such file or folder: {error.filename or self.path}") from None
        except (OSError, ValueError) as error:
            raise Error(f"cannot list {self.path}: {error}") from None

    def _walk(self, entry: Mapping[str, Any]) -> Iterator[File]:
        if entry["type"] == "file":
            yield _file(entry["name"][len(self.path) :], entry)
        elif entry["type"] == "directory":
            for child in self.filesystem.ls(entry["name"], detail=True):
                if not child["name"].rpartition("/")[2].startswith(("_", ".")):
                    # A listing describes a link itself, while `info` follows it.
                    yield from self._walk(self.filesystem.info(child["name"]) if child.get("islink") else child)

    @contextmanager
    def open(self, file: File) -> Iterator[Any]:
        """The file for Arrow to read. Failures while it is open become errors that name it, and so does a change."""
        path = self.path_of(file)
        local = isinstance(self.filesystem, LocalFileSystem)
        try:
            with pa.OSFile(path) if local else self.filesystem.open(path, "rb") as stream:
                self._check_unchanged(file)
                yield stream
            self._check_unchanged(file)
        except FileNotFoundError:
            raise Error(f"cannot read {path}: the file is gone, or this machine cannot see it") from None
        except MemoryError:
            raise
        except (OSError, pa.ArrowException, UnicodeError) as error:
            raise Error(f"cannot read {path}: {str(error).strip()}") from None

    def _check_unchanged(self, file: File) -> None:
        path = self.path_of(file)
        if _file(file.name, self.filesystem.info(path)) != file:
            raise Error(f"{path} changed while it was being read; run the query again")


def _file(name: str, entry: Mapping[str, Any]) -> File:
    version = next((entry[key] for key in _VERSION_KEYS if key in entry), None)
    # Some filesystems give a time as a number in a listing and as a datetime elsewhere.
    return File(name, entry["size"], version.timestamp() if isinstance(version, datetime) else version)


def natural_order(file: File) -> tuple[list[str | int], str]:
    """A sort key under which part.2 comes before part.10."""
    return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(file.name))], file.name
