"""Dask calls these functions on workers.

An expected failure is a task's value, not its exception, and passes through the tasks after it to the client.
Dask would log an exception on the worker, as if something were broken.
"""

from __future__ import annotations

import pickle
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from distributed import get_worker

from joinshuffle.cluster.dask_internals.p2p_shuffle import SEND_BUFFER_BYTES
from joinshuffle.cluster.dask_internals.task_pickling import pickled
from joinshuffle.cluster.dask_internals.worker_state import thread_count
from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.columns.batch import BATCH_BYTES, Batch
from joinshuffle.columns.wire import Block
from joinshuffle.errors import Error, deep_recursion
from joinshuffle.execution.exchange import p2p, range_bounds
from joinshuffle.execution.exchange.inboxes import BlockInbox, ShuffleInbox
from joinshuffle.execution.memory.account import Account
from joinshuffle.execution.worker.context import TaskContext
from joinshuffle.execution.worker.pipeline import stream
from joinshuffle.execution.worker.sinks import SINK_INPUT, Overflow, Sink
from joinshuffle.execution.worker.tracebacks import drop_frames
from joinshuffle.plan.distribution import Ranged
from joinshuffle.plan.metrics import TaskMetrics
from joinshuffle.plan.node_base import Node
from joinshuffle.settings import Settings

_IN_FLIGHT_BYTES = 4 * BATCH_BYTES + SEND_BUFFER_BYTES  # batches being read, probed, split and sent


@dataclass(frozen=True)
class Stage:
    """A stage holds what all the tasks of a fragment have in common."""

    query_id: str
    name: str
    root: Node
    input_ids: tuple[Any, ...]
    sink: Sink
    settings: Settings
    tasks_per_worker: int

    def pickled(self) -> bytes:
        """Pickle the stage once for all its tasks, so that the scheduler passes it on unopened.

        Children go first, which keeps pickle's stack shallow.
        """
        return pickled((list(self.root.walk())[::-1], self))


@dataclass(frozen=True)
class Outcome:
    value: Any
    metrics: TaskMetrics | None = None
    failure: Exception | None = None

    def __sizeof__(self) -> int:
        return 1000 + int(getattr(self.value, "nbytes", 0))


def _attempt(inputs: Sequence[Any], work: Callable[[], Outcome]) -> Outcome:
    for given in inputs:
        for item in given if isinstance(given, list) else [given]:
            if isinstance(item, Outcome) and item.failure:
                return item
    try:
        with deep_recursion():
            return work()
    except (Error, Overflow, Interrupted) as failure:
        drop_frames(failure)
        return Outcome(None, failure=type(failure)(*failure.args))
    except Exception as failure:
        failure.add_note(traceback.format_exc())
        drop_frames(failure)
        raise


def run_fragment(pickled_stage: bytes, partition: int, *inputs: Any) -> Outcome:
    """Run one partition of a stage.

    Each input is a table's split, a list of the outcomes that hold blocks, or one outcome such as a barrier's.
    """
    return _attempt(inputs, lambda: _run(pickle.loads(pickled_stage)[1], partition, inputs))


def _run(stage: Stage, partition: int, inputs: Sequence[Any]) -> Outcome:
    start, worker = time.perf_counter(), get_worker()
    account, metrics = Account.of(worker), TaskMetrics(stage.name, partition, worker.address, stage.root.id)
    opened = {key: _opened(key, given, partition, account) for key, given in zip(stage.input_ids, inputs, strict=True)}
    task = TaskContext(worker, stage.query_id, stage.settings, stage.tasks_per_worker, opened, metrics)
    with closing(account.hold(min(_IN_FLIGHT_BYTES, account.limit // (4 * thread_count(worker))))):
        value = stage.sink.consume(_weighed(stream(stage.root, frozenset(stage.root.columns), task), metrics), task)
    metrics.seconds = time.perf_counter() - start
    return Outcome(value, metrics)


def _opened(key: Any, given: Any, partition: int, account: Account) -> Any:
    if key == SINK_INPUT:
        return given.value
    if isinstance(given, list):
        return BlockInbox([outcome.value for outcome in given], account)
    return ShuffleInbox(given.value, partition) if isinstance(given, Outcome) else given


def _weighed(batches: Iterator[Batch], metrics: TaskMetrics) -> Iterator[Batch]:
    for batch in batches:
        metrics.sent_rows += batch.rows
        metrics.sent_bytes += batch.nbytes
        yield batch


def finish_shuffle(shuffle_id: str, *sent: Outcome) -> Outcome:
    return _attempt(sent, lambda: Outcome(p2p.finish(shuffle_id, [outcome.value for outcome in sent])))


def choose_bounds(target: Ranged, *samples: Outcome) -> Outcome:
    return _attempt(samples, lambda: Outcome(range_bounds.bounds([outcome.value for outcome in samples], target)))


def combine(function: Callable[..., Any], *given: Outcome) -> Outcome:
    return _attempt(given, lambda: Outcome(function(*(outcome.value for outcome in given))))


def read_materialized(barrier: Outcome, partition: int, part: int, parts: int) -> Outcome:
    ticket: p2p.Ticket = barrier.value

    def read() -> Outcome:
        return Outcome(Block(list(ticket.open(partition).read(partition, ticket.attempts, part, parts))))

    return _attempt([barrier], read)


def as_list(*outcomes: Outcome) -> list[Outcome]:
    return list(outcomes)


def without_value(outcome: Outcome) -> Outcome:
    """Return the metrics and failure alone, which is all the client needs of a task whose rows stay on the cluster."""
    return Outcome(None, outcome.metrics, outcome.failure)
