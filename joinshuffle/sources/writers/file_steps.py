"""Move, flush and delete files, in the way that is safe on each kind of filesystem."""

import contextlib
import os
import posixpath
import shutil
from collections.abc import Collection, Iterable

from joinshuffle.sources.files.location import Location

_ATTEMPTS = 10


def make_staging_folder(target: Location, folder: str) -> None:
    if not target.is_object_store:
        target.filesystem.mkdir(folder, create_parents=False)
    if target.is_local:
        with contextlib.suppress(OSError):  # Some mounts have no modes.
            shutil.copymode(target.path, folder)  # Workers may run as other users.


def place(target: Location, staged: str, path: str) -> None:
    files, folder = target.filesystem, posixpath.dirname(path)
    if target.is_object_store:
        files.cp_file(staged, path)
        return
    # fsspec would answer a failure on a local disk with a copy, which can stop halfway.
    move = os.replace if target.is_local else files.mv
    for _ in range(_ATTEMPTS if folder != target.path else 0):
        # Another write may remove a partition's folder for as long as it is empty.
        with contextlib.suppress(FileNotFoundError):
            files.makedirs(folder, exist_ok=True)
            move(staged, path)
            return
        if not files.exists(staged):
            break
    move(staged, path)


def flush(target: Location, paths: Iterable[str]) -> None:
    """Syncs local files or folders, so that a write's steps stay in order through a power cut."""
    for path in paths if target.is_local else ():
        with contextlib.suppress(OSError):  # Some systems cannot flush a folder.
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def remove(target: Location, paths: Collection[str]) -> None:
    """Deletes files one by one, since a bulk delete hides refusals and takes [ in a name for a pattern."""

    def remove_one(path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            target.filesystem.rm_file(path)

    target.map(remove_one, sorted(paths))


def remove_folders(target: Location, folders: Iterable[str]) -> None:
    """Removes those of the folders that are empty, the deepest first."""
    for folder in () if target.is_object_store else sorted(folders, reverse=True):
        with contextlib.suppress(OSError):
            target.filesystem.rmdir(folder)
