"""What the operators of one task share."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from joinshuffle.columns.batch import Batch
from joinshuffle.plan.metrics import OperatorMetrics, TaskMetrics
from joinshuffle.settings import Settings


@dataclass
class TaskContext:
    query_id: str
    settings: Settings
    inputs: Mapping[int, Any]  # for each leaf of the fragment, a table's split or an exchange's inbox
    metrics: TaskMetrics
    _timed: float = field(default=0.0, init=False)  # seconds that some operator has been charged for

    @property
    def partition(self) -> int:
        return self.metrics.partition

    def metrics_of(self, node_id: int) -> OperatorMetrics:
        return self.metrics.operators.setdefault(node_id, OperatorMetrics())

    def measured(self, node_id: int, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Count and time a node's output, and drop empty batches."""
        metrics, source = self.metrics_of(node_id), iter(batches)
        while True:
            start, timed = time.perf_counter(), self._timed
            batch = next(source, None)
            elapsed = time.perf_counter() - start
            metrics.seconds += elapsed - (self._timed - timed)
            self._timed = timed + elapsed
            if batch is None:
                return
            if batch.rows:
                metrics.rows += batch.rows
                yield batch
