"""Write a result as a folder of Parquet files.

Workers write into a hidden folder inside the target, under names of their own, so a task that runs twice collides with
nothing. The client then names the files of the attempts that counted, and has a `Replacement` make them the table.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import posixpath
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from joinshuffle.columns.batch import Batch, coalesced
from joinshuffle.columns.boundary import empty_table, to_table
from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.nodes import Query
from joinshuffle.sources.files.fingerprints import footer_fingerprint
from joinshuffle.sources.files.location import SHARED_PATHS, Location
from joinshuffle.sources.files.markers import STAGED, STARTED, WriteId
from joinshuffle.sources.parquet.buckets import MANIFEST, Bucketing, manifest
from joinshuffle.sources.writers.replacing import Replacement

_GROUP_ROWS = 1 << 19
_GROUP_BYTES = 32 << 20
_GROUPS_PER_FILE = 32


@dataclass(frozen=True)
class FolderWriter:
    """Writes one task's rows as staged Parquet files."""

    target: Location
    id: WriteId
    outputs: Sequence[tuple[str, Column]]
    old_mode: int | None  # the permissions that the replaced files share, if there are any on a disk

    def write(self, batches: Iterable[Batch]) -> list[str]:
        """Writes the batches, and returns the files in the order of their rows."""
        groups = (to_table(batch, self.outputs) for batch in coalesced(batches, _GROUP_BYTES, rows=_GROUP_ROWS))
        return [self.write_file(first, itertools.islice(groups, _GROUPS_PER_FILE - 1)) for first in groups]

    def write_file(self, first: pa.Table, rest: Iterable[pa.Table] = ()) -> str:
        files, path = self.target.filesystem, self.new_path()
        with _reporting(self.target, f"the folder is gone, or a worker cannot see it. {SHARED_PATHS}"):
            with files.open(path, "wb") as stream:
                if self.old_mode is not None and (mode := os.stat(path).st_mode) & ~self.old_mode & 0o077:
                    os.chmod(path, mode & (self.old_mode | 0o700))
                with pq.ParquetWriter(stream, first.schema, write_page_checksum=True) as writer:
                    for table in itertools.chain([first], rest):
                        writer.write_table(table)
                    # Without this, other rows written with the same settings could get the very same footer.
                    writer.add_key_value_metadata({"joinshuffle.file": posixpath.basename(path)})
                if self.old_mode is not None:  # The old rows are deleted soon, so these must outlast a power cut.
                    stream.flush()
                    os.fsync(stream.fileno())
            # An object store accepts files even after their write has ended and cleaned up.
            if self.target.is_object_store:
                files.invalidate_cache()
                if not files.exists(self.id.marker(STARTED)):
                    files.rm_file(path)
                    raise FileNotFoundError(path)
        return path

    def new_path(self) -> str:
        return f"{self.id.marker(STAGED)}/{uuid.uuid4().hex}"


def check_names(names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(map(str.lower, names)).items() if count > 1]:
        raise Error(f'Two columns are named "{repeated[0]}", which Parquet readers refuse. Rename one with AS.')


def _reporting(
    target: Location, if_missing: str = "no such folder or bucket"
) -> contextlib.AbstractContextManager[None]:
    return target.reporting(f"Cannot write {target}", if_missing)


class FolderTransaction:
    """This context manager wraps one write. Unless it commits, what was at the target stays, and nothing else."""

    def __init__(self, target: Location, query: Query, overwrite: bool) -> None:
        self._target, self._query, self._overwrite = target, query, overwrite

    def __enter__(self) -> FolderTransaction:
        check_names(self._query.schema.names)
        with _reporting(self._target):
            # This refuses types that Parquet lacks.
            pq.write_table(empty_table(self._query.schema), pa.MockOutputStream())
            self._replacement = replacement = Replacement(self._target, self._overwrite)
        try:
            with _reporting(self._target):
                replacement.begin()
        except BaseException as problem:
            self.__exit__(type(problem), problem)
            raise
        self.writer = FolderWriter(self._target, replacement.id, self._query.outputs, replacement.found.shared_mode())
        return self

    def commit(self, written: Sequence[Sequence[str]], bucketing: Bucketing | None) -> None:
        """Makes the files in `written`, which are listed by partition, the table.

        An empty result is one file with no rows, which keeps the schema.
        """
        schema, folder = self._query.schema, self._target.path
        partitions = {file: partition for partition, own in enumerate(written) for file in own}
        partitions = partitions or {self.writer.write_file(empty_table(schema)): 0}
        names = {file: self.writer.id.file_name(position, len(partitions)) for position, file in enumerate(partitions)}
        with _reporting(self._target, f"the files that the workers wrote are not here. {SHARED_PATHS}"):
            sidecars = {}
            if bucketing:
                self._target.filesystem.invalidate_cache()
                marks = zip(names, self._target.map(self._fingerprint, list(names)), strict=True)
                listed = {names[file]: (partitions[file], mark) for file, mark in marks}
                staged = self.writer.new_path()
                self._target.filesystem.pipe_file(staged, manifest(bucketing, schema, listed))
                sidecars[staged] = posixpath.join(folder, MANIFEST)
            self._replacement.commit({file: posixpath.join(folder, name) for file, name in names.items()}, sidecars)

    def _fingerprint(self, path: str) -> str:
        with self._target.filesystem.open(path, "rb") as stream:
            return footer_fingerprint(stream, self._target.filesystem.size(path))

    def __exit__(self, _kind: object, problem: BaseException | None, *_: object) -> None:
        if problem is not None and (explained := self._replacement.abandon(problem)) is not problem:
            raise explained from None
