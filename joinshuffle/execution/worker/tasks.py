"""Dask calls these functions on workers.

An expected failure is a task's value, not its exception, and passes through the tasks after it to the client.
Dask would log an exception on the worker, as if something were broken.
"""

from __future__ import annotations

import pickle
import secrets
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from distributed import get_worker

from joinshuffle.cluster.dask_internals.task_pickling import pickled
from joinshuffle.cluster.dask_internals.worker_state import thread_count
from joinshuffle.cluster.depots import Label
from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.columns.batch import BATCH_BYTES, Batch
from joinshuffle.columns.parcels import Unpacker
from joinshuffle.columns.wire import Block
from joinshuffle.errors import Error, deep_recursion
from joinshuffle.execution.exchange.depot import Depot
from joinshuffle.execution.exchange.fetching import AHEAD_BYTES, Receipt
from joinshuffle.execution.exchange.inboxes import Inbox, Reading
from joinshuffle.execution.exchange.outboxes import Outbox
from joinshuffle.execution.memory.account import Account
from joinshuffle.execution.worker.context import TaskContext, checkpoint_of
from joinshuffle.execution.worker.pipeline import stream
from joinshuffle.execution.worker.sinks import Overflow, Sink
from joinshuffle.execution.worker.tracebacks import drop_frames
from joinshuffle.kernels import compile_clock
from joinshuffle.plan.metrics import TaskMetrics
from joinshuffle.plan.node_base import Node
from joinshuffle.settings import Settings

_IN_FLIGHT_BYTES = 4 * BATCH_BYTES + 2 * AHEAD_BYTES  # batches being fetched, read, probed and packed
_CARRIED_BYTES = 64 << 10  # of all the senders of an exchange together, since each reader is handed them


@dataclass(frozen=True)
class Fragment:
    """This holds what all the tasks of a stage have in common."""

    query_id: str
    stage: str
    root: Node
    scan_ids: tuple[int, ...]
    # For each stage that it reads: the key of that input, and how to read it. With no reading, it is one value.
    inputs: tuple[tuple[Any, Reading | None], ...]
    sink: Sink
    label: Label | None  # of the exchange that the sink sends to
    settings: Settings
    partitions: int
    tasks_per_thread: float

    def pickled(self) -> bytes:
        """Pickle the fragment once for all its tasks, so that the scheduler passes it on unopened.

        Children go first, which keeps pickle's stack shallow.
        """
        return pickled((list(self.root.walk())[::-1], self))


@dataclass(frozen=True)
class Outcome:
    values: Sequence[Any] = ()  # one for each of the task's partitions, or one for all if it routes its rows
    metrics: Sequence[TaskMetrics] = ()
    failure: Exception | None = None
    editions: tuple[int, ...] = ()  # of the stages that it has read
    id: int = field(default_factory=lambda: secrets.randbits(62))

    def __sizeof__(self) -> int:
        return 1000 + sum(int(getattr(value, "nbytes", 0)) for value in self.values)


class Delivery(NamedTuple):
    """A delivery has the values of all the tasks of a stage. Its edition says which run of each task gave them."""

    edition: int
    values: Sequence[Any]

    @staticmethod
    def of(outcomes: Iterable[Outcome]) -> Delivery:
        outcomes = list(outcomes)
        return Delivery(sum(one.id for one in outcomes), [value for one in outcomes for value in one.values])


def run_task(work: Callable[..., Outcome], arguments: Sequence[Any], *given: bytes | list[Outcome]) -> Outcome:
    """Call `work` with its arguments, and then a list with the values of each stage that it reads.

    A stage is given as a pickled `Delivery`, or as its outcomes if it was submitted along with this task.
    """
    if failed := [one for outcomes in given if isinstance(outcomes, list) for one in outcomes if one.failure]:
        return failed[0]
    deliveries = [Delivery.of(one) if isinstance(one, list) else pickle.loads(one) for one in given]
    try:
        with deep_recursion():
            outcome = work(*arguments, [delivery.values for delivery in deliveries])
        return replace(outcome, editions=tuple(delivery.edition for delivery in deliveries))
    except (Error, Overflow, Interrupted) as failure:
        drop_frames(failure)
        return Outcome(failure=type(failure)(*failure.args))
    except Exception as failure:
        failure.add_note(traceback.format_exc())
        drop_frames(failure)
        raise


