"""Write one task's rows as Parquet files. The rows arrive sorted by partition, so one file is open at a time."""

from __future__ import annotations

import contextlib
import itertools
import operator
import os
import posixpath
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from joinshuffle.columns.batch import Batch, coalesced
from joinshuffle.columns.boundary import to_table
from joinshuffle.columns.encodings import plain
from joinshuffle.keys.ordering import run_starts
from joinshuffle.sources.files.location import SHARED_PATHS, Location
from joinshuffle.sources.files.markers import STAGED, STARTED, WriteId
from joinshuffle.sources.files.partition_values import folder_of, partition_texts, refusal
from joinshuffle.sources.writers.file_layout import Layout

_GROUP_ROWS = 1 << 19
_GROUP_BYTES = 32 << 20
_GROUPS_PER_FILE = 32
_LONGEST_FOLDER_KEY = 960  # A key in S3 has at most 1,024 bytes, which must leave room for a file's name.

Texts = tuple[str | None, ...]  # a value for each partition column


class Written(NamedTuple):
    path: str
    texts: Texts = ()
    folder: str = ""  # where it belongs, below the table's folder
    size: int = 0
    statistics: str = ""


def writing_to(
    target: Location, if_missing: str = "no such folder or bucket"
) -> contextlib.AbstractContextManager[None]:
    return target.reporting(f"Cannot write {target}", if_missing)


@dataclass(frozen=True)
class FileWriter:
    """Writes files under names of their own, so that a task that runs twice collides with nothing."""

    target: Location
    id: WriteId
    layout: Layout
    old_mode: int | None = None  # the permissions that the replaced files share, if there are any on a disk
    footer: Mapping[bytes, bytes] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)  # for Arrow's writer

    def write(self, batches: Iterable[Batch]) -> list[Written]:
        """Writes the batches, and returns the files in the order of their rows."""
        written: list[Written] = []
        for texts, runs in itertools.groupby(self._runs(batches), operator.itemgetter(0)):
            groups = map(self.table_of, coalesced((run for _, run in runs), _GROUP_BYTES, rows=_GROUP_ROWS))
            written += (self.write_file(one, itertools.islice(groups, _GROUPS_PER_FILE - 1), texts) for one in groups)
        return written

    def _runs(self, batches: Iterable[Batch]) -> Iterator[tuple[Texts, Batch]]:
        """Cuts the batches wherever the partition changes."""
        for batch in batches:
            if not self.layout.partitions:
                yield (), batch
                continue
            starts = np.flatnonzero(run_starts(batch, self.layout.keys))
            heads = batch.select(column for _, column in self.layout.partitions).take(pa.array(starts))
            columns = [self.texts_of(name, plain(heads[one], one.type)) for name, one in self.layout.partitions]
            for texts, span in zip(zip(*columns, strict=True), itertools.pairwise([*starts, batch.rows]), strict=True):
                yield texts, batch.slice(int(span[0]), int(span[1] - span[0]))

    def table_of(self, batch: Batch) -> pa.Table:
        return to_table(batch, self.layout.stored)

    def texts_of(self, column: str, values: pa.Array) -> list[str | None]:
        return partition_texts(column, values)

    def new_path(self, folder: str = "") -> str:
        return f"{self.id.marker(STAGED)}/{uuid.uuid4().hex}"

    def write_file(self, first: pa.Table, rest: Iterable[pa.Table] = (), texts: Texts = ()) -> Written:
        folder = self._folder(texts)
        files, path = self.target.filesystem, self.new_path(folder)
        options = {"compression": self.layout.compression, "write_page_checksum": True, **self.options}
        with writing_to(self.target, f"the folder is gone, or a worker cannot see it. {SHARED_PATHS}"):
            try:
                with files.open(path, "wb") as stream:
                    if self.old_mode is not None and (mode := os.stat(path).st_mode) & ~self.old_mode & 0o077:
                        os.chmod(path, mode & (self.old_mode | 0o700))
                    with pq.ParquetWriter(stream, first.schema, **options) as writer:
                        for table in itertools.chain([first], rest):
                            writer.write_table(table)
                        # Without the name, other rows written with the same settings could get the very same footer.
                        name = {b"joinshuffle.file": posixpath.basename(path).encode()}
                        writer.add_key_value_metadata({**name, **(self.footer if texts else {})})
                    size = stream.tell()
                    if self.old_mode is not None:  # The old rows are deleted soon, so these must outlast a power cut.
                        stream.flush()
                        os.fsync(stream.fileno())
            except BaseException:  # Closing the stream has stored the unfinished file.
                with contextlib.suppress(Exception):
                    files.rm_file(path)
                raise
            # An object store accepts files even after their write has ended and cleaned up.
            if self.target.is_object_store:
                files.invalidate_cache()
                if not files.exists(self.id.marker(STARTED)):
                    files.rm_file(path)
                    raise FileNotFoundError(path)
        return Written(path, texts, folder, size)

    def _folder(self, texts: Texts) -> str:
        folder = folder_of(self.layout.partition_names, texts)
        if texts and self.target.is_object_store and len(f"{self.target.path}/{folder}".encode()) > _LONGEST_FOLDER_KEY:
            longest = max(zip(self.layout.partition_names, texts, strict=True), key=lambda pair: len(pair[1] or ""))
            raise refusal(*longest, "the path of its folder would be too long")
        return folder
