"""Describe one snapshot of an Iceberg table. A manifest is read when a query first needs its partitions."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.name_mapping import MappedField as NamedField
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform, VoidTransform

from joinshuffle.common.caching import cached_property
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.plan.types import engine_type
from joinshuffle.sources.files.hive import Constants
from joinshuffle.sources.lakes.iceberg_bounds import bound_of_bytes, partition_ranges
from joinshuffle.sources.lakes.iceberg_deletes import DeleteIndex, checked_file, partition_key
from joinshuffle.sources.lakes.iceberg_metadata import Entry, Loaded, Manifest, read_manifest, read_manifest_list
from joinshuffle.sources.lakes.libraries import reporting
from joinshuffle.sources.lakes.snapshot import DataFile, Summary
from joinshuffle.sources.parquet.field_mapping import FIELD_ID, Identity, MappedField
from joinshuffle.sources.ranges import Range


class IcebergSnapshot:
    def __init__(
        self, load: Callable[[], Loaded], loaded: Loaded, version: int | str | None, known: Mapping[str, list[Entry]]
    ) -> None:
        """`load` gives the table's current metadata. `known` has the manifests that were read before, by path."""
        self._load, self._loaded, self._version = load, loaded, version
        self._location, self._metadata, self.store = *loaded, loaded.location.at("")
        if "encryption.key-id" in self._metadata.properties:
            raise UnsupportedError(f"the Iceberg table {self._location} is encrypted, which is not supported")
        snapshot, is_past = self._chosen()
        with self._reporting():
            own: dict[int | None, Schema] = {schema.schema_id: schema for schema in self._metadata.schemas if is_past}
            self._schema = own.get(snapshot.schema_id if snapshot else None) or self._metadata.schema()
            self._names = dict(_names(self._metadata.name_mapping() or ()))
            self.fields = tuple(MappedField.of(field, self._identity) for field in schema_to_pyarrow(self._schema))
            self._specs = self._metadata.specs()
            # The list has the newest first.
            self._manifests = read_manifest_list(self.store, snapshot.manifest_list)[::-1] if snapshot else []
        self._columns = {column.name: column for column in self._schema.fields}
        self._entries = {each.path: known[each.path] for each in self._manifests if each.path in known}
        self._constants: dict[object, Constants] = {}
        self._files: dict[str, DataFile] = {}

    def _reporting(self) -> AbstractContextManager[None]:
        return reporting(self._location, f"cannot read the Iceberg table {self._location}")

    def _chosen(self) -> tuple[Snapshot | None, bool]:
        """Return the snapshot, and whether it is read with the schema of its time. A branch has the current schema."""
        if self._version is None:
            return self._metadata.current_snapshot(), False
        ref = self._metadata.refs.get(self._version) if isinstance(self._version, str) else None
        number = ref.snapshot_id if ref else self._version
        if isinstance(number, str) or (snapshot := self._metadata.snapshot_by_id(number)) is None:
            raise Error(f"the Iceberg table {self._location} has no snapshot, branch or tag {self._version!r}")
        return snapshot, not ref or ref.snapshot_ref_type != SnapshotRefType.BRANCH

    def _identity(self, field: pa.Field) -> Identity:
        number = int(field.metadata[FIELD_ID])
        default = self._schema.find_field(number).initial_default
        return Identity(number, self._names.get(number, ()), None if default is None else _scalar(default, field.type))

    def latest(self) -> IcebergSnapshot:
        loaded = self._load()
        return self if loaded == self._loaded else IcebergSnapshot(self._load, loaded, self._version, self._entries)

    def files(self, ranges: Sequence[Range]) -> Sequence[DataFile]:
        with self._reporting():
            tests = {
                number: [test for one in ranges for test in partition_ranges(spec, self._columns[one.field], one)]
                for number, spec in self._specs.items()
            }
            manifests = [
                manifest
                for manifest in self._manifests
                if not manifest.has_deletes
                and all(test.meets_manifest(manifest.partition_bounds) for test in tests[manifest.spec_id])
            ]
            wanted = [
                (spec_id, entry)
                for spec_id, entry in self._read(manifests)
                if all(test.meets_partition(entry.partition) for test in tests[spec_id])
            ]
            return [self._file(*pair) for pair in sorted(wanted, key=lambda pair: pair[1].sequence)]

    def _read(self, manifests: Sequence[Manifest]) -> Iterator[tuple[int, Entry]]:
        new = [manifest for manifest in manifests if manifest.path not in self._entries]
        for manifest, entries in zip(new, self.store.map(partial(read_manifest, self.store), new), strict=True):
            self._entries[manifest.path] = entries
        return ((manifest.spec_id, entry) for manifest in manifests for entry in self._entries[manifest.path])

    @cached_property
    def _deletes(self) -> DeleteIndex:
        unpartitioned = {number for number, spec in self._specs.items() if _is_unpartitioned(spec)}
        return DeleteIndex(
            self.store, self._read([each for each in self._manifests if each.has_deletes]), unpartitioned
        )

    def _file(self, spec_id: int, entry: Entry) -> DataFile:
        if entry.path not in self._files:
            file, partition = checked_file(self.store, entry), partition_key(spec_id, entry)
            if partition not in self._constants:
                self._constants[partition] = self._constants_of(spec_id, entry)
            summary, deletes = partial(self._summary, entry), self._deletes.of(entry, file, partition)
            self._files[entry.path] = DataFile(file, entry.rows, self._constants[partition], summary, *deletes)
        return self._files[entry.path]

    def _constants_of(self, spec_id: int, entry: Entry) -> Constants:
        """A file that was added from a Hive folder does not store the columns that it is partitioned by."""
        by_id = {mapped.identity.id: mapped.field for mapped in self.fields}
        return {
            by_id[each.source_id].name: _scalar(entry.partition[each.field_id], by_id[each.source_id].type)
            for each in self._specs[spec_id].fields
            if isinstance(each.transform, IdentityTransform) and each.source_id in by_id
        }

    def _summary(self, entry: Entry, field: str) -> Summary:
        column = self._columns[field]
        number, kind = column.field_id, column.field_type
        low, high = (bound_of_bytes(kind, (ends or {}).get(number)) for ends in (entry.lows, entry.highs))
        return Summary(None if low is None or high is None else (low, high), (entry.nulls or {}).get(number))


def _is_unpartitioned(spec: PartitionSpec) -> bool:
    return all(isinstance(field.transform, VoidTransform) for field in spec.fields)


def _scalar(value: Any, kind: pa.DataType) -> pa.Scalar:
    return pa.scalar(value.bytes if isinstance(value, uuid.UUID) else value, engine_type(kind))


def _names(mapping: Iterable[NamedField]) -> Iterator[tuple[int | None, tuple[str, ...]]]:
    for field in mapping:
        yield field.field_id, tuple(field.names)
        yield from _names(field.fields)
