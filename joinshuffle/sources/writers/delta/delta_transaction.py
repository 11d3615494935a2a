"""Take one write to a Delta table from its checks to its commit.

Each commit is for exactly the version after the one that was checked. That version's log entry then says for certain
whether the commit happened, whatever deltalake reported.
"""

from __future__ import annotations

import contextlib
import json
import posixpath
import random
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, unquote

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.plan.nodes import Query
from joinshuffle.sources.files.folders import Folders, with_parents
from joinshuffle.sources.files.location import SHARED_PATHS, Location
from joinshuffle.sources.files.markers import PLACING, STAGED, STARTED, Markers, WriteId, token_of
from joinshuffle.sources.files.s3_options import for_deltalake
from joinshuffle.sources.files.table_formats import refuse_writing_into
from joinshuffle.sources.lakes.delta_log import LOG, open_log, uri_of
from joinshuffle.sources.lakes.libraries import reporting, require_extra
from joinshuffle.sources.writers.delta.delta_files import ARROW_OPTIONS, DeltaFileWriter
from joinshuffle.sources.writers.delta.table_schema import TableSchema, for_append, for_new_rows
from joinshuffle.sources.writers.delta.writer_features import nested_types, unmet_demands
from joinshuffle.sources.writers.file_layout import Layout
from joinshuffle.sources.writers.file_steps import flush, make_staging_folder, place, remove, remove_folders
from joinshuffle.sources.writers.file_writer import Written, writing_to
from joinshuffle.sources.writers.target_folder import TargetFolder

if TYPE_CHECKING:
    from deltalake import DeltaTable

_MODES = ("error", "append", "overwrite")
_LOG_FILE = re.compile(r"[0-9]{20}\..*(json|parquet)")
_UNESCAPED = "/&'()+,:;=@!$"
_ATTEMPTS = 20
_LONGEST_WRITE = timedelta(days=7)  # VACUUM assumes the same.


class _Snapshot(NamedTuple):
    log: DeltaTable
    version: int
    schema: TableSchema
    properties: dict[str, str]
    protocol: Any
    table_id: str

    @staticmethod
    def of(target: Location) -> _Snapshot:
        log = open_log(target)
        with reporting(target, f"cannot open the Delta table {target}"):
            metadata = log.metadata()
            schema = TableSchema(json.loads(log.schema().to_json())["fields"], tuple(metadata.partition_columns))
            return _Snapshot(log, log.version(), schema, metadata.configuration, log.protocol(), str(metadata.id))

    @property
    def definition(self) -> tuple[object, ...]:
        version, features = self.protocol.min_writer_version, set(self.protocol.writer_features or ())
        return self.table_id, self.schema, self.properties, version, features


