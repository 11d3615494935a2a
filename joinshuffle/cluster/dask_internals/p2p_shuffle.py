"""Use Dask's P2P shuffle to carry bytes between workers.

Dask assigns partitions to workers, sends and acknowledges. The caller serializes its rows, and supplies the storage
that receives them on each worker, so that a reader can stream a partition which does not fit in memory.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from dask.task_spec import Task
from distributed import Reschedule, Worker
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

from joinshuffle.cluster.dask_internals.worker_state import current_key
from joinshuffle.cluster.interruption import Interrupted

EVERY_PARTITION = -1  # A shard for this partition goes once to each worker that has any partition.
SEND_BUFFER_BYTES = 16 << 20  # Dask's own buffer is 1 GiB, whatever the worker's limit.

Label = tuple[int, ...]  # It is chosen by the sender, and arrives with each shard.
Shard = tuple[int, Any]  # a partition, and a buffer of bytes for it
_Parcel = tuple[Label, list[Shard]]


class Storage(Protocol):
    """Keeps the shards that one worker receives from one shuffle. Several threads call it at once."""

    def add(self, partition: int, label: Label, data: Any) -> None:
        """Keep a shard. It may come twice, if a send is retried."""

    def check(self) -> None:
        """Raise if a shard could not be kept."""

    def close(self) -> None:
        """Free all the shards."""


def barrier_task(
    shuffle_id: str,
    partitions: int,
    workers: Sequence[str],
    open_storage: Callable[[Worker], Storage],
    function: Callable[..., Any],
    *args: Any,
) -> Task:
    """Return the task that defines a shuffle. `args` must refer to all its senders, and `function` must call `finish`.

    Partitions go to the `workers` in turn, so that shuffles which are given the same list place them alike.
    """
    spec = _Spec(ShuffleId(shuffle_id), False, partitions, tuple(workers), open_storage)
    return P2PBarrierTask(barrier_key(spec.id), function, *args, spec=spec)


@contextlib.contextmanager
def _interruptions() -> Iterator[None]:
    try:
        yield
    except ShuffleClosedError:
        raise Reschedule from None
    except (P2PConsistencyError, OSError) as problem:
        raise Interrupted(f"a shuffle broke off: {problem}") from None


@_interruptions()
def send(shuffle_id: str, rounds: Iterable[tuple[Label, Iterable[Shard]]]) -> int:
    """Send shards from a task, and return the id of the shuffle's run. It blocks while the send buffer is full."""
    run = get_worker_plugin().get_or_create_shuffle(ShuffleId(shuffle_id))
    assert isinstance(run, _Run)
    for label, shards in rounds:
        run.add_partition(shards, label)
        run.storage.check()
    return run.run_id


@_interruptions()
def finish(shuffle_id: str, run_ids: Sequence[int]) -> int:
    """Wait until every shard has arrived, and return the id of the run. `run_ids` are what the senders returned."""
    return get_worker_plugin().barrier(ShuffleId(shuffle_id), run_ids)


@_interruptions()
def storage_of(shuffle_id: str, run_id: int, partition: int) -> Storage:
    """Return the storage that holds a partition of a finished shuffle.

    On any other worker than the partition's it raises `Reschedule`, and Dask starts the task again on the right one.
    """
    run = get_worker_plugin().get_shuffle_run(ShuffleId(shuffle_id), run_id)
    assert isinstance(run, _Run)
    run.get_output_partition(partition, current_key())
    return run.storage


@dataclass(frozen=True)
class _Spec(ShuffleSpec[int]):
    partitions: int
    workers: tuple[str, ...]
    open_storage: Callable[[Worker], Storage]

    @property
    def output_partitions(self) -> Generator[int]:
        yield from range(self.partitions)

    def pick_worker(self, partition: int, workers: Sequence[str]) -> str:
        if self.workers and (chosen := self.workers[partition % len(self.workers)]) in workers:
            return chosen
        return sorted(workers)[partition % len(workers)]

    def create_run_on_worker(
        self, run_id: int, span_id: str | None, worker_for: dict[int, str], plugin: ShuffleWorkerPlugin
    ) -> _Run:
        return _Run(self, run_id, span_id, worker_for, plugin)


class _Run(ShuffleRun[Any, Any]):
    """This is one worker's share of one run of a shuffle."""

    def __init__(
        self, spec: _Spec, run_id: int, span_id: str | None, worker_for: dict[int, str], plugin: ShuffleWorkerPlugin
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
        self.storage = spec.open_storage(worker)

    def _get_assigned_worker(self, i: int) -> str:
        return self._worker_for[i]

    def _shard_partition(self, data: Iterable[Shard], partition_id: Label) -> dict[str, Any]:
        parcels: dict[str, _Parcel] = {}
        for partition, buffer in data:
            for worker in self._holders if partition == EVERY_PARTITION else (self._worker_for[partition],):
                if worker == self.local_address:
                    self.storage.add(partition, partition_id, buffer)
                else:
                    _, shards = parcels.setdefault(worker, (partition_id, []))
                    shards.append((partition, np.frombuffer(buffer, np.uint8)))
        return parcels

    async def _receive(self, data: list[_Parcel]) -> None:
        self.raise_if_closed()
        for label, shards in data:
            for partition, buffer in shards:
                self.total_recvd += buffer.nbytes
                self.storage.add(partition, tuple(label), buffer)

    def _get_output_partition(self, partition_id: int, key: Any, **kwargs: Any) -> None:
        """Callers read the storage themselves, once Dask has checked that this is the partition's worker."""

    def read(self, path: Path) -> tuple[Any, int]:
        raise TypeError("Dask's disk buffer is not used")

    def deserialize(self, buffer: Any) -> Any:
        raise TypeError("Dask's memory buffer is not used")

    async def close(self) -> None:
        self.storage.close()
        await super().close()  # This comes last, since it waits for sends to a dead worker to time out.
