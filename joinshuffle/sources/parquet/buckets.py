"""A manifest makes a folder of Parquet files a bucketed table. docs/buckets.md describes the format.

A folder counts as bucketed only if its files are exactly those that the manifest lists, with the same footers.
Otherwise it is an ordinary folder, and is read whole.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from xxhash import xxh64_hexdigest

from joinshuffle.errors import Error
from joinshuffle.plan.types import is_scalar_key, logical_type, sql_name
from joinshuffle.settings import MAX_PARTITIONS
from joinshuffle.sources.files.fingerprints import footer_fingerprint
from joinshuffle.sources.files.location import File, Location

MANIFEST = "_joinshuffle.json"  # Readers of Parquet folders skip names that start with _.
_FORMAT_VERSION = 1
_HASH = "xxh64-canonical-top20-runs"


@dataclass(frozen=True)
class Bucketing:
    fields: tuple[str, ...]
    count: int

    @staticmethod
    def checked(
        schema: pa.Schema, distributed_by: Any, buckets: Any, default_count: int, called: str = "buckets"
    ) -> Bucketing | None:
        """Check the arguments of `register` or `to_parquet`, and return their bucketing, or None if there is none."""
        if distributed_by is None:
            if buckets is not None:
                raise Error("buckets needs distributed_by, the columns to hash on")
            return None
        count = default_count if buckets is None else buckets
        if isinstance(count, bool) or not hasattr(count, "__index__") or not 1 <= count <= MAX_PARTITIONS:
            raise Error(f"{called} must be a whole number from 1 to {MAX_PARTITIONS}, not {count!r}")
        return Bucketing(key_fields(schema, distributed_by), int(count))


def key_fields(schema: pa.Schema, names: Any) -> tuple[str, ...]:
    """Check one key name or a list of them, and return them in the schema's own spelling."""
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise Error(f"the columns to hash on must be a name or a list of names, not {names!r}")
    fields = []
    for name in names:
        found = [field for field in schema if field.name.lower() == name.lower()]
        if len(found) != 1:
            raise Error(f'{"ambiguous" if found else "unknown"} column "{name}": there are {", ".join(schema.names)}')
        if not is_scalar_key(kind := logical_type(found[0])):
            raise Error(f'column "{name}" is a {sql_name(kind)}, which cannot be a key')
        fields.append(found[0].name)
    return tuple(fields)


def manifest(bucketing: Bucketing, schema: pa.Schema, files: Mapping[str, tuple[int, str]]) -> bytes:
    """Return the manifest as JSON. `files` has each file's bucket and fingerprint, by name."""
    content = {
        "format_version": _FORMAT_VERSION,
        "hash": _HASH,
        "buckets": bucketing.count,
        "keys": _keys(bucketing.fields, schema),
        "files": [{"name": name, "bucket": bucket, "fingerprint": mark} for name, (bucket, mark) in files.items()],
    }
    return json.dumps(content | {"checksum": _checksum(content)}, indent=1).encode()


def _keys(fields: Sequence[str], schema: pa.Schema) -> list[dict[str, str]]:
    return [{"name": name, "type": str(schema.field(name).type)} for name in fields]


def _checksum(content: Mapping[str, Any]) -> str:
    return xxh64_hexdigest(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())


def stored_buckets(location: Location, files: Collection[File]) -> tuple[Bucketing, dict[File, int]] | None:
    """Return how the folder is bucketed and each file's bucket, or None if the manifest cannot be relied on."""
    if not all(file.name for file in files):
        return None
    try:
        with location.reporting("cannot read the manifest", "there is none"):
            content = json.loads(location.filesystem.cat_file(f"{location.path}/{MANIFEST}"))
        checksum = content.pop("checksum")
        if (content["format_version"], content["hash"], checksum) != (_FORMAT_VERSION, _HASH, _checksum(content)):
            return None
    except (Error, ValueError, KeyError, TypeError, AttributeError):
        return None
    listed = {f"/{entry['name']}": entry for entry in content["files"]}
    if listed.keys() != {file.name for file in files}:
        return None
    for file in files:
        with location.open(file) as stream:
            if footer_fingerprint(stream, file.size) != listed[file.name]["fingerprint"]:
                return None
    bucketing = Bucketing(tuple(key["name"] for key in content["keys"]), content["buckets"])
    return bucketing, {file: listed[file.name]["bucket"] for file in files}
