"""Read which rows are deleted, on a worker. The two formats store a deletion vector in the same way."""

from __future__ import annotations

import zlib
from collections import defaultdict
from dataclasses import dataclass

import pyarrow as pa
from pyroaring import BitMap64

from joinshuffle.plan.types import TEXT
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.files.read_ahead import open_ranges
from joinshuffle.sources.lakes.snapshot import file_at
from joinshuffle.sources.page_limits import PageLimit
from joinshuffle.sources.parquet.group_reader import GroupReader
from joinshuffle.sources.parquet.parquet_footer import Footer
from joinshuffle.sources.parquet.parquet_split import Deleted

_MAGIC = (1681511377).to_bytes(4, "little")
FRAME_BYTES = 8  # In a file, a vector has its length before it and its CRC-32 after it, both big-endian.


@dataclass(frozen=True)
class DeletionVector:
    data_file: File
    stored: bytes | tuple[File, int, int]  # the vector itself, or its file with the start and the end of its frame
    count: int

    def read(self, location: Location, limit: PageLimit) -> Deleted:
        with location.reading(self.data_file if isinstance(self.stored, bytes) else self.stored[0]):
            vector = self.stored if isinstance(self.stored, bytes) else _unframed(location, *self.stored)
            if not vector.startswith(_MAGIC):
                raise ValueError("its deletion vector is damaged, or not in the portable format")
            if len(positions := BitMap64.deserialize(vector[len(_MAGIC) :])) != self.count:
                raise ValueError(f"its deletion vector has {len(positions):,} rows, but the log says {self.count:,}")
        return {self.data_file.name: positions}


def _unframed(location: Location, file: File, start: int, stop: int) -> bytes:
    frame: bytes = location.filesystem.cat_file(location.path + file.name, start=start, end=stop)
    vector = frame[4:-4]
    if frame != len(vector).to_bytes(4, "big") + vector + zlib.crc32(vector).to_bytes(4, "big"):
        raise ValueError("a deletion vector in it is damaged")
    return vector


@dataclass(frozen=True)
class PositionDeletes:
    """This is a Parquet file of Iceberg's, whose rows each name a data file and a position in it."""

    file: File

    def read(self, location: Location, limit: PageLimit) -> Deleted:
        deleted: defaultdict[str, BitMap64] = defaultdict(BitMap64)
        with open_ranges(location, self.file) as stream:
            footer = Footer(stream)
            if not footer.leaves.keys() >= (fields := {"file_path", "pos"}):
                raise ValueError("a file of position deletes must have the columns file_path and pos")
            stops = {number: group.num_rows for number, group in enumerate(footer.groups) if group.num_rows}
            reader = GroupReader(stream, footer, fields, stops, limit)
            for chunk in (chunk for group, stop in stops.items() for chunk in reader.read(group, 0, stop)):
                pairs = pa.table({"path": chunk["file_path"].cast(TEXT), "at": chunk["pos"].cast(pa.uint64())})
                for path in pairs.group_by("path", use_threads=False).aggregate([("at", "list")]).to_pylist():
                    deleted[file_at(location, path["path"], 0).name].update(path["at_list"])
        return dict(deleted)
