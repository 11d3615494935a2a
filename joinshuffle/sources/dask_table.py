"""A Dask DataFrame as a table. Its own graph makes the partitions, on the cluster."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.typing import Key

from joinshuffle.columns.boundary import categories_of
from joinshuffle.columns.pandas_io import from_pandas, has_unknown_categories
from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.source import ColumnStatistics, Sample
from joinshuffle.plan.types import TEXT, engine_type
from joinshuffle.sources.batching import fixed_width
from joinshuffle.sources.memory import MemorySplit
from joinshuffle.sources.schemas import checked_schema
from joinshuffle.sources.table import Range

_ROWS_PER_PARTITION = 1_000_000  # a guess, where only computing the frame would tell
_TEXT_WIDTH = 32.0
_HEAD_ROWS = 1000


class DaskTable:
    local = True
    bucket_fields: tuple[str, ...] = ()

    def __init__(self, frame: Any, partitions: int | None, scheduler: Any) -> None:
        """`scheduler` computes the first rows, if only they tell a type: of objects, or of unknown categories."""
        self._frame = frame.copy() if partitions is None else frame.repartition(npartitions=partitions)
        example = frame._meta
        dtypes = [*example.dtypes, example.index.dtype if example.index.name else None]
        if any(dtype == "object" or has_unknown_categories(dtype) for dtype in dtypes):
            example = frame.head(_HEAD_ROWS, npartitions=-1, compute=False).compute(scheduler=scheduler)
        self._example = from_pandas(example)
        self.schema = checked_schema(
            pa.schema([(f.name, _type(f.type)) for f in self._example.schema]), "the DataFrame"
        )
        self._categories = {
            str(label): categories_of(self._example[str(label)].chunks)
            for label, dtype in frame.dtypes.items()
            if dtype == "category" and not has_unknown_categories(dtype)
        }
        counted = _known_length(frame)
        self.is_counted = counted is not None
        self.rows = self._frame.npartitions * _ROWS_PER_PARTITION if counted is None else counted

    def statistics(self, field: str) -> ColumnStatistics:
        return ColumnStatistics(fixed_width(engine_type(self.schema.field(field).type)) or _TEXT_WIDTH)

    def distinct(self, field: str) -> float | None:
        """Keys are taken to be unique, so that a join is not thought to explode."""
        return self.rows if (known := self.categories(field)) is None else len(known)

    def sample(self, fields: Sequence[str]) -> Sample | None:
        return None

    def categories(self, field: str) -> pa.Array | None:
        return self._categories.get(field)

    def partitions(self, threads: int) -> int:
        return int(self._frame.npartitions)

    def refreshed(self) -> DaskTable:
        return self

    def splits(self, partitions: int) -> Sequence[Any]:
        return self.graph(self.schema.names, partitions)[1]

    def graph(self, fields: Sequence[str], partitions: int) -> tuple[Mapping[Key, Any], list[Task]]:
        """The tasks that compute just these fields, and for each partition a node that gives its split."""
        labels = [label for label in self._frame.columns if str(label) in fields]
        optimized = self._frame[labels or list(self._frame.columns[:1])].optimize()
        keys = optimized.__dask_keys__()  # Dask may have merged or split partitions
        shares = [keys[len(keys) * at // partitions : len(keys) * (at + 1) // partitions] for at in range(partitions)]
        schema = DataNode(None, self.schema)
        return optimized.__dask_graph__(), [Task(None, _PandasSplit, List(*map(TaskRef, s)), schema) for s in shares]


def _type(found: pa.DataType) -> pa.DataType:
    """One that the other partitions fit too."""
    if pa.types.is_dictionary(found):
        return pa.dictionary(pa.int32(), _type(found.value_type), found.ordered)
    if pa.types.is_decimal128(found):
        return pa.decimal128(38, found.scale)
    return TEXT if pa.types.is_null(found) else found


def _known_length(frame: Any) -> int | None:
    """Dask simplifies a length to a literal where it knows it without computing."""
    length = frame.index.size.simplify().expr
    return int(length.value) if type(length).__name__ == "Literal" else None


@dataclass(frozen=True)
class _PandasSplit:
    frames: Sequence[Any]
    schema: pa.Schema

    def read(self, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range]) -> Iterator[Any]:
        for frame in self.frames:
            table = from_pandas(frame, copy=False)
            try:
                for column, name in fields:
                    found = engine_type(table.schema.field(name).type)
                    if len(table) and found != pa.null() and (found == TEXT) != (column.type == TEXT):
                        raise pa.ArrowInvalid(f"column {name} is {found} there, not {column.type}")
                yield from MemorySplit(table).read(fields, ranges)
            except (pa.ArrowException, KeyError) as problem:
                raise Error(f"A partition of the Dask DataFrame is not as its meta says: {problem}") from None
