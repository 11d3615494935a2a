"""A location says where a table's files are, opens them, and notices when they change."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from glob import has_magic
from typing import Any, NamedTuple, TypeVar

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from joinshuffle.common.redaction import redacted_message, secrets_of, without_credentials
from joinshuffle.errors import Error
from joinshuffle.sources.files.fingerprints import LocalVersion, fingerprint
from joinshuffle.sources.files.s3_options import PROTOCOLS, for_s3fs

SHARED_PATHS = "Workers must see the client's paths: use a folder that all of them mount, or a URL such as s3://."

IMMUTABLE = "immutable"  # This is the version of a file that its table format never changes.

# Each filesystem has its own words. A tag changes with the content, while a time can be set back.
_TAG_KEYS = ("ETag", "etag")
_TIME_KEYS = ("mtime", "LastModified", "created")
_REMOTE_REQUESTS = 16
# Parquet's columns are read in turns, so several small blocks serve better than one long read ahead.
_REMOTE_READS = {"cache_type": "blockcache", "block_size": 2 << 20}

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class File(NamedTuple):
    """Describes one file as it was when it was listed."""

    name: str  # what follows the location's path: "/a/b.parquet", or "" if the location is this file
    size: int
    version: object
    fingerprint: str | None = None  # of a remote file that has no tag


def _remote_version(entry: Mapping[str, Any]) -> object:
    version = next((entry[key] for key in (*_TAG_KEYS, *_TIME_KEYS) if entry.get(key)), None)
    # Some filesystems give a time as a number in a listing and as a datetime elsewhere.
    return version.timestamp() if isinstance(version, datetime) else version


@dataclass(frozen=True, repr=False)
class Location:
    """A location is a file or folder on a filesystem.

    Messages show `str(location)` or `shown(file)`, never `path`, which may hold credentials.
    """

    filesystem: fsspec.AbstractFileSystem
    path: str  # It is absolute, since workers have other working directories.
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
            # In a local path, "::" does not chain URLs.
            return cls(LocalFileSystem(), LocalFileSystem._strip_protocol(text))
        secrets = secrets_of(text, storage_options or {})
        if text.partition("://")[0] in PROTOCOLS:
            storage_options = for_s3fs(storage_options or {})
        try:
            filesystem, path = fsspec.core.url_to_fs(text, **(storage_options or {}))
        except Exception as problem:  # For a missing package, fsspec's message says which to install.
            raise Error(f"cannot open {without_credentials(text)}: {redacted_message(problem, secrets)}") from None
        return cls(filesystem, path.rstrip("/") or path, secrets)

    @classmethod
    def for_writing(cls, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Location:
        """Parses a path to write to. Local links are resolved, so that the checks see the folder itself."""
        if not isinstance(path, str | os.PathLike):
            raise Error(f"the place to write must be a path, not {type(path).__name__}")
        location = cls.parse(os.fsdecode(path), storage_options)
        if not location.is_local and has_magic(location.path):
            raise Error(f"cannot write {location}: remote file systems take *, ? and [ as patterns")
        return replace(location, path=os.path.realpath(location.path)) if location.is_local else location

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def is_object_store(self) -> bool:
        """Tells whether the filesystem is an object store, which has no folders and cannot rename."""
        return bool(self.filesystem.async_impl)

    @property
    def is_web(self) -> bool:
        return "://" in self.path

    def at(self, path: str) -> Location:
        return replace(self, path=path)

    def map(self, call: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
        """Applies `call` to each item, in parallel on an object store. All calls have ended when this does."""
        if not self.is_object_store or len(items) < 2:
            return list(map(call, items))
        with ThreadPoolExecutor(_REMOTE_REQUESTS) as pool:
            return list(pool.map(call, items))

    def file(self, entry: Mapping[str, Any]) -> File:
        """Describes a listed file, so that it compares as different once the file is replaced."""
        path, size = entry["name"], entry["size"]
        name = path[len(self.path) :]
        if self.is_local:
            version = LocalVersion.of(path)
            return File(name, version.stamp.size, version)
        if not size or any(entry.get(key) for key in _TAG_KEYS):
            return File(name, size, _remote_version(entry))
        with self.filesystem.open(path, "rb", **_REMOTE_READS) as stream:
            return File(name, size, _remote_version(entry), fingerprint(stream, size))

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
            raise Error(f"{failure}: {redacted_message(problem, self.secrets)}") from None

    def reading(self, file: File) -> AbstractContextManager[None]:
        missing = f"the file is gone, as after an overwrite or a vacuum, or a worker cannot see it. {SHARED_PATHS}"
        return self.reporting(f"cannot read {self.shown(file)}", missing)

    @contextmanager
    def open(self, file: File) -> Iterator[Any]:
        """Opens the file for Arrow to read. A failure or a change while it is open becomes an error that names it."""
        path = self.path + file.name
        with self.reading(file):
            self.check_unchanged(file)
            with pa.OSFile(path) if self.is_local else self.filesystem.open(path, "rb", **_REMOTE_READS) as stream:
                yield stream
            self.check_unchanged(file)

    def check_unchanged(self, file: File) -> None:
        if file.version == IMMUTABLE:
            return
        path = self.path + file.name
        if isinstance(file.version, LocalVersion):
            is_same = file.version.describes(path)
        else:
            self.filesystem.invalidate_cache(path)
            entry = self.filesystem.info(path)
            is_same = (entry["size"], _remote_version(entry)) == (file.size, file.version)
        if not is_same:
            raise self.changed(file)

    def changed(self, file: File) -> Error:
        message, host = f"{self.shown(file)} changed while it was being read", socket.gethostname()
        if isinstance(file.version, LocalVersion) and file.version.stamp.disk[0] != host:
            return Error(f"{message}, or {host} has another file at that path. {SHARED_PATHS}")
        return Error(f"{message}; run the query again")
