"""A held table is a result that stays on the cluster. `persist` and `register(distributed_by=...)` make them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from dask.task_spec import DataNode, Task, TaskRef
from distributed import Future

from joinshuffle.columns.batch import Batch
from joinshuffle.errors import Error
from joinshuffle.execution.worker.tasks import Outcome
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.source import ColumnStatistics, Sample
from joinshuffle.sources.parquet.buckets import Bucketing
from joinshuffle.sources.ranges import Range
from joinshuffle.sources.table import ScanInputs, Table


@dataclass(frozen=True)
class Holding:
    """A holding is a table's rows on the cluster: one Dask value for each partition, which Dask may spill or move."""

    futures: Sequence[Future[Outcome]]
    columns: Mapping[str, Column]  # by field
    rows: int
    bucket_fields: tuple[str, ...]
    statistics: Mapping[str, ColumnStatistics]


class HeldTable:
    """This table is computed when first needed, and again if the cluster loses part of it."""

    local = True
    is_counted = True

    def __init__(
        self,
        schema: pa.Schema,
        compute: Callable[[Table | None], Holding],
        origin: Table | None = None,
        bucketing: Bucketing | None = None,
    ) -> None:
        """`origin` has the same rows. It supplies the statistics and samples, and `compute` is given it."""
        self.schema = schema
        self._compute, self._origin, self._bucketing = compute, origin, bucketing
        self._holding: Holding | None = None
        self._lock = threading.Lock()  # A second holding would release the first, which another thread may be reading.

    def ensure(self) -> Holding:
        with self._lock:
            if self._holding is None or any(future.status != "finished" for future in self._holding.futures):
                # The old futures are not released, so that a Dask DataFrame which reads them fails with the reason.
                self._holding = None
                self._holding = self._compute(self._origin)
            return self._holding

    def release(self) -> None:
        for future in self._holding.futures if self._holding else ():
            future.release()
        self._holding = None

    @property
    def _held(self) -> Holding:
        return self._holding or self.ensure()

    def scan_inputs(self, fields: Sequence[str], partitions: int) -> ScanInputs:
        held = self._held
        if len(held.futures) != partitions:
            raise Error("A persisted table changed while the query ran. Run it again.")
        ids = DataNode(None, {field: column.id for field, column in held.columns.items()})
        splits = [Task(None, _HeldSplit, TaskRef(future.key), ids) for future in held.futures]
        return ScanInputs(splits, futures=held.futures)

    @property
    def bucket_fields(self) -> tuple[str, ...]:
        return self._bucketing.fields if self._bucketing and not self._holding else self._held.bucket_fields

    def partitions(self, threads: int) -> int:
        return self._bucketing.count if self._bucketing and not self._holding else len(self._held.futures)

    @property
    def rows(self) -> int:
        return self._origin.rows if self._origin else self._held.rows

    def statistics(self, field: str) -> ColumnStatistics:
        return self._origin.statistics(field) if self._origin else self._held.statistics[field]

    def distinct(self, field: str) -> float | None:
        return self._origin.distinct(field) if self._origin else self.statistics(field).distinct

    def sample(self, fields: Sequence[str]) -> Sample | None:
        return self._origin.sample(fields) if self._origin else None

    def categories(self, field: str) -> pa.Array | None:
        return self._origin.categories(field) if self._origin else self._held.columns[field].categories

    def refreshed(self) -> HeldTable:
        if self._origin is None or (fresh := self._origin.refreshed()) is self._origin:
            return self
        return HeldTable(fresh.schema, self._compute, fresh, self._bucketing)


@dataclass(frozen=True)
class _HeldSplit:
    outcome: Outcome
    ids: Mapping[str, int]

    def read(self, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range]) -> Iterator[Batch]:
        if self.outcome.failure:
            raise self.outcome.failure
        for batch in self.outcome.values[0].batches:
            yield Batch({column.id: batch.arrays[self.ids[field]] for column, field in fields}, batch.rows)
