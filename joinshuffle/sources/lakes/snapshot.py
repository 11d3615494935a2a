"""This module defines what a table format tells of one version of a table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from joinshuffle.common.redaction import without_credentials
from joinshuffle.errors import UnsupportedError
from joinshuffle.sources.bounds import Bound
from joinshuffle.sources.files.hive import Constants
from joinshuffle.sources.files.location import IMMUTABLE, File, Location
from joinshuffle.sources.parquet.field_mapping import MappedField
from joinshuffle.sources.parquet.parquet_split import Deletions
from joinshuffle.sources.ranges import Range


class Summary(NamedTuple):
    """This is what a log is sure of about one column of one file. Rows are skipped by it."""

    extremes: tuple[Bound, Bound] | None = None  # No value lies outside them.
    nulls: int | None = None


class DataFile(NamedTuple):
    file: File
    rows: int | None  # with the deleted ones, or None if the log does not say
    constants: Constants
    summary: Callable[[str], Summary]
    deletions: tuple[Deletions, ...] = ()
    deleted_rows: int = 0  # This is for estimates, and leaves out deletions that several files share.


class Snapshot(Protocol):
    @property
    def store(self) -> Location:
        """Return the top of the filesystem. Files are named by whole paths, as they may lie outside the table."""

    @property
    def fields(self) -> tuple[MappedField, ...]: ...

    def files(self, ranges: Sequence[Range]) -> Sequence[DataFile]:
        """Return the files. It may leave out those that have no row within the ranges."""

    def latest(self) -> Snapshot:
        """Return what a new query is to see, which is this very object if nothing has changed."""


def file_at(store: Location, uri: str, size: int) -> File:
    """Describe a file that a log names. A log may not lead to another kind of store, such as from S3 to a disk."""
    filesystem = store.filesystem
    protocols = (filesystem.protocol,) if isinstance(filesystem.protocol, str) else filesystem.protocol
    scheme, colon, _ = uri.partition(":/")
    if colon and "/" not in scheme and scheme not in protocols:
        raise UnsupportedError(
            f"the table is on {protocols[0]}://, but names the file {without_credentials(uri)} on another filesystem"
        )
    return File(filesystem._strip_protocol(uri), size, IMMUTABLE)
