"""Describe one version of a Delta table."""

from __future__ import annotations

import base64
import json
import operator
import posixpath
import re
import string
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from joinshuffle.columns.boundary import to_plain
from joinshuffle.common.caching import cached_property
from joinshuffle.errors import UnsupportedError
from joinshuffle.plan.types import engine_type
from joinshuffle.sources.files.hive import Constants
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.lakes.deletions import FRAME_BYTES, DeletionVector
from joinshuffle.sources.lakes.delta_log import LOG, open_log
from joinshuffle.sources.lakes.delta_statistics import summaries
from joinshuffle.sources.lakes.libraries import reporting
from joinshuffle.sources.lakes.snapshot import DataFile, Summary, file_at
from joinshuffle.sources.parquet.field_mapping import Identity, MappedField
from joinshuffle.sources.ranges import Range

_NEWEST_READER = 3
_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "timestampNanos", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck"),  # These two concern only the log.
    *("variantType", "variantType-preview"),  # These are often on with no column of that type.
}
_PHYSICAL_NAME, _ID = b"delta.columnMapping.physicalName", b"delta.columnMapping.id"
_ABSOLUTE = re.compile(r"/|[a-z][a-z0-9+.-]*:/", re.IGNORECASE)
_UUID_CHARACTERS = 20
_Z85_TO_BASE85 = str.maketrans(
    string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#",
    string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
)


