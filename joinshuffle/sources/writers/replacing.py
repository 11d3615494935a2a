"""Replace a folder's table so that a failure at any step leaves the old rows or the new. See docs/writing.md.

The steps only create, move, list and delete files inside the folder, so they are the same on a disk, a mount point and
an object store. They need no lock: a write that commits stops the earlier ones, whether those are dead or alive.
"""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import timedelta

from joinshuffle.errors import Error
from joinshuffle.sources.files.folders import Folders, unless_refused, with_parents
from joinshuffle.sources.files.location import Location
from joinshuffle.sources.files.markers import (
    COMMITTED,
    PARTIAL,
    PLACING,
    STAGED,
    STARTED,
    Markers,
    Scope,
    WriteId,
    table_folders,
    token_of,
)
from joinshuffle.sources.writers.file_steps import flush, make_staging_folder, place, remove, remove_folders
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
        self._new_partitions: set[str] = set()

    def begin(self) -> None:
        if not self._target.is_object_store:  # On an object store, `makedirs` would create a mistyped bucket.
            self._files.makedirs(self._target.path, exist_ok=True)
        # Writes that begin together take new numbers until each has been the last, so all agree on their order.
        for _ in range(_ATTEMPTS):
            self._mark(STARTED)
            if max((markers := self._markers()).started, default=None) == self.id:
                break
            remove(self._target, [self.id.marker(STARTED)])
            self.id = markers.next_write()
        else:
            raise Error(f"Cannot write {self._target}: other writes keep beginning, or its listing lacks new files.")
        self._is_running = True
        make_staging_folder(self._target, self.id.marker(STAGED))

    def commit(
        self,
        files: Mapping[str, str],
        sidecars: Mapping[str, str],
        replaced: Callable[[TargetFolder], Collection[str]] | None = None,
    ) -> None:
        """Makes the staged files the table. The first two arguments map a staged path to its path in the folder.

        With `replaced`, the write replaces only the partitions that this function finds in the folder.
        """
        partitions = with_parents(map(posixpath.dirname, files.values())) - with_parents([self._target.path])
        self._look()
        self.found.check_place()
        self._check(partitions)
        self._new_partitions = partitions.difference(self.found.partitions)
        moves = list(files.items())
        for first in range(0, len(moves), _FILES_PER_MARK):
            self._mark(PLACING)  # The marker's time tells later writes whether a copy may still arrive.
            self._check_not_stopped()
            self._target.map(lambda move: place(self._target, *move), moves[first : first + _FILES_PER_MARK])
        scope = None
        if replaced:
            scope = self._declare_scope(replaced)
        else:
            self._look()
        self._check(partitions)
        if missing := set(files.values()) - self.found.paths:
            raise Error(f"Cannot write {self._target}: {self._target.at(min(missing))} was deleted meanwhile.")
        self._flush([*partitions, self._target.path])
        self._may_be_committed = True
        self._mark(COMMITTED)
        self._flush([self._target.path])
        for move in sidecars.items():
            place(self._target, *move)
        self._clear_replaced({*files.values(), *sidecars.values()}, scope)
        is_alone = not set(self._replaced_data(scope)).difference(files.values())
        self._is_running = False  # From here on, a missing `started` is this write's own doing.
        for kind in (PLACING, STARTED, COMMITTED, *([PARTIAL] if scope else [])):
            remove(self._target, [self.id.marker(kind)])
        if self.id in self._markers().writes:
            raise Error(f"Cannot write {self._target}: the markers of the write could not be deleted.")
        if not is_alone:
            raise Error(
                f"{self._target} also holds the files of a later write, which is under way or was killed. "
                "The next write to finish clears them."
            )

    def _check(self, partitions: Collection[str]) -> None:
        self.found.check(self._overwrite)
        self.found.check_partitions(partitions, self.id)
        self._give_way()

    def _give_way(self) -> None:
        """Raises if a later write of some partitions has chosen which files to keep, since those must stay."""
        markers = self.found.markers
        if any(write > self.id and PARTIAL in markers.writes[write] for write in markers.started):
            raise Error(f"Cannot write {self._target}: a write that began later is committing, and may undo this one.")

    def _declare_scope(self, replaced: Callable[[TargetFolder], Collection[str]]) -> Scope:
        """Records what this write replaces.

        It marks first and then looks, while an earlier write commits first and then looks for this mark. So either
        this write sees that commit and builds on it, or the earlier write gives way and deletes nothing.
        """
        self._mark(PARTIAL)
        for _ in range(_ATTEMPTS):
            self._look()
            if self.found.markers.writes == self._markers().writes:  # A listing may catch a write as it ends.
                break
        else:
            raise Error(f"Cannot write {self._target}: other writes keep changing it.")
        found, markers = self.found, self.found.markers
        hidden = {path for path in found.data if markers.hides(path)}
        shown = set(map(token_of, found.data.keys() - hidden))
        scope = Scope(
            frozenset(replaced(found)),
            frozenset(found.below(path) for path in hidden if token_of(path) != self.id.token),
            frozenset(write.token for write in markers.writes if write.token in shown),
        )
        self._files.pipe_file(self.id.marker(PARTIAL), scope.encoded())
        self._flush([self.id.marker(PARTIAL)])
        return scope

    def _clear_replaced(self, keep: Collection[str], scope: Scope | None) -> None:
        """Deletes the old rows and what stopped writes left. Each step makes the next one's deletions safe."""
        self._look()
        self._give_way()
        # A write of some partitions leaves alone whatever lies in the others.
        touched = scope and with_parents(posixpath.join(self._target.path, folder) for folder in scope.folders)
        kept = self._kept_writes()
        stopped = {
            write: kinds
            for write, kinds in self.found.writes.items()
            if write not in kept and (touched is None or write.folder in touched or write.folder == self._target.path)
        }
        self._clear(write.marker(STARTED) for write, kinds in stopped.items() if STARTED in kinds)
        self._clear(self.found.staged([self.id, *stopped]))
        tokens = {write.token for write in self._kept_writes() | self._writes_above()}
        sidecars = [path for path in self.found.sidecars if touched is None or posixpath.dirname(path) in touched]
        self._clear(
            path
            for path in [*sidecars, *self._replaced_data(scope)]
            if path not in keep and token_of(path) not in tokens
        )
        self._clear(
            write.marker(kind)
            for write, kinds in stopped.items()
            for kind in (PLACING, PARTIAL, COMMITTED)
            if kind in kinds and (kind != PLACING or not self._may_still_copy(write, kinds, scope))
        )
        remove_folders(self._target, [*(write.marker(STAGED) for write in [self.id, *stopped]), *self.found.partitions])

    def _replaced_data(self, scope: Scope | None) -> list[str]:
        unfinished = {write.token for write in self.found.markers.writes}
        return [path for path in self.found.data if scope is None or scope.drops(self.id, path, unfinished)]

    def _writes_above(self) -> set[WriteId]:
        """Gives the writes to tables that the target is a partition of. They may be placing files in it."""
        writes: set[WriteId] = set()
        for folder in list(table_folders(self._target.path))[1:]:
            with unless_refused():
                writes |= Markers(Folders(self._target), folder).started
        return writes

    def _kept_writes(self) -> set[WriteId]:
        return {write for write in self.found.markers.started if write >= self.id}

    def _may_still_copy(self, write: WriteId, kinds: Collection[str], scope: Scope | None) -> bool:
        """Tells whether a copy by a stopped write may still arrive.

        A copy can arrive after its source was deleted, so the marker that hides it must outlast any copy.
        """
        if not self._target.is_object_store or COMMITTED in kinds or (scope and write.token in scope.tokens):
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
        remove(self._target, doomed)
        self._look()
        if left := doomed & self.found.paths:
            raise Error(f"Cannot write {self._target}: {self._target.at(min(left))} could not be deleted.")

    def _check_not_stopped(self) -> None:
        if self.id not in self._markers().started:
            raise self._stopped()

    def _stopped(self) -> Error:
        kept = " If that write replaced only some partitions, the others may have this one's rows."
        return Error(
            f"Cannot write {self._target}: a write that began later has replaced it, or it was deleted."
            + (kept if self._may_be_committed else "")
        )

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
        remove_folders(self._target, self._new_partitions)
        remove(self._target, [self.id.marker(kind) for kind in (PLACING, PARTIAL, COMMITTED)])
        # A cancelled task may add a file while its folder is being emptied. It cannot once the folder is gone.
        for _ in range(_ATTEMPTS):
            remove(self._target, self.found.staged([self.id]))
            remove_folders(self._target, [self.id.marker(STAGED)])
            self._look()
            if self.id not in self.found.writes:
                remove_folders(self._target, [self._target.path] if self._creates_folder else [])
                return
        raise Error("some files could not be deleted")

    def _markers(self) -> Markers:
        return Markers(Folders(self._target), self._target.path)

    def _mark(self, kind: str) -> None:
        self._files.pipe_file(self.id.marker(kind), b"")

    def _flush(self, paths: Iterable[str]) -> None:
        if not self._creates_folder:  # Only old rows can be lost.
            flush(self._target, paths)
