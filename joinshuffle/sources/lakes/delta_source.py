"""This kind of source opens a Delta table, from its folder or from a `DeltaTable`."""

import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from joinshuffle.errors import Error
from joinshuffle.sources.files.location import Location
from joinshuffle.sources.files.s3_options import PROTOCOLS, translatable
from joinshuffle.sources.lakes.delta_log import LOG
from joinshuffle.sources.lakes.delta_snapshot import DeltaSnapshot
from joinshuffle.sources.lakes.snapshot_table import SnapshotTable
from joinshuffle.sources.source_kind import OpenRequest, SourceKind


def _is_object(request: OpenRequest) -> bool:
    return (deltalake := sys.modules.get("deltalake")) is not None and isinstance(request.source, deltalake.DeltaTable)


def _takes(request: OpenRequest) -> bool:
    return _is_object(request) or request.is_folder_with(LOG)


def _open(request: OpenRequest) -> SnapshotTable:
    if isinstance(version := request.version, str) or (version or 0) < 0:
        raise Error(f"the version of a Delta table is a whole number from 0, not {version!r}")
    if request.listing:
        return SnapshotTable(DeltaSnapshot(request.listing.location, version), request.partitions)
    given = request.source
    options = None if given.table_uri.startswith("file:") else request.storage_options or _options_of(given)
    location = Location.parse(unquote(given.table_uri), options)
    snapshot = DeltaSnapshot(location, version)
    if version is None and snapshot.version != given.version():  # The object was opened at an older version.
        snapshot = DeltaSnapshot(location, given.version())
    return SnapshotTable(snapshot, request.partitions)


def _options_of(table: Any) -> Mapping[str, Any]:
    """On S3, those that only tell deltalake how to connect or to commit are left out."""
    options = table._storage_options or {}
    return translatable(options) if table.table_uri.partition(":")[0] in PROTOCOLS else options


DELTA_TABLE = SourceKind(_takes, _open, has_versions=True)
