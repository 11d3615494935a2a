"""Any Dask DataFrame can be an input. Dask computes the columns that are needed, once, and the plan scans them."""

from __future__ import annotations

import contextlib
import functools
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from joinshuffle.cluster.dask_internals.frame_expressions import is_small_pandas
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.columns.batch import BATCH_ROWS, Batch
from joinshuffle.columns.boundary import empty_table
from joinshuffle.common.caching import cached_property
from joinshuffle.dataframes.lifting.facts import Compute, Found, Survey
from joinshuffle.dataframes.lifting.partition_survey import as_frame, guessed, looked_at, statistics_of, united
from joinshuffle.dataframes.merges.merge_dtypes import dtypes_of
from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.source import ColumnStatistics, Sample
from joinshuffle.plan.types import BIGINT, BLOB
from joinshuffle.sources.dask.dask_pages import page_checks
from joinshuffle.sources.dask.dask_table import FrameColumn, guessed_statistics, narrowed
from joinshuffle.sources.memory_table import MemorySplit, MemoryTable
from joinshuffle.sources.ranges import Range
from joinshuffle.sources.table import ROW_NUMBER, ScanInputs

PARTITION = "\0partition"
_ROWS_PER_PARTITION = 1_000_000  # This is a guess, for when only computing the frame would tell.
_Columns = Sequence[tuple[FrameColumn, Found]]


@dataclass(frozen=True)
class FrameInput:
    step: Step

    @property
    def name(self) -> str:
        return "from_pandas" if self.step.kind == "FromPandas" else self.step.label.partition("(")[0]

    def guess(self) -> Survey:
        found = {at: guessed(at, dtype) for at, dtype in enumerate(dtypes_of(as_frame(self.step.meta)))}
        return Survey(_PartitionTable(self._columns(found), lambda: self._guessed_lengths), found)

    @property
    def _guessed_lengths(self) -> list[int]:
        count = self.step.npartitions
        return [len(self.step.pandas_data) // count if self.step.kind == "FromPandas" else _ROWS_PER_PARTITION] * count

    def _columns(self, found: Mapping[int, Found]) -> _Columns:
        meta = as_frame(self.step.meta)
        return [(FrameColumn.at(meta, at), described) for at, described in found.items()]

    def survey(self, positions: Collection[int], compute: Compute | None) -> Survey | str:
        meta = as_frame(self.step.meta)
        columns = {at: FrameColumn.at(meta, at) for at in sorted(positions)}
        look, frames, keys = functools.partial(looked_at, columns), None, list[Key]()
        if is_small_pandas(self.step):
            frames = self.step.pandas_partitions()
            answers = list(map(look, frames))
        elif compute is None:
            return self.guess()
        else:
            graph, keys = self._graph(list(columns.values()), compute)
            name = f"survey-{uuid.uuid4().hex}"
            looks = {(name, at): Task((name, at), look, TaskRef(key)) for at, key in enumerate(keys)}
            answers = compute(graph | looks, list(looks), keys)
        lengths, dtypes = [rows for rows, _ in answers], dtypes_of(meta)
        telling = [parts for rows, parts in answers if rows or not any(lengths)]
        seen = {at: [parts[at] for parts in telling if at in parts] for at in columns}
        found = {at: united(at, dtypes[at], seen[at]) for at in columns}
        statistics = {found[at].field: statistics_of(found[at], seen[at]) for at in columns}
        statistics |= {ROW_NUMBER: ColumnStatistics(8, sum(lengths)), PARTITION: ColumnStatistics(8, len(lengths))}
        if frames is not None:
            return Survey(MemoryTable(_in_arrow(frames, self._columns(found)), 1, statistics), found, len(lengths))
        table = _PartitionTable(self._columns(found), lambda: lengths, keys, statistics)
        return Survey(table, found, len(lengths))

    def _graph(self, columns: Sequence[FrameColumn], compute: Compute) -> tuple[dict[Key, Any], list[Any]]:
        """Return the tasks that compute these columns, and their keys."""
        if self.step.ndim == 2:
            with contextlib.suppress(KeyError):  # Dask's optimizer drops a column that `nlargest` still sorts by.
                return _checked_graph(Step.of(narrowed(self.step.collection, columns)), compute)
        return _checked_graph(self.step, compute)


def _checked_graph(step: Step, compute: Compute) -> tuple[dict[Key, Any], list[Any]]:
    """Return the step's tasks and their keys, or raise if they would read a Parquet page that kills its worker."""
    tasks = [Task(f"page_check-{uuid.uuid4().hex}", check) for check in page_checks(step)]
    if checks := {task.key: task for task in tasks}:
        for refusal in filter(None, compute(checks, list(checks), [])):
            raise refusal
    return step.graph()


def _schema(columns: _Columns) -> pa.Schema:
    fields = [(found.field, found.carrier.type) for _, found in columns]
    fields += [(found.pickles, BLOB) for _, found in columns if found.pickles]
    return pa.schema([*fields, (ROW_NUMBER, BIGINT), (PARTITION, BIGINT)])


def _in_arrow(partitions: Sequence[Any], columns: _Columns) -> pa.Table:
    starts = accumulate(map(len, partitions), initial=0)
    splits = [
        _PandasSplit(frame, columns, at, start)
        for at, (frame, start) in enumerate(zip(partitions, starts, strict=False))
    ]
    schema = _schema(columns)
    tables = [table.cast(schema) for split in splits for table in split.tables(schema.names)]
    return pa.concat_tables(tables).combine_chunks() if tables else empty_table(schema)


@dataclass(frozen=True)
class _PandasSplit:
    partition: Any
    columns: _Columns
    number: int
    first_row: int

    def tables(self, fields: Collection[str]) -> Iterator[pa.Table]:
        """Yield these fields in Arrow, a batch at a time, so that the partition is never held twice."""
        frame = as_frame(self.partition)
        wanted = [(c, found) for c, found in self.columns if found.field in fields or found.pickles in fields]
        series = [(column.of(frame), found) for column, found in wanted] if len(frame) else []
        for start in range(0, len(frame), BATCH_ROWS):
            rows, arrays = min(BATCH_ROWS, len(frame) - start), dict[str, Any]()
            for whole, found in series:
                arrays |= _encoded(whole.iloc[start : start + rows], found)
            arrays[ROW_NUMBER] = pa.array(np.arange(self.first_row + start, self.first_row + start + rows))
            arrays[PARTITION] = pa.array(np.full(rows, self.number, np.int64))
            yield pa.table(arrays).select(list(fields) or [ROW_NUMBER])

    def read(self, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range]) -> Iterator[Batch]:
        for table in self.tables(dict.fromkeys(name for _, name in fields)):
            yield from MemorySplit(table).read(fields, ranges)


