"""Arrow over Dask's P2P shuffle. The classes that this extends are private, and no other file imports them."""

from __future__ import annotations

import contextlib
import logging
import secrets
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from dask.context import thread_state
from dask.task_spec import Task
from distributed import Reschedule
from distributed.shuffle._core import (
    P2PBarrierTask,
    ShuffleId,
    ShuffleRun,
    ShuffleSpec,
    barrier_key,
    get_worker_plugin,
)
from distributed.shuffle._exceptions import P2PConsistencyError, ShuffleClosedError
from distributed.shuffle._limiter import ResourceLimiter
from distributed.shuffle._worker_plugin import ShuffleWorkerPlugin

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.wire import serialize
from joinshuffle.execution.exchange.shards import ShardId, ShardStore
from joinshuffle.execution.memory.account import Account
from joinshuffle.optimizer.physical.sizing import Sizing

ID_PREFIX = "joinshuffle-"
EVERY_PARTITION = -1
SEND_BUFFER_BYTES = 16 << 20  # Dask's own is 1 GiB, whatever the worker's limit

Parcel = tuple[tuple[int, int, int], list[tuple[int, Any]]]  # a ShardId, and the bytes for each partition


class Interrupted(Exception):
    """Rows on the cluster were lost in a way that only running the query again repairs."""


@contextlib.contextmanager
def _interruptions() -> Iterator[None]:
    try:
        yield
    except ShuffleClosedError:
        raise Reschedule from None
    except (P2PConsistencyError, OSError) as problem:
        raise Interrupted(f"a shuffle broke off: {problem}") from None


def _is_news(record: logging.LogRecord) -> bool:
    """Dask logs the start and the end of every shuffle as a warning."""
    routine = str(record.msg).startswith(("Shuffle %s initialized", "Shuffle %s deactivated"))
    return not (routine and ID_PREFIX in record.getMessage())


logging.getLogger("distributed.shuffle._scheduler_plugin").addFilter(_is_news)


@dataclass(frozen=True)
class ArrowShuffleSpec(ShuffleSpec[int]):
    partitions: int
    workers: tuple[str, ...]  # as the query found them, so that all its shuffles place partitions alike
    folder: str | None

    @property
    def output_partitions(self) -> Generator[int]:
        yield from range(self.partitions)

    def pick_worker(self, partition: int, workers: Sequence[str]) -> str:
        if self.workers and (chosen := self.workers[partition % len(self.workers)]) in workers:
            return chosen
        return sorted(workers)[partition % len(workers)]

    def create_run_on_worker(
        self, run_id: int, span_id: str | None, worker_for: dict[int, str], plugin: ShuffleWorkerPlugin
    ) -> ArrowShuffleRun:
        return ArrowShuffleRun(self, run_id, span_id, worker_for, plugin)


class ArrowShuffleRun(ShuffleRun[Any, Any]):
    """One worker's share of one shuffle. Dask sends and acknowledges; storage is ours, so that reading can stream."""

    def __init__(
        self,
        spec: ArrowShuffleSpec,
        run_id: int,
        span_id: str | None,
        worker_for: dict[int, str],
        plugin: ShuffleWorkerPlugin,
    ) -> None:
        worker = plugin.worker
        super().__init__(
            id=spec.id,
            run_id=run_id,
            span_id=span_id,
            local_address=worker.address,
            directory=worker.local_directory,
            executor=plugin._executor,
            rpc=worker.rpc,
            digest_metric=worker.digest_metric,
            scheduler=worker.scheduler,
            memory_limiter_disk=plugin.memory_limiter_disk,
            memory_limiter_comms=ResourceLimiter(SEND_BUFFER_BYTES),
            disk=False,
            loop=worker.loop,
        )
        self._worker_for = worker_for
        self._holders = set(worker_for.values())
        self.derived: dict[Any, Any] = {}  # what readers have made of it
        self.store = ShardStore(spec.folder or worker.local_directory, Account.of(worker))

    def _get_assigned_worker(self, i: int) -> str:
        return self._worker_for[i]

    def _shard_partition(self, data: Iterable[tuple[int, Batch]], partition_id: ShardId) -> dict[str, Any]:
        parcels: dict[str, Parcel] = {}
        for partition, batch in data:
            buffer = serialize(batch)
            for worker in self._holders if partition == EVERY_PARTITION else (self._worker_for[partition],):
                if worker == self.local_address:
                    self.store.add(partition, partition_id, buffer)
                else:
                    label = (partition_id.source, partition_id.attempt, partition_id.sequence)
                    parcels.setdefault(worker, (label, []))[1].append((partition, np.frombuffer(buffer, np.uint8)))
        return parcels

    async def _receive(self, data: list[Parcel]) -> None:
        self.raise_if_closed()
        for label, shards in data:
            for partition, buffer in shards:
                self.total_recvd += buffer.nbytes
                self.store.add(partition, ShardId(*label), buffer)

    def _get_output_partition(self, partition_id: int, key: Any, **kwargs: Any) -> None:
        """Callers read the store themselves, once Dask has checked that this is the partition's worker."""

    def read(self, path: Path) -> tuple[Any, int]:
        raise TypeError("Dask's disk buffer is not used")

    def deserialize(self, buffer: Any) -> Any:
        raise TypeError("Dask's memory buffer is not used")

    async def close(self) -> None:
        self.store.close()
        self.derived.clear()
        await super().close()  # last, since it waits for sends to a dead worker to time out


@dataclass(frozen=True)
class Receipt:
    """Proof that one task has sent all its rows."""

    run_id: int
    attempt: int


@dataclass(frozen=True)
class Ticket:
    """What reading a finished shuffle takes."""

    shuffle_id: str
    run_id: int
    attempts: frozenset[int]

    @_interruptions()
    def open(self, partition: int) -> ArrowShuffleRun:
        """Raises Dask's `Reschedule` on the wrong worker, so a task calls this before it does anything else."""
        run = get_worker_plugin().get_shuffle_run(ShuffleId(self.shuffle_id), self.run_id)
        run.get_output_partition(partition, thread_state.key)
        assert isinstance(run, ArrowShuffleRun)
        return run

    def read(self, run: ArrowShuffleRun, partition: int) -> Iterator[Batch]:
        yield from run.store.read(partition, self.attempts)
        yield from run.store.read(EVERY_PARTITION, self.attempts)


@_interruptions()
def send(shuffle_id: str, source: int, routed: Iterable[Iterable[tuple[int, Batch]]]) -> Receipt:
    """Send rounds of batches, each to its partition. Blocks while the send buffer is full."""
    run = get_worker_plugin().get_or_create_shuffle(ShuffleId(shuffle_id))
    assert isinstance(run, ArrowShuffleRun)
    attempt = secrets.randbits(62)
    for sequence, parts in enumerate(routed):
        run.add_partition(parts, ShardId(source, attempt, sequence))
        run.store.check()
    return Receipt(run.run_id, attempt)


@_interruptions()
def finish(shuffle_id: str, receipts: Sequence[Receipt]) -> Ticket:
    run_id = get_worker_plugin().barrier(ShuffleId(shuffle_id), [receipt.run_id for receipt in receipts])
    return Ticket(shuffle_id, run_id, frozenset(receipt.attempt for receipt in receipts))


def barrier_task(shuffle_id: str, partitions: int, sizing: Sizing, function: Any, *args: Any) -> Task:
    workers, folder = sizing.cluster.workers, sizing.settings.spill_directory
    spec = ArrowShuffleSpec(ShuffleId(shuffle_id), False, partitions, workers, folder)
    return P2PBarrierTask(barrier_key(spec.id), function, *args, spec=spec)
