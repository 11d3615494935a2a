"""This module defines what a kind of source provides, so that `opening` can choose it and open it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from distributed import Client

from joinshuffle.common.caching import cached_property
from joinshuffle.sources.files.folders import unless_refused
from joinshuffle.sources.files.formats import format_of
from joinshuffle.sources.files.listing import Listing
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.table import Table


@dataclass
class OpenRequest:
    """A request holds a user's source and its options. Its files are listed once, when a kind first asks."""

    source: Any
    listing: Listing | None  # It is None unless the source is a path, or a list of paths.
    partitions: int | None
    csv: Mapping[str, Any] | None
    client: Client | None
    version: int | str | None = None
    storage_options: Mapping[str, Any] | None = None

    @property
    def only_path(self) -> Location | None:
        """Return the source's location if it is one file or folder, and may be a table with a log."""
        return self.listing.location if self.listing and self.listing.is_one_path and self.csv is None else None

    def is_folder_with(self, name: str) -> bool:
        if (location := self.only_path) is None or location.is_web:
            return False
        with location.reporting(f"cannot list {location}", "no such file or folder"), unless_refused():
            location.filesystem.invalidate_cache()
            return bool(location.filesystem.exists(f"{location.path}/{name}"))
        return False

    @cached_property
    def files(self) -> list[File]:
        return self.listing.files() if self.listing else []

    @cached_property
    def formats(self) -> dict[str, str]:
        """Return the formats that the files are named as, each with the path of one such file."""
        return {format_of(path): path for path in map(self.listing.location.shown, self.files)} if self.listing else {}

    @property
    def type_name(self) -> str:
        """Return the source's class as messages name it, such as polars.LazyFrame."""
        kind = type(self.source)
        return f"{kind.__module__.partition('.')[0]}.{kind.__name__}".removeprefix("builtins.")


@dataclass(frozen=True)
class SourceKind:
    takes: Callable[[OpenRequest], bool]
    open: Callable[[OpenRequest], Table]
    file_format: str | None = None  # A kind that reads files by their suffix names its format in `files.formats`.
    has_versions: bool = False
