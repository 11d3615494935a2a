"""Write a folder of Parquet files that appears whole or not at all.

Workers write into a hidden folder beside the target, under names of their own, so a task that runs twice collides
with nothing. The client then takes the files of the attempts that counted, and renames the folder into place.
"""

from __future__ import annotations

import contextlib
import itertools
import posixpath
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from joinshuffle.columns.batch import Batch, coalesced
from joinshuffle.columns.boundary import empty_table, to_table
from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.nodes import Query
from joinshuffle.sources.buckets import MANIFEST, Bucketing, fingerprint, manifest
from joinshuffle.sources.files import SHARED_PATHS, Location

_GROUP_ROWS = 1 << 19
_GROUP_BYTES = 32 << 20
_GROUPS_PER_FILE = 32


@dataclass(frozen=True)
class FolderWriter:
    """What a task needs to write its rows."""

    target: Location
    folder: str
    outputs: Sequence[tuple[str, Column]]

    def write(self, batches: Iterable[Batch]) -> list[str]:
        """Returns the files, in the order of their rows."""
        groups = (to_table(batch, self.outputs) for batch in coalesced(batches, _GROUP_BYTES, rows=_GROUP_ROWS))
        return [self.write_file(first, itertools.islice(groups, _GROUPS_PER_FILE - 1)) for first in groups]

    def write_file(self, first: pa.Table, rest: Iterable[pa.Table] = ()) -> str:
        path = f"{self.folder}/{uuid.uuid4().hex}"
        with (
            _reporting(self.target, f"the folder is gone, or a worker cannot see it. {SHARED_PATHS}"),
            self.target.filesystem.open(path, "wb") as stream,
            pq.ParquetWriter(stream, first.schema, write_page_checksum=True) as writer,
        ):
            for table in itertools.chain([first], rest):
                writer.write_table(table)
            # Without this, other rows written with the same settings could get the very same footer.
            writer.add_key_value_metadata({"joinshuffle.file": posixpath.basename(path)})
        return path


def _reporting(
    target: Location, if_missing: str = "no such folder or bucket"
) -> contextlib.AbstractContextManager[None]:
    return target.reporting(f"Cannot write {target}", if_missing)


class FolderTransaction:
    """A context manager. Unless `commit` is reached, what was at the target stays, and nothing else is left."""

    def __init__(self, target: Location, query: Query, overwrite: bool) -> None:
        self._target, self._schema, self._overwrite = target, query.schema, overwrite
        self._files: Any = target.filesystem
        parent, name = posixpath.split(target.path.rstrip("/"))
        self._hidden = posixpath.join(parent, f".{name}.{uuid.uuid4().hex[:12]}")
        self.writer = FolderWriter(target, f"{self._hidden}.writing", query.outputs)

    def __enter__(self) -> FolderTransaction:
        if repeated := [name for name, count in Counter(map(str.lower, self._schema.names)).items() if count > 1]:
            raise Error(f'Two columns are named "{repeated[0]}", which Parquet readers refuse. Rename one with AS.')
        with _reporting(self._target):
            self._check_target()
            pq.write_table(empty_table(self._schema), pa.MockOutputStream())  # refuses types that Parquet lacks
            if self._files.async_impl:  # an object store has no folders, and `makedirs` would create a mistyped bucket
                self._files.pipe_file(f"{self.writer.folder}/started", b"")
            else:
                self._files.makedirs(f"{self.writer.folder}/done")
        return self

    def _check_target(self) -> None:
        path = self._target.path
        self._files.invalidate_cache()
        if not self._files.exists(path):
            return
        if not self._overwrite:
            raise Error(f"{self._target} exists already. Pass overwrite=True to replace it.")
        for file in self._files.find(path):
            name = posixpath.basename(file)
            if name and not name.startswith(("_", ".")) and not name.lower().endswith((".parquet", ".parq", ".pq")):
                raise Error(f"{self._target} is not replaced, because it holds {name}, which is not a Parquet file.")

    def commit(self, written: Sequence[Sequence[str]], bucketing: Bucketing | None) -> None:
        """`written` has each partition's files. An empty result is one file with no rows, which keeps the schema."""
        files = [(partition, file) for partition, own in enumerate(written) for file in own]
        files = files or [(0, self.writer.write_file(empty_table(self._schema)))]
        done, path, old = f"{self.writer.folder}/done", self._target.path, f"{self._hidden}.replaced"
        with _reporting(self._target, f"the files that the workers wrote are not here. {SHARED_PATHS}"):
            self._files.invalidate_cache()
            listed = {}
            for number, (partition, file) in enumerate(files):
                name = f"part-{number:0{max(len(str(len(files))), 5)}}.parquet"
                if bucketing:
                    with self._files.open(file, "rb") as stream:
                        listed[name] = partition, fingerprint(stream, self._files.size(file))
                self._files.mv(file, f"{done}/{name}")
            if bucketing:
                self._files.pipe_file(f"{done}/{MANIFEST}", manifest(bucketing, self._schema, listed))
            self._check_target()
            replaces = self._files.exists(path)
            if replaces:
                self._move(path, old)
            try:
                self._move(done, path)
            except BaseException:
                if self._files.async_impl and self._files.exists(path):  # there a move copies file by file
                    self._files.rm(path, recursive=True)
                if replaces:
                    self._move(old, path)
                raise
            if replaces and self._files.exists(old):
                self._files.rm(old, recursive=True)

    def _move(self, source: str, target: str) -> None:
        if not self._files.async_impl:
            self._files.mv(source, target, recursive=True)
            return
        # `mv` would try to copy the folder itself, which an object store does not have.
        files = [file for file in self._files.find(source) if not file.endswith("/")]
        if files:
            self._files.copy(files, [target + file[len(source) :] for file in files], on_error="raise")
        self._files.rm(source, recursive=True)

    def __exit__(self, *_: object) -> None:
        # A cancelled task may add a file while the folder is being emptied. It cannot once the folder is gone.
        for _attempt in range(10):
            with contextlib.suppress(Error), _reporting(self._target):
                self._files.invalidate_cache()
                if self._files.exists(self.writer.folder):
                    self._files.rm(self.writer.folder, recursive=True)
                return
