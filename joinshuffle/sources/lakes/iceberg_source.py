"""This kind of source opens an Iceberg table, from pyiceberg's object or from a metadata file."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlparse

from joinshuffle.common.redaction import redacted_message, secrets_of, without_credentials
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.sources.files.folders import Folders
from joinshuffle.sources.files.location import Location
from joinshuffle.sources.lakes.libraries import reporting, require_extra
from joinshuffle.sources.lakes.snapshot_table import SnapshotTable
from joinshuffle.sources.source_kind import OpenRequest, SourceKind

if TYPE_CHECKING:
    from pyiceberg.table import Table

    from joinshuffle.sources.lakes.iceberg_metadata import Loaded

_METADATA_ENDINGS = (".metadata.json", ".metadata.json.gz")
_NUMBERED = re.compile(r"v([0-9]+)(\.gz)?\.metadata\.json(\.gz)?")
_HINT = "metadata/version-hint.text"  # A table with no catalog names its current metadata file here.


def _is_object(request: OpenRequest) -> bool:
    return (tables := sys.modules.get("pyiceberg.table")) is not None and isinstance(request.source, tables.Table)


def _takes(request: OpenRequest) -> bool:
    is_metadata = request.only_path is not None and request.only_path.path.endswith(_METADATA_ENDINGS)
    return _is_object(request) or is_metadata or request.is_folder_with(_HINT)


def _open(request: OpenRequest) -> SnapshotTable:
    require_extra("iceberg")
    from joinshuffle.sources.lakes.iceberg_snapshot import IcebergSnapshot

    path = request.only_path
    load = partial(_from_path, path) if path else partial(_from_object, request.source, request.storage_options)
    return SnapshotTable(IcebergSnapshot(load, load(), request.version, {}), request.partitions)


def _from_path(location: Location) -> Loaded:
    from joinshuffle.sources.lakes.iceberg_metadata import read_metadata

    if location.path.endswith(_METADATA_ENDINGS):
        return read_metadata(location)
    with reporting(location, f"cannot open the Iceberg table {location}"):
        hint = location.filesystem.cat_file(f"{location.path}/{_HINT}").decode().strip()
        names = Folders(location).names(f"{location.path}/metadata")
    if hint.isdigit():  # A commit is the new file, and the hint is only written after it.
        numbered = {int(found[1]): name for name in names if (found := _NUMBERED.fullmatch(name))}
        hint = numbered[max(numbered)] if numbered else f"v{hint}"
    name = hint if hint.endswith(_METADATA_ENDINGS) else hint + _METADATA_ENDINGS[0]
    return read_metadata(location.at(f"{location.path}/metadata/{name}"))


def _from_object(given: Table, storage_options: Mapping[str, Any] | None) -> Loaded:
    from pyiceberg.table import StaticTable

    from joinshuffle.sources.lakes.iceberg_metadata import Loaded

    location = _location_of(given, storage_options)
    with reporting(location, f"cannot open the Iceberg table {location}"):
        # This leaves the user's object as it is. The catalog may hand out new credentials each time.
        table = given if isinstance(given, StaticTable) else given.catalog.load_table(given.name())
    return Loaded(_location_of(table, storage_options), table.metadata)


def _location_of(table: Table, storage_options: Mapping[str, Any] | None) -> Location:
    from pyiceberg.io.fsspec import FsspecFileIO

    uri, properties = table.metadata_location, table.io.properties
    if storage_options or (parts := urlparse(uri)).scheme in ("", "file"):
        return Location.parse(uri, storage_options)
    if properties.get("s3.signer"):
        raise UnsupportedError("remote signing (s3.signer) is not supported: pass credentials in storage_options")
    try:
        filesystem = FsspecFileIO(properties).get_fs(parts.scheme, parts.hostname)
    except (ImportError, ValueError) as problem:
        raise Error(f"cannot open {without_credentials(uri)}: {redacted_message(problem, ())}") from None
    return Location(filesystem, filesystem._strip_protocol(uri), secrets_of(uri, filesystem.storage_options))


ICEBERG_TABLE = SourceKind(_takes, _open, has_versions=True)
