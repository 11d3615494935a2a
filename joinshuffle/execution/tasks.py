"""The functions that Dask calls on workers.

An expected failure is a task's value, not its exception, and passes through the tasks after it to the client.
Dask would log an exception on the worker, as if something were broken.
"""

from __future__ import annotations

import pickle
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import get_worker

from joinshuffle.columns.batch import Batch
from joinshuffle.errors import Error
from joinshuffle.execution import shuffle
from joinshuffle.execution.context import TaskContext
from joinshuffle.execution.inboxes import BlockInbox, ShuffleInbox
from joinshuffle.execution.pipeline import stream
from joinshuffle.execution.sinks import Overflow, Sink
from joinshuffle.plan.metrics import TaskMetrics
from joinshuffle.plan.nodes import Node
from joinshuffle.settings import Settings


@dataclass(frozen=True)
class Stage:
    """What all the tasks of a fragment have in common."""

    query_id: str
    root: Node
    leaf_ids: tuple[int, ...]
    sink: Sink
    settings: Settings

    def pickled(self) -> bytes:
        """Once, so that the scheduler passes it on unopened. Children go first, which keeps pickle's stack shallow."""
        return pickle.dumps((list(self.root.walk())[::-1], self))


@dataclass(frozen=True)
class Outcome:
    value: Any
    metrics: TaskMetrics | None = None
    failure: Error | Overflow | None = None

    def __sizeof__(self) -> int:
        return 1000 + int(getattr(self.value, "nbytes", 0))


def run_fragment(pickled_stage: bytes, partition: int, *inputs: Any) -> Outcome:
    """Each input is a table's split, a list of the outcomes that hold blocks, or a barrier's outcome."""
    stage: Stage = pickle.loads(pickled_stage)[1]
    if failed := _first_failure([item for given in inputs for item in (given if isinstance(given, list) else [given])]):
        return failed
    start = time.perf_counter()
    opened = {leaf: _opened(given, partition) for leaf, given in zip(stage.leaf_ids, inputs, strict=True)}
    task = TaskContext(
        stage.query_id, stage.settings, opened, TaskMetrics(partition, get_worker().address, stage.root.id)
    )
    batches = _weighed(stream(stage.root, frozenset(stage.root.columns), task), task.metrics)
    try:
        value = stage.sink.consume(batches, task)
    except (Error, Overflow) as failure:
        return Outcome(None, failure=pickle.loads(pickle.dumps(failure)))  # without the frames, which hold rows
    task.metrics.seconds = time.perf_counter() - start
    return Outcome(value, task.metrics)


def _opened(given: Any, partition: int) -> Any:
    if isinstance(given, list):
        return BlockInbox([outcome.value for outcome in given])
    return ShuffleInbox(given.value, partition) if isinstance(given, Outcome) else given


def _weighed(batches: Iterator[Batch], metrics: TaskMetrics) -> Iterator[Batch]:
    for batch in batches:
        metrics.sent_rows += batch.rows
        metrics.sent_bytes += batch.nbytes
        yield batch


def _first_failure(values: Sequence[Any]) -> Outcome | None:
    return next((value for value in values if isinstance(value, Outcome) and value.failure), None)


def finish_shuffle(shuffle_id: str, *sent: Outcome) -> Outcome:
    return _first_failure(sent) or Outcome(shuffle.finish(shuffle_id, [outcome.value for outcome in sent]))


def as_list(*outcomes: Outcome) -> list[Outcome]:
    return list(outcomes)


def without_value(outcome: Outcome) -> Outcome:
    """What the client needs to know of a task whose rows stay on the cluster."""
    return Outcome(None, outcome.metrics, outcome.failure)
