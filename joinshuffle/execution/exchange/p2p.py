"""Send batches over Dask's P2P shuffle. They travel as Arrow IPC, and wait in a `ShardStore` to be read."""

from __future__ import annotations

import contextlib
import logging
import secrets
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dask.task_spec import Task
from distributed import Worker

from joinshuffle.cluster.dask_internals import p2p_shuffle
from joinshuffle.cluster.dask_internals.log_records import SHUFFLE_LOG, is_shuffle_start_or_end
from joinshuffle.cluster.dask_internals.worker_calls import serve
from joinshuffle.columns.batch import Batch
from joinshuffle.columns.wire import Block, serialize
from joinshuffle.errors import Error
from joinshuffle.execution.exchange.shards import ShardStore
from joinshuffle.execution.memory.account import Account
from joinshuffle.optimizer.physical.sizing import Sizing

ID_PREFIX = "joinshuffle-"
SPAN_READER = "joinshuffle_read_span"  # Workers serve `read_span` under this name.

_stores: weakref.WeakValueDictionary[tuple[str, str], ShardStore] = weakref.WeakValueDictionary()  # by worker and id


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return not (is_shuffle_start_or_end(record) and ID_PREFIX in record.getMessage())


SHUFFLE_LOG.addFilter(_is_worth_logging)


@dataclass(frozen=True)
class Receipt:
    """A task returns this when it has sent all its rows."""

    run_id: int
    attempt: int


@dataclass(frozen=True)
class Ticket:
    """The barrier returns this, and tasks read the finished shuffle with it."""

    shuffle_id: str
    run_id: int
    attempts: frozenset[int]  # Shards from any other attempt at a sending task are ignored.

    def open(self, partition: int) -> ShardStore:
        """Return the partition's store. A task calls this first, since on the wrong worker Dask starts it again."""
        store = p2p_shuffle.storage_of(self.shuffle_id, self.run_id, partition)
        assert isinstance(store, ShardStore)
        return store

    def read(self, store: ShardStore, partition: int) -> Iterator[Batch]:
        yield from store.read(partition, self.attempts)
        yield from store.read(p2p_shuffle.EVERY_PARTITION, self.attempts)


def send(shuffle_id: str, source: int, routed: Iterable[Iterable[tuple[int, Batch]]]) -> Receipt:
    """Send rounds of batches, each to its partition. It blocks while the send buffer is full."""
    attempt = secrets.randbits(62)
    rounds = (
        ((source, attempt, sequence), ((partition, serialize(batch)) for partition, batch in parts))
        for sequence, parts in enumerate(routed)
    )
    return Receipt(p2p_shuffle.send(shuffle_id, rounds), attempt)


def finish(shuffle_id: str, receipts: Sequence[Receipt]) -> Ticket:
    run_id = p2p_shuffle.finish(shuffle_id, [receipt.run_id for receipt in receipts])
    return Ticket(shuffle_id, run_id, frozenset(receipt.attempt for receipt in receipts))


def barrier_task(shuffle_id: str, partitions: int, sizing: Sizing, function: Callable[..., Any], *args: Any) -> Task:
    open_store = partial(_open_store, shuffle_id, sizing.settings.spill_directory)
    return p2p_shuffle.barrier_task(shuffle_id, partitions, sizing.cluster.workers, open_store, function, *args)


def _open_store(shuffle_id: str, folder: str | None, worker: Worker) -> ShardStore:
    store = _stores[worker.address, shuffle_id] = ShardStore(folder or worker.local_directory, Account.of(worker))
    serve(worker, SPAN_READER, partial(read_span, worker.address))
    return store


def read_span(address: str, ticket: Ticket, partition: int, start: int, stop: int) -> Block | None:
    """Return some batches of a partition, or None if the worker at `address`, in this process, no longer has them."""
    if store := _stores.get((address, ticket.shuffle_id)):
        with contextlib.suppress(Error, ValueError):  # The store may be closed meanwhile, and its file with it.
            batches = list(store.read_span(partition, ticket.attempts, start, stop))
            return Block(batches) if len(batches) == stop - start else None
    return None
