"""Open the log of a Delta table through deltalake."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from joinshuffle.errors import Error
from joinshuffle.sources.files.location import Location
from joinshuffle.sources.files.s3_options import for_deltalake
from joinshuffle.sources.lakes.libraries import reporting, require_extra

if TYPE_CHECKING:
    from deltalake import DeltaTable


LOG = "_delta_log"


def uri_of(location: Location) -> str:
    if unquote(location.path) != location.path:
        raise Error(f"cannot use {location} as a Delta table: deltalake would take its % for an escape")
    if location.is_local:
        return Path(location.path).as_uri()
    return str(location.filesystem.unstrip_protocol(quote(location.path)))


def open_log(location: Location, version: int | None = None) -> DeltaTable:
    require_extra("delta")
    from deltalake import DeltaTable

    with reporting(location, f"cannot open the Delta table {location}"):
        return DeltaTable(uri_of(location), version, for_deltalake(location.filesystem))
