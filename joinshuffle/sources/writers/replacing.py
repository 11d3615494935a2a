"""Replace a folder's table so that a failure at any step leaves the old rows or the new. See docs/writing.md.

The steps only create, move, list and delete files inside the folder, so they are the same on a disk, a mount point and
an object store. They need no lock: a write that commits stops the earlier ones, whether those are dead or alive.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta

from joinshuffle.errors import Error
from joinshuffle.sources.files.folders import Folders
from joinshuffle.sources.files.location import Location
from joinshuffle.sources.files.markers import COMMITTED, PLACING, STAGED, STARTED, Markers, WriteId, token_of
from joinshuffle.sources.writers.target_folder import TargetFolder

_FILES_PER_MARK = 64
_LONGEST_COPY = timedelta(hours=1)  # to copy `_FILES_PER_MARK` files within an object store
_ATTEMPTS = 10


class Replacement:
    """Takes one write through its steps. After `begin`, call `commit`, or `abandon` if anything fails."""

    def __init__(self, target: Location, overwrite: bool) -> None:
        self._target, self._overwrite, self._files = target, overwrite, target.filesystem
        self.found = TargetFolder(target)
        self.found.check_place()
        self.found.check(overwrite)
        self._creates_folder = not self.found.exists
        self.id = self.found.markers.next_write()
        self._is_running = self._may_be_committed = False

    def begin(self) -> None:
        if not self._target.is_object_store:  # On an object store, `makedirs` would create a mistyped bucket.
            self._files.makedirs(self._target.path, exist_ok=True)
        # Writes that begin together take new numbers until each has been the last, so all agree on their order.
        for _ in range(_ATTEMPTS):
            self._mark(STARTED)
            if max((markers := self._markers()).started, default=None) == self.id:
                break
            self._remove([self.id.marker(STARTED)])
            self.id = markers.next_write()
        else:
            raise Error(f"Cannot write {self._target}: other writes keep beginning, or its listing lacks new files.")
        self._is_running = True
        if not self._target.is_object_store:
            self._files.mkdir(self.id.marker(STAGED), create_parents=False)
        if self._target.is_local:
            with contextlib.suppress(OSError):  # Some mounts have no modes.
                shutil.copymode(self._target.path, self.id.marker(STAGED))  # Workers may run as other users.

    def commit(self, files: Mapping[str, str], sidecars: Mapping[str, str]) -> None:
        """Makes the staged files the table. Both arguments map a staged path to its path in the folder."""
        self._look()
        self.found.check_place()
        self.found.check(self._overwrite)
        moves = list(files.items())
        for first in range(0, len(moves), _FILES_PER_MARK):
            self._mark(PLACING)  # The marker's time tells later writes whether a copy may still arrive.
            self._check_not_stopped()
            self._target.map(lambda move: self._place(*move), moves[first : first + _FILES_PER_MARK])
        self._look()
        self.found.check(self._overwrite)
        self._flush()
        self._may_be_committed = True
        self._mark(COMMITTED)
        self._flush()
        for move in sidecars.items():
            self._place(*move)
        self._clear_replaced(keep={*files.values(), *sidecars.values()})
        is_alone = self.found.data.keys() == set(files.values())
        self._is_running = False  # From here on, a missing `started` is this write's own doing.
        for kind in (PLACING, STARTED, COMMITTED):
            self._remove([self.id.marker(kind)])
        if self.id in self._markers().writes:
            raise Error(f"Cannot write {self._target}: the markers of the write could not be deleted.")
        if not is_alone:
            raise Error(
                f"{self._target} also holds the files of a later write, which is under way or was killed. "
                "The next write to finish clears them."
            )

    def _clear_replaced(self, keep: Collection[str]) -> None:
        """Deletes the old table and what stopped writes left. Each step makes the next one's deletions safe."""
        self._look()
        stopped = {write: kinds for write, kinds in self.found.writes.items() if write not in self._kept_writes()}
        self._clear(write.marker(STARTED) for write, kinds in stopped.items() if STARTED in kinds)
        self._clear(self.found.staged([self.id, *stopped]))
        tokens = {write.token for write in self._kept_writes()}
        self._clear(
            path
            for path in [*self.found.sidecars, *self.found.data]
            if path not in keep and token_of(path) not in tokens
        )
        self._clear(
            write.marker(kind)
            for write, kinds in stopped.items()
            for kind in (PLACING, COMMITTED)
            if kind in kinds and not self._may_still_copy(write, kinds)
        )
        self._remove_folders([*(write.marker(STAGED) for write in [self.id, *stopped]), *self.found.partitions])

    def _kept_writes(self) -> set[WriteId]:
        return {write for write in self.found.markers.started if write >= self.id}

    def _may_still_copy(self, write: WriteId, kinds: Collection[str]) -> bool:
        """Tells whether a copy by a stopped write may still arrive.

        A copy can arrive after its source was deleted, so the marker that hides it must outlast any copy.
        """
        if not self._target.is_object_store or COMMITTED in kinds:
            return False
        try:
            age = self._files.modified(self.id.marker(COMMITTED)) - self._files.modified(write.marker(PLACING))
        except (FileNotFoundError, NotImplementedError):
            return True
        return bool(age < _LONGEST_COPY)

    def _look(self) -> None:
        """Lists the folder again, and raises if a later write has stopped this one.

        A later write stops this one before it drops its markers, so its files are never taken for old ones.
        """
        self.found = TargetFolder(self._target)
        if self._is_running:
            self._check_not_stopped()

    def _clear(self, paths: Iterable[str]) -> None:
        """Deletes the files and looks again, since a store may report a delete that it did not do."""
        doomed = set(paths)
        self._remove(doomed)
        self._look()
        if left := doomed & self.found.paths:
            raise Error(f"Cannot write {self._target}: {self._target.at(min(left))} could not be deleted.")

    def _check_not_stopped(self) -> None:
        if self.id not in self._markers().started:
            raise self._stopped()

    def _stopped(self) -> Error:
        return Error(f"Cannot write {self._target}: a write that began later has replaced it, or it was deleted.")

    def abandon(self, problem: BaseException) -> BaseException:
        """Takes back a write that has not committed. Returns what to raise, which says what is left, and where."""
        state, is_clean = "The folder has the old rows or the new", False
        with contextlib.suppress(Error), self._target.reporting("cannot clean up", "it is gone"):
            kinds = self._markers().writes.get(self.id, set())
            is_stopped = self._is_running and STARTED not in kinds
            if is_stopped and isinstance(problem, Error):
                problem = self._stopped()
            if self._may_be_committed and not is_stopped and (COMMITTED in kinds or not self._is_running):
                state, is_clean = "The new rows are committed", not kinds
            else:
                state = "The new rows are not committed"
                self._withdraw(removes_data=not (is_stopped and self._may_be_committed))
                return problem
        left = (
            ", but other programs may see a mixture until the next write clears what is left over: "
            f"{self._target.at(self.id.marker('*'))}, and the files that those markers hide"
        )
        note = f"{state}{'' if is_clean else left}."
        if isinstance(problem, Error):
            return Error(f"{str(problem).rstrip('.')}. {note}")
        problem.add_note(note)
        return problem

    def _withdraw(self, removes_data: bool) -> None:
        """Deletes this write's markers and staged files, and its placed files too if `removes_data`.

        Files that may have been the table are left to the write that replaced them.
        """
        self._is_running = False
        self._clear([self.id.marker(STARTED)])
        if removes_data:
            self._clear(path for path in self.found.data if token_of(path) == self.id.token)
        self._remove([self.id.marker(PLACING), self.id.marker(COMMITTED)])
        # A cancelled task may add a file while its folder is being emptied. It cannot once the folder is gone.
        for _ in range(_ATTEMPTS):
            self._remove(self.found.staged([self.id]))
            self._remove_folders([self.id.marker(STAGED)])
            self._look()
            if self.id not in self.found.writes:
                self._remove_folders([self._target.path] if self._creates_folder else [])
                return
        raise Error("some files could not be deleted")

    def _markers(self) -> Markers:
        return Markers(Folders(self._target), self._target.path)

    def _mark(self, kind: str) -> None:
        self._files.pipe_file(self.id.marker(kind), b"")

    def _place(self, staged: str, path: str) -> None:
        if self._target.is_local:
            os.replace(staged, path)  # fsspec would answer a failure with a copy, which can stop halfway.
        elif self._target.is_object_store:
            self._files.cp_file(staged, path)
        else:
            self._files.mv(staged, path)

    def _flush(self) -> None:
        """Syncs a local folder that has old rows to lose, so that the steps stay in order through a power cut."""
        if self._target.is_local and not self._creates_folder:
            with contextlib.suppress(OSError):  # Some systems cannot flush a folder.
                descriptor = os.open(self._target.path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def _remove(self, paths: Collection[str]) -> None:
        """Deletes files one by one, since a bulk delete hides refusals and takes [ in a name for a pattern."""

        def remove(path: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                self._files.rm_file(path)

        self._target.map(remove, sorted(paths))

    def _remove_folders(self, folders: Iterable[str]) -> None:
        """Removes those of the folders that are empty, the deepest first."""
        for folder in () if self._target.is_object_store else sorted(folders, reverse=True):
            with contextlib.suppress(OSError):
                self._files.rmdir(folder)
