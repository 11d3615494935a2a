"""This module defines what execution may ask of a table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from dask.task_spec import Task
from dask.typing import Key
from distributed import Future

from joinshuffle.columns.batch import Batch
from joinshuffle.plan.expressions import Column, Expr
from joinshuffle.plan.source import Source
from joinshuffle.sources.ranges import Range

ROW_NUMBER = "\0row"  # A table that numbers its rows, from 0 and in its order, has them in this field.


class Split(Protocol):
    """A split is the part of a table that one task reads. It is pickled to the worker; the client never reads it."""

    def read(self, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range]) -> Iterator[Batch]:
        """Yield bounded batches, in the table's order. `ranges` let it skip rows; the caller still filters."""


@dataclass(frozen=True)
class ScanInputs:
    """This holds what the tasks of one scan are given, and what their graph needs for that."""

    splits: Sequence[Split | Task]  # There is one for each partition. A `Task` makes the split on the worker.
    must_be_sent: bool = False  # The splits hold rows of the client's, which are sent to the cluster once and kept.
    tasks: Mapping[Key, Any] = field(default_factory=dict)  # The splits depend on these tasks,
    futures: Sequence[Future[Any]] = ()  # and on these results, which are on the cluster already.

    @property
    def may_differ(self) -> bool:
        """Tell whether a user's tasks make the splits. Dask repeats those after a loss, and they may be random."""
        return not self.futures and any(isinstance(split, Task) for split in self.splits)


class Table(Source, Protocol):
    @property
    def local(self) -> bool:
        """Tell whether the rows are in memory, so that a task needs no buffers to read them from files."""

    def scan_inputs(self, fields: Sequence[str], partitions: int) -> ScanInputs:
        """Cut the table into exactly so many splits, in its order. Only `fields` will be read from them."""

    def refreshed(self) -> Table:
        """Return the table as it is now, which is this very object if nothing has changed."""


@runtime_checkable
class Narrowable(Protocol):
    def narrowed(self, conditions: Sequence[Expr], fields: Mapping[Column, str]) -> Table:
        """Return the table without the files that cannot have a row that passes. The caller still filters."""


@runtime_checkable
class Focusable(Protocol):
    def focused_inputs(self, fields: Sequence[str], partitions: int, ranges: Sequence[Range]) -> ScanInputs:
        """Cut the whole table as `scan_inputs` does, but share out evenly the parts that have rows in these ranges."""


class ClientTable(ABC):
    """This is the base of the tables that the client counts and cuts into splits by itself."""

    local: bool
    row_cost = 1.0  # the time that a scan takes to test a row, over that for Parquet

    @property
    def is_counted(self) -> bool:
        return True

    @abstractmethod
    def splits(self, partitions: int) -> Sequence[Split]:
        """Cut the table into exactly so many splits, in its order."""

    def scan_inputs(self, fields: Sequence[str], partitions: int) -> ScanInputs:
        return ScanInputs(self.splits(partitions), must_be_sent=self.local)
