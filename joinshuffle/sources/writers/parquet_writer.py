"""Write a result as a folder of Parquet files.

Workers write into a hidden folder inside the target. The client then names the files of the attempts that counted,
and has a `Replacement` make them the table.
"""

from __future__ import annotations

import functools
import numbers
import posixpath
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from joinshuffle.columns.boundary import empty_table
from joinshuffle.errors import Error
from joinshuffle.sources.files.fingerprints import footer_fingerprint
from joinshuffle.sources.files.location import SHARED_PATHS, Location
from joinshuffle.sources.parquet.buckets import MANIFEST, Bucketing, manifest
from joinshuffle.sources.parquet.folder_columns import RECORD_KEY, record_of
from joinshuffle.sources.writers.file_layout import Layout
from joinshuffle.sources.writers.file_writer import FileWriter, Written, writing_to
from joinshuffle.sources.writers.old_partitions import OldPartitions
from joinshuffle.sources.writers.replacing import Replacement

PARTITIONS = "partitions"


class FolderTransaction:
    """This context manager wraps one write. Unless it commits, what was at the target stays, and nothing else."""

    def __init__(self, target: Location, layout: Layout, overwrite: bool | str) -> None:
        is_partial = isinstance(overwrite, str) and overwrite == PARTITIONS
        if not is_partial and not isinstance(overwrite, numbers.Integral | np.bool_ | None):
            raise Error(f'overwrite must be True, False or "{PARTITIONS}", not {overwrite!r}.')
        if is_partial and not layout.partition_names:
            raise Error(f'overwrite="{PARTITIONS}" needs partition_by, the columns that name the partitions.')
        self._target, self._layout, self._overwrite = target, layout, bool(overwrite)
        self._old = OldPartitions(target, layout) if is_partial else None

    def __enter__(self) -> FolderTransaction:
        layout = self._layout
        with writing_to(self._target):
            # This refuses types that Parquet lacks.
            pq.write_table(empty_table(layout.schema), pa.MockOutputStream())
            footer = {RECORD_KEY: record_of(layout.outputs, layout.partition_names)} if layout.partition_names else {}
            self._replacement = replacement = Replacement(self._target, self._overwrite)
            if self._old:
                self._old.replaced_by([], replacement.found)  # A result that cannot fit is refused before it is made.
        try:
            with writing_to(self._target):
                replacement.begin()
        except BaseException as problem:
            self.__exit__(type(problem), problem)
            raise
        self.writer = FileWriter(self._target, replacement.id, layout, replacement.found.shared_mode(), footer)
        return self

    def commit(self, written: Sequence[Sequence[Written]], bucketing: Bucketing | None) -> None:
        """Makes the files in `written`, which are listed by task, the table or some of its partitions.

        An empty table is one file with no rows, which keeps the schema.
        """
        schema, folder = self._layout.schema, self._target.path
        tasks = {file: task for task, own in enumerate(written) for file in own}
        with writing_to(self._target, f"the files that the workers wrote are not here. {SHARED_PATHS}"):
            if not tasks and not (self._old and self._replacement.found.table_files()):
                tasks = {self.writer.write_file(empty_table(schema)): 0}
            names = {
                file: posixpath.join(file.folder, self.writer.id.file_name(position, len(tasks)))
                for position, file in enumerate(tasks)
            }
            sidecars = {}
            if bucketing:
                self._target.filesystem.invalidate_cache()
                marks = zip(names, self._target.map(self._fingerprint, list(names)), strict=True)
                listed = {names[file]: (tasks[file], mark) for file, mark in marks}
                staged = self.writer.new_path()
                self._target.filesystem.pipe_file(staged, manifest(bucketing, schema, listed))
                sidecars[staged] = posixpath.join(folder, MANIFEST)
            partitions = {file.folder for file in tasks if file.folder}
            replaced = functools.partial(self._old.replaced_by, partitions) if self._old else None
            moves = {file.path: posixpath.join(folder, name) for file, name in names.items()}
            self._replacement.commit(moves, sidecars, replaced)

    def _fingerprint(self, file: Written) -> str:
        with self._target.filesystem.open(file.path, "rb") as stream:
            return footer_fingerprint(stream, file.size)

    def __exit__(self, _kind: object, problem: BaseException | None, *_: object) -> None:
        if problem is not None and (explained := self._replacement.abandon(problem)) is not problem:
            raise explained from None
