"""Commits that the specifications allow, and that deltalake and pyiceberg read but do not write."""

import base64
import json
import string
import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.avro.file import AvroOutputFile
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyroaring import BitMap64

Z85 = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
BASE85 = string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
PATH_ID, POSITION_ID = 2147483546, 2147483545


def z85(data):
    return base64.b85encode(data, pad=True).decode().translate(str.maketrans(BASE85, Z85))


def vector_of(positions):
    return (1681511377).to_bytes(4, "little") + BitMap64(positions).serialize()


def framed(vector):
    return len(vector).to_bytes(4, "big") + vector + zlib.crc32(vector).to_bytes(4, "big")


def logged(folder, kind):
    """Every action of a kind in a Delta log, the oldest first."""
    lines = [line for file in sorted(Path(folder).glob("_delta_log/*.json")) for line in file.read_text().splitlines()]
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def commit(folder, *actions):
    version = len(list(Path(folder).glob("_delta_log/*.json")))
    Path(folder, f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def protocol(*features):
    both = list(features)
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": both, "writerFeatures": both}}


def with_schema(folder, change):
    """The table's metadata, after `change` has edited its list of fields and may have given other entries."""
    metadata = logged(folder, "metaData")[-1]
    schema = json.loads(metadata["schemaString"])
    others = change(schema["fields"]) or {}
    return {"metaData": metadata | others | {"schemaString": json.dumps(schema)}}


def with_vector(folder, add, positions, storage):
    """The two actions that give a file a deletion vector."""
    vector, name = vector_of(positions), uuid.uuid4()
    described = {"storageType": storage, "sizeInBytes": len(vector), "cardinality": len(positions)}
    file = Path(folder, "ab", f"deletion_vector_{name}.bin")
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(b"\1" + (other := framed(vector_of([0]))) + framed(vector))
    places = {"i": z85(vector), "u": "ab" + z85(name.bytes), "p": file.as_uri()}
    described |= {"pathOrInlineDv": places[storage]} | ({} if storage == "i" else {"offset": 1 + len(other)})
    return {"remove": {"path": add["path"], "dataChange": True}}, {"add": add | {"deletionVector": described}}


def catalog_in(folder, **properties):
    catalog = SqlCatalog("shop", **{"uri": f"sqlite:///{folder}/shop.db", "warehouse": f"file://{folder}"} | properties)
    catalog.create_namespace("shop")
    return catalog


def position_deletes(table, positions):
    """Writes a file that deletes these positions, which are given by data file. All must be of one partition."""
    pairs = sorted((file.file_path, at) for file, own in positions.items() for at in own)
    ids = [{"PARQUET:field_id": str(number)} for number in (PATH_ID, POSITION_ID)]
    schema = pa.schema([pa.field("file_path", pa.string(), False, ids[0]), pa.field("pos", pa.int64(), False, ids[1])])
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(list(map(list, zip(*pairs, strict=True))), schema), sink)
    bounds = {"lower_bounds": {PATH_ID: pairs[0][0].encode()}, "upper_bounds": {PATH_ID: pairs[-1][0].encode()}}
    return delete_file(table, sink.getvalue().to_pybytes(), next(iter(positions)), len(pairs), **bounds)


def deletion_vector(table, file, positions):
    blob = framed(vector_of(positions))
    described = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1, "offset": 4}
    properties = {"referenced-data-file": file.file_path, "cardinality": str(len(positions))}
    footer = json.dumps({"blobs": [described | {"length": len(blob), "properties": properties}]}).encode()
    puffin = b"PFA1" + blob + b"PFA1" + footer + len(footer).to_bytes(4, "little") + bytes(4) + b"PFA1"
    place = {"referenced_data_file": file.file_path, "content_offset": 4, "content_size_in_bytes": len(blob)}
    return delete_file(table, puffin, file, len(positions), file_format="PUFFIN", **place)


def delete_file(table, data, beside, count, **fields):
    path = f"{table.location()}/data/{uuid.uuid4()}-deletes"
    with table.io.new_output(path).create() as stream:
        stream.write(data)
    fields = {"content": 1, "file_format": "PARQUET", "partition": beside.partition, "record_count": count} | fields
    return manifest.DataFile.from_args(3, file_path=path, file_size_in_bytes=len(data), **fields)


class _Writer(manifest.ManifestWriterV2):
    has_deletes = True

    def content(self):
        return manifest.ManifestContent(self.has_deletes)

    def new_writer(self):
        return AvroOutputFile(self._output_file, self._with_partition(3), "manifest_entry", metadata=self._meta)


def commit_files(table, *groups):
    """Commits a snapshot that adds one manifest for each group of files, which are all data or all deletes."""
    number, sequence = table.metadata.new_snapshot_id(), table.metadata.next_sequence_number()
    parent, manifests = table.current_snapshot(), []
    for files in groups:
        output = table.io.new_output(f"{table.location()}/metadata/{uuid.uuid4()}-m0.avro")
        with _Writer(table.spec(), table.schema(), output, number, "deflate") as writer:
            writer.has_deletes = bool(files[0].content)
            for file in files:
                writer.add(manifest.ManifestEntry.from_args(status=1, data_file=file))
        manifests.append(writer.to_manifest_file())
    listed = table.io.new_output(f"{table.location()}/metadata/snap-{number}.avro")
    with manifest.write_manifest_list(2, listed, number, parent and parent.snapshot_id, sequence, "deflate") as writer:
        writer.add_manifests([*manifests, *(parent.manifests(table.io) if parent else ())])
    snapshot = Snapshot(
        snapshot_id=number,
        parent_snapshot_id=parent and parent.snapshot_id,
        sequence_number=sequence,
        manifest_list=listed.location,
        summary=Summary(Operation.OVERWRITE),
        schema_id=table.schema().schema_id,
    )
    branch = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=number)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), branch))
    table.refresh()


def data_files(table):
    return sorted((task.file for task in table.scan().plan_files()), key=lambda file: file.file_path)
