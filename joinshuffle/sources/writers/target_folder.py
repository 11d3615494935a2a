"""Find what is in a folder that is to be written, and which of it belongs to the table."""

from __future__ import annotations

import contextlib
import functools
import operator
import posixpath
from collections.abc import Collection, Iterable, Iterator

from joinshuffle.errors import Error
from joinshuffle.sources.files.folders import Entry, Folders, is_hidden, unless_refused, with_parents
from joinshuffle.sources.files.location import Location
from joinshuffle.sources.files.markers import (
    PARQUET_SUFFIXES,
    STAGED,
    STARTED,
    Markers,
    WriteId,
    is_marker,
    is_partition,
    table_folders,
)
from joinshuffle.sources.files.table_formats import refuse_writing_into
from joinshuffle.sources.parquet.buckets import MANIFEST

# These describe a table's files, and would be wrong about the new ones. So would Hadoop's checksums, named .FILE.crc.
_SIDECARS = (MANIFEST, "_SUCCESS", "_metadata", "_common_metadata")


class TargetFolder:
    """Lists the target once. Links count as files and are never followed, so nothing outside it is ever deleted."""

    def __init__(self, target: Location) -> None:
        self._target, self._folders = target, Folders(target)
        self.paths: set[str] = set()
        self.data: dict[str, Entry] = {}  # Parquet files, and links that stand for a partition
        self.sidecars: list[str] = []
        self._foreign: list[str] = []  # what readers would take for rows, though it is no part of the table
        for entry in self._walk(target.path):
            self._sort(entry)
        listed = self._folders.listed
        self.exists = target.path in listed and (bool(listed[target.path]) or not target.is_object_store)
        self.partitions = [folder for folder in listed if folder != target.path and self._is_table_folder(folder)]
        # Markers are made before the files that they hide, so a look after the files misses none.
        self.markers = Markers(Folders(target), target.path)
        self._all_markers = [self.markers, *(Markers(self._folders, folder) for folder in self.partitions)]
        self.writes = {write: kinds for markers in self._all_markers for write, kinds in markers.writes.items()}

    def _walk(self, folder: str) -> Iterator[Entry]:
        try:
            entries = list(self._folders.entries(folder))
        except (FileNotFoundError, NotADirectoryError):
            return
        except PermissionError:
            # s3fs asks about t itself when t/ is empty, which credentials for t/* may not do.
            if not self._target.is_object_store or Markers(Folders(self._target), folder).writes:
                raise
            return
        for entry in entries:
            name = posixpath.basename(entry["name"])
            if entry["type"] != "directory" or entry.get("islink"):
                yield entry
            elif not self._target.is_object_store and (is_marker(name) or not is_hidden(name)):
                yield from self._walk(entry["name"])

    def _sort(self, entry: Entry) -> None:
        path = entry["name"]
        folder, name = posixpath.split(path)
        self.paths.add(path)
        is_inside = self._is_table_folder(folder)
        if not name:  # This entry is an object store's stand-in for a folder.
            return
        if is_hidden(self.below(path)):
            checked = name[1:].removesuffix(".crc") if name.startswith(".") and name.endswith(".crc") else ""
            if is_inside and (name in _SIDECARS or checked in _SIDECARS or checked.endswith(PARQUET_SUFFIXES)):
                self.sidecars.append(path)
        elif is_inside and self._is_data(entry):
            self.data[path] = entry
        else:
            self._foreign.append(path)

    def _is_data(self, entry: Entry) -> bool:
        if entry.get("islink") and self._target.filesystem.isdir(entry["name"]):
            return is_partition(entry["name"])
        return bool(entry["name"].lower().endswith(PARQUET_SUFFIXES))

    def below(self, path: str) -> str:
        return path[len(self._target.path) :].lstrip("/")

    def _is_table_folder(self, folder: str) -> bool:
        return self._target.path in table_folders(folder) and not is_hidden(self.below(folder))

    def staged(self, writes: Iterable[WriteId]) -> list[str]:
        folders = {write.marker(STAGED) for write in writes}
        return [path for path in self.paths if posixpath.dirname(path) in folders]

    def table_files(self) -> list[str]:
        """Gives the files that readers take for the table now."""
        unfinished = {markers.folder: markers for markers in self._all_markers if markers.writes}
        return [
            path
            for path in self.data
            if not any(
                unfinished[own].hides(path) for own in table_folders(posixpath.dirname(path)) if own in unfinished
            )
        ]

    def visible_files(self) -> list[str]:
        return [*self._foreign, *self.table_files()]

    def linked_partitions(self) -> list[str]:
        links = (path for path, entry in self.data.items() if entry.get("islink"))
        return sorted(filter(self._target.filesystem.isdir, links))

    def shared_mode(self) -> int | None:
        """Gives the permissions that all of a local table's files have, or None if there are none."""
        modes = [entry["mode"] for entry in self.data.values()] if self._target.is_local else []
        return functools.reduce(operator.and_, modes) if modes else None

    def check_is_folder(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if self._folders.entry(self._target.path)["type"] != "directory":
                raise Error(
                    f"{self._target} exists already as a file, which a folder cannot safely replace. Delete it first."
                )

    def check_place(self) -> None:
        """Refuses a target that is a file, or that lies in a table with a transaction log, such as Delta."""
        self.check_is_folder()
        inside = [folder for folder in self._folders.listed if not is_hidden(self.below(folder))]
        refuse_writing_into(self._folders, with_parents([self._target.path, *inside]), self.data)

    def check(self, overwrite: bool) -> None:
        """Refuses a write that would delete what it may not, or whose rows readers would not see alone."""
        target = self._target
        if not overwrite and self._is_taken():
            raise Error(f"{target} exists already. Pass overwrite=True to replace it.")
        if self._foreign:
            name = self.below(min(self._foreign))
            why = "is not a Parquet file" if "/" not in name else "is not a Parquet file in a key=value folder"
            raise Error(f"{target} is not replaced, because it holds {name}, which {why}.")
        for folder in list(table_folders(target.path))[1:]:
            is_being_replaced = False
            with unless_refused():
                is_being_replaced = Markers(self._folders, folder).committed is not None
            if is_being_replaced:
                raise Error(
                    f"Cannot write {target}: a write to all of {target.at(folder)} has not finished. "
                    "If it was killed, run it again first."
                )

    def check_partitions(self, folders: Collection[str], write: WriteId) -> None:
        """Refuses partitions' folders in which new files would be lost, or be read with another value."""
        target = self._target
        if taken := sorted(self.paths.intersection(folders)):
            raise Error(f"Cannot write {target}: {self.below(taken[0])} is a link or a file, and not a folder.")
        for other, kinds in self.writes.items():
            if STARTED in kinds and other.folder in folders:
                raise Error(
                    f"Cannot write {target}: a write to {target.at(other.folder)} has not finished. "
                    "If it was killed, run it again first."
                )
        spellings = {folder.casefold(): folder for folder in self.partitions}
        for folder in sorted(folders):
            if (known := spellings.setdefault(folder.casefold(), folder)) != folder:
                if not self._ignores_case(write):
                    return
                raise Error(
                    f"Cannot write {target}: this disk ignores case, so the partitions {self.below(known)} and "
                    f"{self.below(folder)} would be one folder."
                )

    def _ignores_case(self, write: WriteId) -> bool:
        folder, name = posixpath.split(write.marker(STARTED))
        return not self._target.is_object_store and self._target.filesystem.exists(posixpath.join(folder, name.upper()))

    def _is_taken(self) -> bool:
        """Tells whether the target exists. A folder that holds nothing but uncommitted writes counts as absent."""
        if not self.markers.writes:
            return self.exists
        names = self._folders.listed.get(self._target.path, ())
        others = [posixpath.join(self._target.path, name) for name in names if not is_marker(name)]
        others = [*set(others).difference(self.partitions), *filter(self._is_in_partition, self.paths)]
        return self.markers.committed is not None or not all(map(self.markers.hides, others))

    def _is_in_partition(self, path: str) -> bool:
        return is_partition(self.below(path).partition("/")[0])