class DeltaSnapshot:
    def __init__(self, location: Location, version: int | None) -> None:
        """With no `version` it is the latest one, and is followed by later ones."""
        log = open_log(location, version)
        self._location, self._is_pinned, self.store = location, version is not None, location.at("")
        with reporting(location, f"cannot read the Delta table {location}"):
            self.version, protocol, metadata = log.version(), log.protocol(), log.metadata()
            features = protocol.reader_features or []
            self._refuse_unknown(protocol.min_reader_version, features, json.loads(log.schema().to_json()))
            can_map = protocol.min_reader_version == 2 or "columnMapping" in features
            self._mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower() if can_map else "none"
            schema = pa.schema(log.schema().to_arrow())
            self.fields = tuple(MappedField.of(field, self._identity) for field in schema)
            self._logged_names = {field.name: self._logged_name(field) for field in schema}
            self._partition_columns, self._actions = metadata.partition_columns, pa.table(log.get_add_actions())
            self._stamp = self._own_stamp()
        self._summaries: dict[str, Sequence[Summary]] = {}

    def _refuse_unknown(self, reader: int, features: Sequence[str], schema: Any) -> None:
        unknown = [f"the reader feature {name}" for name in sorted(set(features) - _READER_FEATURES)]
        unknown += [f"reader version {reader}"] * (reader > _NEWEST_READER)
        unknown += [f"the type VARIANT (column {each['name']})" for each in schema["fields"] if _has_variant(each)]
        if unknown:
            raise UnsupportedError(f"the Delta table {self._location} needs {unknown[0]}, which is not supported")

    def _logged_name(self, field: pa.Field) -> str:
        return str(field.name if self._mode == "none" else field.metadata[_PHYSICAL_NAME].decode())

    def _identity(self, field: pa.Field) -> Identity:
        if self._mode not in ("none", "name", "id"):
            raise UnsupportedError(f"the column mapping mode {self._mode} of {self._location} is not supported")
        if self._mode == "none" or _ID not in (field.metadata or {}):  # A list's item has no id.
            return Identity(None, (field.name,))
        return (
            Identity(int(field.metadata[_ID]), ())
            if self._mode == "id"
            else Identity(None, (self._logged_name(field),))
        )

    def _commit_path(self, version: int) -> str:
        return f"{self._location.path}/{LOG}/{version:020}.json"

    def _own_stamp(self) -> object:
        """Tell apart commits with one number, since a table may be deleted and made again."""
        self._location.filesystem.invalidate_cache(path := self._commit_path(self.version))
        with suppress(FileNotFoundError):
            return self._location.filesystem.ukey(path)
        return object()  # Only a checkpoint is left of it, so it cannot be recognized.

    def _is_superseded(self) -> bool:
        with suppress(FileNotFoundError):  # An object store takes two requests to say that a path does not exist.
            return bool(self._location.filesystem.cat_file(self._commit_path(self.version + 1), start=0, end=1))
        return False

    def latest(self) -> DeltaSnapshot:
        checks = [lambda: self._own_stamp() != self._stamp, lambda: not self._is_pinned and self._is_superseded()]
        with reporting(self._location, f"cannot read the Delta table {self._location}"):
            if not any(self._location.map(operator.call, checks)):
                return self
        return DeltaSnapshot(self._location, self.version if self._is_pinned else None)

    def files(self, ranges: Sequence[Range]) -> Sequence[DataFile]:
        return self._files

    @cached_property
    def _files(self) -> list[DataFile]:
        if not self._actions.num_rows:
            return []
        paths, sizes, rows, times, vectors = map(
            self._listed, ("path", "size_bytes", "num_records", "modification_time", "deletion_vector")
        )
        files = []
        for at, constants in enumerate(self._constants()):
            file = self._file(unquote(paths[at]), sizes[at])
            deletions = (self._vector(file, vectors[at]),) if vectors[at] else ()
            deleted = sum(vector.count for vector in deletions)
            files.append(DataFile(file, rows[at], constants, partial(self._summary, at), deletions, deleted))
        # The log gives the newest first, and in no fixed order within a commit.
        return [files[at] for at in sorted(range(len(files)), key=lambda at: (times[at], paths[at]))]

    def _listed(self, column: str) -> list[Any]:
        actions = self._actions
        return list(actions[column].to_pylist()) if column in actions.schema.names else [None] * actions.num_rows

    def _file(self, path: str, size: int = 0) -> File:
        return file_at(self.store, path if _ABSOLUTE.match(path) else f"{self._location.path}/{path}", size)

    def _constants(self) -> list[Constants]:
        columns = {}
        for name in self._partition_columns:
            values = self._actions["partition"].combine_chunks().field(name)
            coded = to_plain(values, engine_type(values.type)).dictionary_encode("encode")
            scalars = list(coded.dictionary)  # Files share these, so that each is pickled once.
            columns[name] = [scalars[code] for code in coded.indices.to_pylist()]
        return [{name: values[at] for name, values in columns.items()} for at in range(self._actions.num_rows)]

    def _summary(self, at: int, field: str) -> Summary:
        if field not in self._summaries:
            self._summaries[field] = summaries(self._actions, self._logged_names[field])
        return self._summaries[field][at]

    def _vector(self, data_file: File, logged: dict[str, Any]) -> DeletionVector:
        kind, text, size = logged["storageType"], logged["pathOrInlineDv"], logged["sizeInBytes"]
        with reporting(self._location, f"cannot read the deletion vector of {self.store.shown(data_file)}"):
            if kind == "i":
                return DeletionVector(data_file, _from_z85(text)[:size], logged["cardinality"])
            if kind == "u":
                name = f"deletion_vector_{uuid.UUID(bytes=_from_z85(text[-_UUID_CHARACTERS:]))}.bin"
                path = posixpath.join(text[:-_UUID_CHARACTERS], name)
            elif kind == "p":
                path = unquote(text)
            else:
                raise UnsupportedError(f"{self._location} has a deletion vector of the unknown storage type {kind}")
        start = logged["offset"] or 0
        return DeletionVector(data_file, (self._file(path), start, start + size + FRAME_BYTES), logged["cardinality"])


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_Z85_TO_BASE85))


def _has_variant(part: Any) -> bool:
    if not isinstance(part, dict):
        return bool(part == "variant")
    inner = [part.get(key) for key in ("type", "elementType", "keyType", "valueType")]
    return any(map(_has_variant, [*inner, *part.get("fields", ())]))
