"""This module holds what planning knows of the cluster."""

from collections.abc import Mapping
from dataclasses import dataclass

from joinshuffle.common.caching import cached_property

OPERATOR_SHARE = 0.75  # One operator may take this share of a task's memory, so that those above it have some.
_RUNTIME_BYTES = 300 << 20  # Python, its libraries and compiled kernels, before any row


def query_memory(worker_limit: int) -> int:
    """Returns the bytes that queries may hold on a worker. Dask begins to spill its own values at 60% of the limit."""
    return max(int(0.6 * worker_limit) - _RUNTIME_BYTES, worker_limit // 10)


def partition_room(worker_limit: int) -> int:
    """Returns the bytes of the largest pandas partition that a worker can make, for which it needs the rows twice."""
    return max(int(0.95 * worker_limit) - _RUNTIME_BYTES, worker_limit // 5) // 2


@dataclass(frozen=True)
class Cluster:
    slots: tuple[str, ...]  # for each thread, its worker's address; any stretch of them has each worker's fair share
    worker_limit: int  # bytes, of the smallest worker

    @staticmethod
    def of(threads: Mapping[str, int], worker_limit: int) -> "Cluster":
        turns = sorted(((slot + 0.5) / count, address) for address, count in threads.items() for slot in range(count))
        return Cluster(tuple(address for _, address in turns), worker_limit)

    @cached_property
    def workers(self) -> frozenset[str]:
        return frozenset(self.slots)

    @property
    def threads(self) -> int:
        return len(self.slots)

    def worker_for(self, task: int) -> str:
        return self.slots[task % len(self.slots)]
