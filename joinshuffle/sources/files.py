"""Where a table's files are, opening them, and noticing when they change."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from glob import has_magic
from typing import Any, NamedTuple

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from joinshuffle.errors import Error
from joinshuffle.sources.credentials import redacted, secrets_of, without_credentials

SHARED_PATHS = "Workers must see the client's paths: use a folder that all of them mount, or a URL such as s3://."

_VERSION_KEYS = ("mtime", "ETag", "etag", "LastModified", "created")  # each filesystem has its own word
# Parquet's columns are read in turns, so several small blocks serve better than one long read ahead.
_REMOTE_READS = {"cache_type": "blockcache", "block_size": 2 << 20}


class File(NamedTuple):
    """One file as it was when it was listed."""

    name: str  # what follows the location's path: "/a/b.parquet", or "" if the location is this file
    size: int
    version: object

    @classmethod
    def of(cls, name: str, entry: Mapping[str, Any]) -> File:
        version = next((entry[key] for key in _VERSION_KEYS if key in entry), None)
        # Some filesystems give a time as a number in a listing and as a datetime elsewhere.
        return cls(name, entry["size"], version.timestamp() if isinstance(version, datetime) else version)


@dataclass(frozen=True, repr=False)
class Location:
    """A file or folder. Messages show `str(location)` or `shown(file)`, never `path`, which may hold credentials."""

    filesystem: fsspec.AbstractFileSystem
    path: str  # absolute, since workers have other working directories
    secrets: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str, storage_options: Mapping[str, Any] | None = None) -> Location:
        if not text:
            raise Error("the path of the table is empty")
        if not isinstance(storage_options, Mapping | None):
            raise Error(f"storage_options must be a dict, not {type(storage_options).__name__}")
        if "://" not in text:
            if storage_options:
                raise Error(f"storage_options are for URLs such as s3://bucket/folder, and {text} is a local path")
            return cls(LocalFileSystem(), LocalFileSystem._strip_protocol(text))  # "::" is no chain of URLs here
        secrets = secrets_of(text, storage_options or {})
        try:
            filesystem, path = fsspec.core.url_to_fs(text, **(storage_options or {}))
        except Exception as problem:  # for a missing package, fsspec's message says which to install
            raise Error(f"cannot open {without_credentials(text)}: {redacted(problem, secrets)}") from None
        return cls(filesystem, path.rstrip("/") or path, secrets)

    @classmethod
    def for_writing(cls, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Location:
        """Where a link points, so that it is the folder that is replaced and not the link."""
        if not isinstance(path, str | os.PathLike):
            raise Error(f"the place to write must be a path, not {type(path).__name__}")
        location = cls.parse(os.fsdecode(path), storage_options)
        if not location.is_local and has_magic(location.path):
            raise Error(f"cannot write {location}: remote file systems take *, ? and [ as patterns")
        return replace(location, path=os.path.realpath(location.path)) if location.is_local else location

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    def shown(self, file: File | None = None) -> str:
        path = self.path + (file.name if file else "")
        return path if self.is_local else without_credentials(self.filesystem.unstrip_protocol(path))

    def __repr__(self) -> str:
        return self.shown()

    @contextmanager
    def reporting(self, failure: str, if_missing: str) -> Iterator[None]:
        """Turns what goes wrong with the files into an `Error`. Remote filesystems raise classes of their own."""
        expected = (OSError, ValueError, pa.ArrowException) if self.is_local else (Exception,)
        try:
            yield
        except (Error, MemoryError):
            raise
        except FileNotFoundError:
            raise Error(f"{failure}: {if_missing}") from None
        except expected as problem:
            raise Error(f"{failure}: {redacted(problem, self.secrets)}") from None

    @contextmanager
    def open(self, file: File) -> Iterator[Any]:
        """The file for Arrow to read. Failures while it is open become errors that name it, and so does a change."""
        path = self.path + file.name
        missing = f"the file is gone, or a worker cannot see it. {SHARED_PATHS}"
        with self.reporting(f"cannot read {self.shown(file)}", missing):
            self._check_unchanged(file)
            with pa.OSFile(path) if self.is_local else self.filesystem.open(path, "rb", **_REMOTE_READS) as stream:
                yield stream
            self._check_unchanged(file)

    def _check_unchanged(self, file: File) -> None:
        path = self.path + file.name
        self.filesystem.invalidate_cache(path)
        if File.of(file.name, self.filesystem.info(path)) != file:
            raise Error(f"{self.shown(file)} changed while it was being read; run the query again")
