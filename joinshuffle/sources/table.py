"""What execution may ask of a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.source import Source


@dataclass(frozen=True)
class Range:
    """Only rows whose `field` is between the bounds, both included, are wanted; so no NULLs are. None is no bound."""

    field: str
    low: pa.Scalar | None  # of the field's engine type
    high: pa.Scalar | None


class Split(Protocol):
    """The part of a table that one task reads. It is pickled to the worker, and the client never calls it."""

    def read(self, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range]) -> Iterator[Batch]:
        """Bounded batches, in the table's order. `ranges` let it skip rows; the caller still filters."""


class Table(Source, Protocol):
    @property
    def local(self) -> bool:
        """Whether the splits hold the rows themselves, so that they must be sent once and kept on the cluster."""

    def splits(self, partitions: int) -> Sequence[Split]:
        """Exactly so many, in the table's order."""

    def refreshed(self) -> "Table":
        """The table as it is now: this very object if nothing has changed."""
