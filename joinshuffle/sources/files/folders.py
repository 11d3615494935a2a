"""List folders, with as few requests to an object store as will do."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from joinshuffle.sources.files.location import Location

Entry = Mapping[str, Any]  # a file or folder, as fsspec describes it

_DISK_FOLDER = "lost+found"  # A mounted ext4 disk has it, and only root may list it.
_FAULTS = {getattr(errno, name) for name in ("EIO", "EREMOTEIO", "EBUSY", "ETIMEDOUT") if hasattr(errno, name)}


def is_hidden(path: str) -> bool:
    """Tells whether readers of Parquet folders skip the path. As in Spark, a partition's folder may start with _."""
    return any(
        part.startswith(".") or (part.startswith("_") and "=" not in part) or part == _DISK_FOLDER
        for part in path.split("/")
    )


def with_parents(folders: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for folder in folders:
        while folder and folder not in found:
            found.add(folder)
            folder = posixpath.dirname(folder)
    return found


@contextlib.contextmanager
def unless_refused() -> Iterator[None]:
    """Skips a request that the credentials do not allow.

    Each store refuses in its own way, so all errors are ignored but for connection and I/O faults.
    """
    try:
        yield
    except Exception as problem:
        if isinstance(problem, ConnectionError | TimeoutError) or getattr(problem, "errno", None) in _FAULTS:
            raise


class Folders:
    """Lists the folders of a filesystem, and remembers the names in each."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.listed: dict[str, set[str]] = {}
        self._files = location.filesystem
        self._files.invalidate_cache()

    def entry(self, path: str) -> Entry:
        try:
            return dict(self._files.info(path))
        except PermissionError:
            if not self.location.is_object_store:
                raise
            return {"name": path, "type": "directory"}  # Credentials for t/* may not ask about t itself.

    def entries(self, folder: str) -> Iterator[Entry]:
        """Gives what is in the folder. An object store lists a whole tree at once, and gives all files below it."""
        is_flat = self.location.is_object_store
        found = self._files.find(folder, detail=True).values() if is_flat else self._files.ls(folder, detail=True)
        self.listed[folder] = set()
        for entry in found:
            parent = folder
            if below := entry["name"][len(folder) :].strip("/"):
                for name in below.split("/"):
                    self.listed.setdefault(parent, set()).add(name)
                    parent = posixpath.join(parent, name)
                yield entry

    def names(self, folder: str) -> set[str]:
        """Gives the names in the folder, and none if there is no such folder."""
        if folder not in self.listed:
            try:
                paths = os.listdir(folder) if self.location.is_local else self._files.ls(folder, detail=False)
            except (FileNotFoundError, NotADirectoryError):
                paths = []
            self.listed[folder] = {posixpath.basename(path.rstrip("/")) for path in paths}
        return self.listed[folder]

    def names_starting(self, folder: str, prefix: str) -> set[str]:
        """Gives the folder's names that start with `prefix`.

        An object store is asked for these alone, since the folder may hold millions of others.
        """
        if folder in self.listed or not self.location.is_object_store:
            return {name for name in self.names(folder) if name.startswith(prefix)}
        try:
            paths = self._files.find(folder, prefix=prefix)
        except FileNotFoundError:
            return set()
        return {path[len(folder) :].lstrip("/").partition("/")[0] for path in paths}

    def has(self, folder: str, name: str) -> bool:
        if folder in self.listed:
            return name in self.listed[folder]
        return bool(self._files.exists(posixpath.join(folder, name)))