class DeltaTransaction:
    """Call `fitted` with the query, and then `commit` inside `writing`."""

    def __init__(self, target: Location, mode: str) -> None:
        if not isinstance(mode, str) or mode not in _MODES:
            raise Error(f"mode must be one of {', '.join(_MODES)}, not {mode!r}.")
        require_extra("delta")
        self._target, self._mode = target, mode
        self._uri, self._options = uri_of(target), for_deltalake(target.filesystem)
        self._may_be_committed = False
        self._placed: list[str] = []
        with writing_to(target):
            refuse_writing_into(Folders(target), with_parents([posixpath.dirname(target.path)]))
            found = None if self._is_table() else TargetFolder(target)
            self._creates_folder = found is not None and not found.exists
            # Another write may have created the table during that listing.
            self._old = _Snapshot.of(target) if found is None or self._is_table() else None
            if self._old:
                self._check_table(self._old)
            elif found:
                found.check_is_folder()
                if files := found.visible_files():
                    name = found.below(min(files))
                    raise Error(f"Cannot write {target}: it holds {name}, and is not a Delta table.")

    def _is_table(self) -> bool:
        return any(map(_LOG_FILE.fullmatch, Folders(self._target).names(posixpath.join(self._target.path, LOG))))

    def _check_table(self, old: _Snapshot) -> None:
        if self._mode == "error":
            raise Error(f'The Delta table {self._target} exists already. Pass mode="append" or mode="overwrite".')
        version, features = old.protocol.min_writer_version, old.protocol.writer_features or ()
        if unmet := unmet_demands(version, features, old.properties, old.schema.struct):
            raise Error(
                f"Cannot write the Delta table {self._target}: it uses {', '.join(unmet)}, "
                "which joinshuffle does not implement for writing."
            )
        if self._mode == "overwrite" and old.properties.get("delta.appendOnly", "").lower() == "true":
            raise Error(f"Cannot overwrite the Delta table {self._target}: it has delta.appendOnly set.")
        if self._mode == "overwrite" and (path := self._path_that_would_stay(old)):
            raise Error(
                f"Cannot overwrite the Delta table {self._target}: its log spells the file {path} in a way that "
                "deltalake cannot repeat, so the file's rows would stay. Overwrite it with its own writer, or write "
                "a new table."
            )

    def _path_that_would_stay(self, old: _Snapshot) -> str | None:
        """deltalake escapes the paths that it removes in its own way, while readers match them letter for letter."""
        with reporting(self._target, f"cannot open the Delta table {self._target}"):
            paths = pa.table(old.log.get_add_actions())["path"].to_pylist()
        return next((path for path in paths if quote(unquote(path), _UNESCAPED) != path), None)

    def fitted(self, query: Query, partition_by: Any) -> tuple[Query, tuple[str, ...]]:
        """Returns the query with its columns named as in the table, and the partition columns."""
        old = self._old
        if old and self._mode == "append":
            self._schema, outputs = old.schema, for_append(old.schema, query.outputs, partition_by)
        else:
            self._schema, outputs = for_new_rows(old.schema if old else None, query.outputs, partition_by)
        for field in self._schema.fields if old and "timestampNtz" not in (old.protocol.writer_features or ()) else ():
            if "timestamp_ntz" in nested_types(field["type"]):
                raise Error(
                    f'Column "{field["name"]}" has timestamps without a zone, and the Delta table {self._target} lacks '
                    "the feature timestampNtz. Cast it to TIMESTAMPTZ, or add the feature with DeltaTable.alter."
                )
        return replace(query, outputs=outputs), self._schema.partitions

    @contextlib.contextmanager
    def writing(self, layout: Layout) -> Iterator[DeltaFileWriter]:
        """Yields the workers' writer. If anything fails, it deletes the files unless the log may refer to them."""
        target, fields = self._target, self._schema.arrow_fields()
        with writing_to(target):
            markers = Markers(Folders(target), target.path)
        self._id = markers.next_write()
        try:
            with writing_to(target):
                if not target.is_object_store:
                    target.filesystem.makedirs(target.path, exist_ok=True)
                # Until a new table has a log, `.placing` keeps its files from being read as a plain folder.
                for kind in (PLACING, STARTED):
                    target.filesystem.pipe_file(self._id.marker(kind), b"")
                make_staging_folder(target, self._id.marker(STAGED))
            yield DeltaFileWriter(target, self._id, layout, options=ARROW_OPTIONS, fields=fields)
        except BaseException as problem:
            try:
                with writing_to(target):
                    self._withdraw()
            except Error:
                note = f"Files named *-{self._id.token}.* may be left in {target}."
                if isinstance(problem, Error):
                    raise Error(f"{problem} {note}") from None
                problem.add_note(note)
            raise
        # The rows are committed, so an error here would only invite the caller to append them again.
        with contextlib.suppress(Error), writing_to(target):
            self._clear(self._id)
            self._clear_killed(markers)

    def commit(self, files: Sequence[Written]) -> None:
        target, paths = self._target, [file.path for file in files]
        with writing_to(target, f"the files that the workers wrote are not here. {SHARED_PATHS}"):
            if not target.is_object_store:
                names = (self._id.file_name(position, len(files)) for position in range(len(files)))
                paths = [posixpath.join(target.path, one.folder, name) for one, name in zip(files, names, strict=True)]
                self._placed = paths
                for file, path in zip(files, paths, strict=True):
                    place(target, file.path, path)
                flush(target, [*paths, *self._partitions(), target.path])
            if self._id not in Markers(Folders(target), target.path).started:
                raise Error(f"Cannot write {target}: another write has cleared the folder meanwhile.")
        added = [(path[len(target.path) :].lstrip("/"), file) for path, file in zip(paths, files, strict=True)]
        old = self._old
        for attempt in range(_ATTEMPTS):
            if self._commit_after(old, added):
                return
            if old is None or self._mode != "append":
                break
            time.sleep(random.uniform(0, 0.02 * attempt))  # Writers that collide would otherwise stay in step.
            # An append depends on no rows, so it may follow any commit that keeps the table's definition.
            if (latest := _Snapshot.of(target)).definition != old.definition:
                break
            old = latest
        what = "changed" if old else "created"
        raise Error(
            f"Cannot write {target}: the commit conflicts with another writer's, which {what} the table meanwhile. "
            "That one stands, and nothing of this write was kept. Run it again."
        )

    def _commit_after(self, old: _Snapshot | None, added: Sequence[tuple[str, Written]]) -> bool:
        """Commits the next version, or returns False if another writer has."""
        target, version = self._target, old.version + 1 if old else 0
        self._may_be_committed = True
        try:
            with reporting(target, f"Cannot commit to {target}"):
                self._send(old, added)
            return True
        except Error as problem:
            failure = str(problem)
        with contextlib.suppress(Error), writing_to(target):
            target.filesystem.invalidate_cache()
            try:
                entry = target.filesystem.cat_file(posixpath.join(target.path, LOG, f"{version:020}.json"))
            except FileNotFoundError:
                # A request that got no clear answer may still take effect.
                self._may_be_committed = not target.is_local and "403 Forbidden" not in failure
            else:
                # A checkpoint can fail after the commit, or a reply be lost.
                is_ours = self._id.token.encode() in entry
                self._may_be_committed = is_ours
                return is_ours
        if not self._may_be_committed:
            raise Error(f"{failure.rstrip('.')}. The table is unchanged.")
        raise Error(
            f"{failure.rstrip('.')}. It is not known whether the commit took effect, so its files are kept. It did if "
            f"version {version} in the table's history has joinshuffle.write = {self._id.token}."
        )

    def _send(self, old: _Snapshot | None, added: Sequence[tuple[str, Written]]) -> None:
        from deltalake import CommitProperties, Schema
        from deltalake.transaction import AddAction, create_table_with_add_actions

        schema, names = Schema.from_json(json.dumps(self._schema.struct)), list(self._schema.partitions)
        now = time.time_ns() // 10**6
        actions: list[Any] = [
            AddAction(path, file.size, dict(zip(names, file.texts, strict=True)), now, True, file.statistics)
            for path, file in added
        ]
        # Left to retry, deltalake would let an overwrite keep the rows of an append that came between.
        properties = CommitProperties({"joinshuffle.write": self._id.token}, max_commit_retries=0)
        if old:
            old.log.create_write_transaction(actions, self._mode, schema, names, commit_properties=properties)
        else:
            create_table_with_add_actions(
                self._uri, schema, actions, "error", names, storage_options=self._options, commit_properties=properties
            )

    def _partitions(self) -> set[str]:
        return with_parents(map(posixpath.dirname, self._placed)) - with_parents([self._target.path])

    def _withdraw(self) -> None:
        target = self._target
        remove(target, [self._id.marker(STARTED)])  # From here on, a task that still runs deletes its own file.
        if self._may_be_committed:
            return self._clear(self._id, keeps_hiding=self._old is None)
        files = self._placed
        if target.is_object_store:
            files = [path for path in TargetFolder(target).data if token_of(path) == self._id.token]
        remove(target, files)
        remove_folders(target, self._partitions())
        self._clear(self._id)
        return remove_folders(target, [posixpath.join(target.path, LOG), target.path] if self._creates_folder else [])

    def _clear(self, write: WriteId, keeps_hiding: bool = False) -> None:
        """Deletes a write's markers and staged files. A cancelled task may add a file until their folder is gone."""
        target, staged = self._target, write.marker(STAGED)
        for _ in range(0 if target.is_object_store else _ATTEMPTS):
            remove(target, [posixpath.join(staged, name) for name in Folders(target).names(staged)])
            remove_folders(target, [staged])
            if not target.filesystem.exists(staged):
                break
        remove(target, [write.marker(STARTED), *([] if keeps_hiding else [write.marker(PLACING)])])

    def _clear_killed(self, markers: Markers) -> None:
        """Clears what killed writes left under hidden names, which VACUUM skips."""
        for write, kinds in markers.writes.items():
            with contextlib.suppress(FileNotFoundError, NotImplementedError):
                began = self._target.filesystem.modified(write.marker(min(kinds))).timestamp()
                if time.time() - began > _LONGEST_WRITE.total_seconds():
                    self._clear(write)
