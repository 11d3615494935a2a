"""Read a Dask DataFrame as a table. Its own graph makes the partitions, on the cluster."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa
from dask.task_spec import DataNode, List, Task, TaskRef

from joinshuffle.columns.batch import Batch
from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.source import ColumnStatistics, Sample
from joinshuffle.plan.types import engine_type
from joinshuffle.sources.batching import fixed_width
from joinshuffle.sources.memory_table import MemorySplit
from joinshuffle.sources.ranges import Range
from joinshuffle.sources.table import ScanInputs

if TYPE_CHECKING:
    import pandas as pd

_TEXT_WIDTH = 32.0


class Encoding(Protocol):
    """Turns a pandas column into an Arrow column."""

    @property
    def type(self) -> pa.DataType: ...

    def __call__(self, series: pd.Series) -> pa.Array | pa.ChunkedArray: ...


@dataclass(frozen=True)
class FrameColumn:
    """Finds an index level or a column in each partition, whose columns may not be in the order of the meta."""

    level: int | None = None
    label: Hashable = None
    repeat: int = 0  # how many columns before it have the same label

    @staticmethod
    def at(meta: pd.DataFrame, position: int) -> FrameColumn:
        """Return the column at a position. Positions count the index levels first, and then the columns."""
        if (at := position - meta.index.nlevels) < 0:
            return FrameColumn(level=position)
        labels = meta.columns
        repeat = 0 if labels.is_unique else _positions(labels, labels[at]).index(at)
        return FrameColumn(label=labels[at], repeat=repeat)

    def of(self, frame: pd.DataFrame) -> pd.Series:
        import pandas as pd

        try:
            if self.level is not None:
                level = frame.index._get_level_values(self.level)  # The public method takes a number for a name.
                return pd.Series(level.array, dtype=level.dtype, name=level.name)
            labels = frame.columns
            if labels.is_unique and isinstance(at := labels.get_loc(self.label), int):
                return frame.iloc[:, at]
            return frame.iloc[:, _positions(labels, self.label)[self.repeat]]
        except (KeyError, IndexError):
            wanted = f"column {self.label!r}" if self.level is None else f"index level {self.level}"
            raise Error(f"A partition of the Dask DataFrame has no {wanted}, although its meta has.") from None


def _positions(labels: pd.Index, wanted: Hashable) -> list[int]:
    """Return the positions that have the wanted label. Missing labels, such as NaN, equal each other."""
    import pandas as pd

    if pd.isna(wanted) is True:
        return [at for at, label in enumerate(labels) if pd.isna(label) is True]
    return [at for at, label in enumerate(labels) if pd.isna(label) is not True and label == wanted]


Fields = Mapping[str, tuple[FrameColumn, Encoding]]


class DaskTable:
    local = True
    is_counted = True
    bucket_fields: tuple[str, ...] = ()

    def __init__(self, frame: Any, fields: Fields, rows: int, categories: Mapping[str, pa.Array]) -> None:
        self._frame, self._fields, self.rows, self._categories = frame, fields, rows, categories
        self.schema = pa.schema([(name, encoding.type) for name, (_, encoding) in fields.items()])

    def statistics(self, field: str) -> ColumnStatistics:
        return guessed_statistics(self._fields[field][1].type)

    def distinct(self, field: str) -> float | None:
        """Return the number of categories, or else assume unique values, so that a join is not thought to explode."""
        return self.rows if (known := self.categories(field)) is None else len(known)

    def sample(self, fields: Sequence[str]) -> Sample | None:
        return None

    def categories(self, field: str) -> pa.Array | None:
        return self._categories.get(field)

    def partitions(self, threads: int) -> int:
        return int(self._frame.npartitions)

    def refreshed(self) -> DaskTable:
        return self

    def scan_inputs(self, fields: Sequence[str], partitions: int) -> ScanInputs:
        """Return splits for which the frame's own tasks compute just these fields, as part of the query's graph."""
        chosen = {name: self._fields[name] for name in fields}
        optimized = narrowed(self._frame, [column for column, _ in chosen.values()]).optimize()
        keys = optimized.__dask_keys__()  # Dask may have merged or split partitions.
        shares = [keys[len(keys) * at // partitions : len(keys) * (at + 1) // partitions] for at in range(partitions)]
        wanted = DataNode(None, chosen)
        splits = [Task(None, _PandasSplit, List(*map(TaskRef, share)), wanted) for share in shares]
        return ScanInputs(splits, tasks=optimized.__dask_graph__())


def guessed_statistics(kind: pa.DataType) -> ColumnStatistics:
    return ColumnStatistics(fixed_width(engine_type(kind)) or _TEXT_WIDTH)


def narrowed(frame: Any, columns: Sequence[FrameColumn]) -> Any:
    """Return the frame with just these columns where possible, so that Dask makes no others.

    Dask cannot choose among repeated or missing labels, and takes a list of booleans for a choice of rows.
    """
    every = frame.columns
    if not every.is_unique or every.to_flat_index().hasnans or any(isinstance(label, bool) for label in every):
        return frame
    wanted = {column.label for column in columns if column.level is None}
    labels = [label for label in every if label in wanted] or list(every[:1])
    return frame[labels] if len(labels) < len(every) else frame


@dataclass(frozen=True)
class _PandasSplit:
    frames: Sequence[Any]
    fields: Fields

    def read(self, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range]) -> Iterator[Batch]:
        wanted = {name: self.fields[name] for _, name in fields}
        for frame in filter(len, self.frames):
            arrays = {name: encoding(column.of(frame)) for name, (column, encoding) in wanted.items()}
            yield from MemorySplit(pa.table(arrays or {"rows": pa.nulls(len(frame))})).read(fields, ranges)
