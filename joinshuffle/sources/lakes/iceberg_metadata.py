"""Read the metadata files and the manifests of an Iceberg table, through pyiceberg."""

from __future__ import annotations

import gzip
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pyiceberg.avro.file import AvroFile
from pyiceberg.io.fsspec import FsspecInputFile
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil
from pyiceberg.typedef import Record
from pyiceberg.types import StructType

from joinshuffle.sources.files.location import Location
from joinshuffle.sources.lakes.libraries import reporting
from joinshuffle.sources.lakes.snapshot import file_at

DATA, POSITION_DELETES, EQUALITY_DELETES = range(3)
_DELETED = 2  # An entry of this status only records that its file has left the table.


class Loaded(NamedTuple):
    location: Location  # of the metadata file
    metadata: TableMetadata


class Manifest(NamedTuple):
    path: str
    spec_id: int
    has_deletes: bool
    sequence: int
    partition_bounds: Sequence[tuple[bytes | None, bytes | None]]  # for each field of the spec, if they are known


class Entry(NamedTuple):
    """This is a file of data or of deletes. Its statistics are by field id."""

    sequence: int
    partition: Mapping[int, Any]  # by the id of the spec's field
    content: int | None
    path: str
    format: str
    rows: int
    size: int
    nulls: Mapping[int, int] | None
    lows: Mapping[int, bytes] | None
    highs: Mapping[int, bytes] | None
    key: bytes | None
    data_file: str | None  # the only one that these deletes refer to
    offset: int | None  # of a deletion vector
    length: int | None


# The specification gives the fields these ids, and they are in the order of `Entry`'s from `content` on.
_FILE_IDS = (134, 100, 101, 103, 104, 110, 125, 128, 131, 143, 144, 145)
_PARTITION_ID = 102


def read_metadata(location: Location) -> Loaded:
    with reporting(location, f"cannot open the Iceberg table {location}"):
        text = location.filesystem.cat_file(location.path)
        text = gzip.decompress(text) if location.path.endswith((".gz.metadata.json", ".gz")) else text
        return Loaded(location, TableMetadataUtil.parse_raw(text.decode()))


def read_manifest_list(store: Location, uri: str) -> list[Manifest]:
    fields, records = _avro(store, uri)
    return [
        Manifest(path, spec_id, bool(content), sequence or 0, [(each[-2], each[-1]) for each in summaries or ()])
        for path, spec_id, content, sequence, summaries in map(_getter(fields, (500, 502, 517, 515, 507)), records)
    ]


def read_manifest(store: Location, manifest: Manifest) -> list[Entry]:
    """pyiceberg's own entries leave out where a deletion vector is, so these are made from the plain records."""
    fields, records = _avro(store, manifest.path)
    of_file = _struct_of(fields, 2)
    described = _getter(of_file, (_PARTITION_ID, *_FILE_IDS))
    partition_ids = [field.field_id for field in _struct_of(of_file, _PARTITION_ID).fields]
    entries = []
    for status, sequence, file in map(_getter(fields, (0, 3, 2)), records):
        if status != _DELETED:
            values, *rest = described(file)
            partition = {number: values[at] for at, number in enumerate(partition_ids)}
            entries.append(Entry(manifest.sequence if sequence is None else sequence, partition, *rest))
    return entries


def _avro(store: Location, uri: str) -> tuple[StructType, list[Record]]:
    file = file_at(store, uri, 0)
    with reporting(store, f"cannot read {store.shown(file)}"), store.reading(file):
        data = store.filesystem.cat_file(file.name)
        with AvroFile[Record](_InMemory(uri, data)) as reader:
            # pyiceberg takes the end of a file that was cut short for the end of its records.
            if not data.endswith(reader.header.sync):
                raise ValueError("the file is cut short")
            return reader.schema.as_struct(), list(reader)


class _InMemory(FsspecInputFile):
    def __init__(self, uri: str, data: bytes) -> None:
        super().__init__(uri, None)
        self._data = data

    def open(self, seekable: bool = True) -> io.BytesIO:
        return io.BytesIO(self._data)


def _struct_of(fields: StructType, field_id: int) -> StructType:
    found = next(field.field_type for field in fields.fields if field.field_id == field_id)
    assert isinstance(found, StructType)
    return found


def _getter(fields: StructType, ids: Sequence[int]) -> Callable[[Record], list[Any]]:
    """Return a function that gives a record's values for these ids, with None for those that its version lacks."""
    positions = {field.field_id: at for at, field in enumerate(fields.fields)}
    wanted = [positions.get(number) for number in ids]
    return lambda record: [None if at is None else record[at] for at in wanted]