def _encoded(series: pd.Series, found: Found) -> dict[str, Any]:
    typed = found.carrier.typed(series)
    if found.pickles:
        return {found.field: typed, found.pickles: found.carrier.pickled(series, typed)}
    # A partition that was lost has been computed a second time.
    if typed.null_count and not (found.may_lack and found.carrier.holds(series, typed)):
        raise Error(f"Column {series.name!r} of a Dask DataFrame changed when it was computed again. Persist it first.")
    return {found.field: typed}


class _PartitionTable:
    """This table reads partitions that are on the cluster. Without their keys, it serves only for planning."""

    local = True
    bucket_fields: tuple[str, ...] = ()

    def __init__(
        self,
        columns: _Columns,
        lengths: Callable[[], Sequence[int]],
        keys: Sequence[Key] = (),
        statistics: Mapping[str, ColumnStatistics] | None = None,
    ) -> None:
        self._columns, self._lengths, self._keys, self._statistics = columns, lengths, keys, statistics or {}
        self.schema, self.is_counted = _schema(columns), bool(keys)

    @cached_property
    def rows(self) -> int:
        return sum(self._lengths())

    def statistics(self, field: str) -> ColumnStatistics:
        return self._statistics.get(field) or guessed_statistics(self.schema.field(field).type)

    def distinct(self, field: str) -> float | None:
        """Assume unique values where nothing is known, so that a join is not thought to explode."""
        return self.statistics(field).distinct or self.rows

    def sample(self, fields: Sequence[str]) -> Sample | None:
        return None

    def categories(self, field: str) -> pa.Array | None:
        return None

    def partitions(self, threads: int) -> int:
        return len(self._lengths())

    def refreshed(self) -> _PartitionTable:
        return self

    def scan_inputs(self, fields: Sequence[str], partitions: int) -> ScanInputs:
        columns, starts = DataNode(None, self._columns), accumulate(self._lengths(), initial=0)
        placed = enumerate(zip(self._keys, starts, strict=False))
        return ScanInputs([Task(None, _PandasSplit, TaskRef(key), columns, at, start) for at, (key, start) in placed])