class Assignment(NamedTuple):
    """This is what one task of a stage is to do."""

    partitions: range
    wants_copy: bool
    spread: frozenset[int] | None  # the only hot keys that it may spread, if an earlier run of it has chosen them


def run_fragment(
    pickled_fragment: bytes, assignment: Assignment, splits: Sequence[Sequence[Any]], given: Sequence[Sequence[Any]]
) -> Outcome:
    """Run some partitions of a stage, one after another. `splits` has the split of each scan for each of them."""
    fragment: Fragment = pickle.loads(pickled_fragment)[1]
    worker, partitions = get_worker(), assignment.partitions
    account, depot, checkpoint = Account.of(worker), Depot.of(worker), checkpoint_of(worker)
    inputs: Mapping[Any, Any] = {
        key: Inbox(depot, values, reading, partitions, checkpoint) if reading else values[0]
        for (key, reading), values in zip(fragment.inputs, given, strict=True)
    }
    carried_bytes = _CARRIED_BYTES // fragment.partitions
    outbox = fragment.label and Outbox(depot, fragment.label, carried_bytes, assignment.wants_copy, checkpoint)
    metrics = [TaskMetrics(fragment.stage, partition, worker.address, fragment.root.id) for partition in partitions]
    context = partial(TaskContext, worker, fragment.query_id, fragment.settings, fragment.tasks_per_thread)

    def context_of(at: int) -> TaskContext:
        own = {**inputs, **dict(zip(fragment.scan_ids, splits[at], strict=True))}
        return context(own, metrics[at], outbox, assignment.spread)

    in_flight = account.hold(min(_IN_FLIGHT_BYTES, account.limit // (4 * thread_count(worker))))
    with closing(in_flight), compile_clock.recording(metrics[0].compile_spans):
        if fragment.label and fragment.label.is_routed:  # The rows of all its partitions then share their parcels.
            groups = [range(len(partitions))]
        else:
            groups = [range(at, at + 1) for at in range(len(partitions))]
        return Outcome([_consumed(fragment, group, context_of) for group in groups], metrics)


def _consumed(fragment: Fragment, group: range, context_of: Callable[[int], TaskContext]) -> Any:
    """Give the sink the rows of a group of partitions, and return its value."""
    first = last = context_of(group[0])
    start = time.perf_counter()

    def batches() -> Iterator[Batch]:
        nonlocal last, start
        for at in group:
            if at != group[0]:
                last.metrics.seconds = time.perf_counter() - start
                last, start = context_of(at), time.perf_counter()
            for batch in stream(fragment.root, frozenset(fragment.root.columns), last):
                last.metrics.sent_rows += batch.rows
                last.metrics.sent_bytes += batch.nbytes
                yield batch

    value = fragment.sink.consume(batches(), first)
    last.metrics.seconds = time.perf_counter() - start
    return value


def combine(function: Callable[..., Any], given: Sequence[Sequence[Any]]) -> Outcome:
    return Outcome([function(*(value for values in given for value in values))])


class Part(NamedTuple):
    """A part is some whole partitions that were left in place, or one of several equal shares of one."""

    partitions: range
    share: int = 0
    shares: int = 1


def read_part(part: Part, given: Sequence[Sequence[Receipt]]) -> Outcome:
    worker, receipts = get_worker(), given[0][part.partitions.start : part.partitions.stop]
    start, stop = (receipts[0].parcels * share // part.shares for share in (part.share, part.share + 1))
    fetcher = Depot.of(worker).fetcher(receipts[0].label, checkpoint_of(worker))
    parcels = islice(fetcher.parcels(receipts, 0, 1, start), stop - start if part.shares > 1 else None)
    unpacker = Unpacker()
    return Outcome([Block([unpacker.whole(parcel) for _, parcel in parcels])])


def without_values(outcome: Outcome) -> Outcome:
    """Return all that the client needs of a task whose rows stay on the cluster as its result."""
    return replace(outcome, values=())
