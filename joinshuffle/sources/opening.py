"""This is the registry of sources, which turns whatever a user registers into a `Table`."""

import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

from distributed import Client

from joinshuffle.errors import Error
from joinshuffle.settings import MAX_PARTITIONS
from joinshuffle.sources.csv.csv_source import CSV_FILES
from joinshuffle.sources.dask.dask_source import DASK_FRAME
from joinshuffle.sources.datasets.dataset_source import ARROW_DATASET
from joinshuffle.sources.files.listing import Listing
from joinshuffle.sources.in_memory.arrow_source import ARROW_TABLE
from joinshuffle.sources.in_memory.arrow_stream_source import ARROW_STREAM
from joinshuffle.sources.in_memory.pandas_source import PANDAS_FRAME
from joinshuffle.sources.json.json_source import JSON_FILES
from joinshuffle.sources.lakes.delta_source import DELTA_TABLE
from joinshuffle.sources.lakes.iceberg_source import ICEBERG_TABLE
from joinshuffle.sources.parquet.parquet_source import PARQUET_FILES
from joinshuffle.sources.source_kind import OpenRequest, SourceKind
from joinshuffle.sources.table import Table

# The first kind that takes a source opens it, so the more particular kinds come first.
KINDS: list[SourceKind] = [
    DELTA_TABLE,
    ICEBERG_TABLE,
    PARQUET_FILES,
    CSV_FILES,
    JSON_FILES,
    DASK_FRAME,
    PANDAS_FRAME,
    ARROW_TABLE,
    ARROW_DATASET,
    ARROW_STREAM,
]


def open_table(
    source: object,
    *,
    partitions: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    csv: Mapping[str, Any] | None = None,
    client: Client | None = None,
    version: int | str | None = None,
) -> Table:
    """Open a source as a table. A kind that needs the cluster for that uses `client`, or else the default client."""
    if partitions is not None:
        partitions = _checked_partitions(partitions)
    paths: Sequence[Any] = source if isinstance(source, list | tuple) and source else [source]
    listing = None
    if all(isinstance(path, str | os.PathLike) for path in paths):
        listing = Listing.of(list(map(os.fsdecode, paths)), storage_options)
    request = OpenRequest(source, listing, partitions, csv, client, _checked_version(version), storage_options)
    if (kind := next((kind for kind in KINDS if kind.takes(request)), None)) is None:
        raise _refusal(request)
    if listing is None and (csv is not None or (storage_options is not None and not kind.has_versions)):
        raise Error("storage_options and csv are for files, and this source is not a path")
    if version is not None and not kind.has_versions:
        raise Error("version is for Delta and Iceberg tables, and this source is neither")
    return kind.open(request)


def _refusal(request: OpenRequest) -> Error:
    """Say why no kind takes the source."""
    readable = [kind.file_format for kind in KINDS if kind.file_format]
    if request.listing is None:
        return Error(
            f"cannot make a table from a {request.type_name}: pass the path of {' or '.join(readable)} files, "
            "a Delta or Iceberg table, a DataFrame, a pyarrow Table or Dataset, or anything with __arrow_c_stream__"
        )
    advice = "the table's files with a glob, such as *.parquet or *.csv"
    for name, path in request.formats.items():
        if name not in readable:
            return Error(
                f"{path} is named as {name}, and only {', '.join(readable[:-1])} and {readable[-1]} files can be read. "
                f"Convert it, or choose {advice}"
            )
    (name, path), (_, other), *_ = sorted(request.formats.items())
    return Error(f"{path} is named as a {name} file, and {other} is not. Choose {advice}")


def _checked_version(version: Any) -> int | str | None:
    if version is None or isinstance(version, str):
        return version
    if not isinstance(version, numbers.Integral) or isinstance(version, bool):
        raise Error(f"version must be a Delta version, or an Iceberg snapshot's id, branch or tag, not {version!r}")
    return int(version)


def _checked_partitions(partitions: Any) -> int:
    is_whole = isinstance(partitions, numbers.Integral) and not isinstance(partitions, bool)
    if not is_whole or not 1 <= partitions <= MAX_PARTITIONS:
        raise Error(f"partitions must be a whole number from 1 to {MAX_PARTITIONS}, not {partitions!r}")
    return int(partitions)
