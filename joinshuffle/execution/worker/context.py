"""A task's context holds what its operators share."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from distributed import Worker

from joinshuffle.cluster.dask_internals.worker_state import current_key, is_cancelled, thread_count
from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.columns.batch import Batch
from joinshuffle.execution.exchange.outboxes import Outbox
from joinshuffle.execution.memory.account import Account
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.kernels import compile_clock
from joinshuffle.keys.membership import KeyFilter
from joinshuffle.plan.metrics import OperatorMetrics, TaskMetrics
from joinshuffle.plan.resources import OPERATOR_SHARE
from joinshuffle.settings import Settings


def checkpoint_of(worker: Worker) -> Callable[[], None]:
    """Return a function that raises if this thread's task has been cancelled, since Dask cannot stop a running one."""
    key = current_key()

    def checkpoint() -> None:
        if is_cancelled(worker, key):
            raise Interrupted("a task was cancelled")

    return checkpoint


class TaskContext:
    def __init__(
        self,
        worker: Worker,
        query_id: str,
        settings: Settings,
        tasks_per_thread: float,
        inputs: Mapping[Any, Any],
        metrics: TaskMetrics,
        outbox: Outbox | None,
        spread: frozenset[int] | None,
    ) -> None:
        self.inputs = inputs  # for each leaf of the fragment, a table's split or an exchange's inbox
        self.metrics = metrics
        self.partition = metrics.partition
        self.account = Account.of(worker)
        self.outbox = outbox
        self.spread = spread  # the only hot keys that the task may spread, if it is not free to choose
        self.checkpoint = checkpoint_of(worker)
        self._worker = worker
        self._settings = settings
        self._quota = (query_id, settings.query_memory(self.account.limit))
        self._neighbours = math.ceil(min(tasks_per_thread, 1) * thread_count(worker))
        self.filters: dict[Any, KeyFilter] = {}  # from this task's joins
        self.filter_bytes = self._quota[1] // (8 * self._neighbours)
        self._timed = self._compiled = 0.0  # seconds that some operator has been charged for

    def workspace(self, node_id: int, shared: bool = False) -> Workspace:
        """Return an operator's workspace. A `shared` one serves all the worker's tasks, so its budget is undivided."""
        budget = int(self._quota[1] * OPERATOR_SHARE / (1 if shared else self._neighbours))
        max_entries = max(self._settings["exec.max_hash_table_size"], 1)
        return Workspace(
            metrics=self.metrics_of(node_id),
            account=self.account,
            quota=self._quota,
            budget=budget,
            folder=self._settings.spill_directory or self._worker.local_directory,
            checkpoint=self.checkpoint,
            max_entries=max_entries,
            first_slots=min(self._settings["exec.min_hash_table_size"], max_entries, budget // 256),
        )

    def metrics_of(self, node_id: int) -> OperatorMetrics:
        return self.metrics.operators.setdefault(node_id, OperatorMetrics())

    def measured(self, node_id: int, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Count and time a node's output, and drop empty batches. Compiling is timed apart."""
        metrics, source = self.metrics_of(node_id), iter(batches)
        while True:
            self.checkpoint()
            start, timed = time.perf_counter(), self._timed
            compile_start, compiled = compile_clock.thread_seconds(), self._compiled
            batch = next(source, None)
            compiling = compile_clock.thread_seconds() - compile_start
            working = time.perf_counter() - start - compiling
            metrics.seconds += max(working - (self._timed - timed), 0.0)
            metrics.compile_seconds += max(compiling - (self._compiled - compiled), 0.0)
            self._timed, self._compiled = timed + working, compiled + compiling
            if batch is None:
                return
            if batch.rows:
                metrics.rows += batch.rows
                yield batch
