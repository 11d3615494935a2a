"""Derive the sizes that planning works to from the settings and the cluster."""

import math
from dataclasses import dataclass

from joinshuffle.plan.estimate import Estimate
from joinshuffle.plan.resources import Cluster, query_memory
from joinshuffle.settings import AUTO, Settings

_PARTITION_BYTES = 128 << 20
_LEAST_PARTITION_BYTES = 8 << 20
_MOST_PARTITIONS = 10_000


@dataclass(frozen=True)
class Sizing:
    cluster: Cluster
    settings: Settings

    @property
    def memory(self) -> int:
        """Returns the bytes that this query's operators may hold on one worker."""
        return self.settings.query_memory(query_memory(self.cluster.worker_limit))

    def prefers_sorting(self, setting: str, table: Estimate, is_partitioned: bool) -> bool:
        """Tells whether to sort instead of using a hash table.

        It does if `setting` is off, or if memory estimation is on and one worker's share of the table would not fit.
        """
        share = table.needed_bytes / (len(self.cluster.workers) if is_partitioned else 1)
        estimated = self.settings["planner.memory.enable_memory_estimation"] and share > self.memory
        return bool(estimated or not self.settings[setting])

    @property
    def block_bytes(self) -> int:
        """Returns the most bytes that one task may be given whole, or return as its result."""
        return query_memory(self.cluster.worker_limit) // 5

    @property
    def broadcast_limit(self) -> int:
        limit = self.settings["planner.broadcast_limit"]
        return self.memory // 6 if limit == AUTO else int(limit)

    @property
    def fixed_partitions(self) -> int | None:
        count = self.settings["exec.shuffle_partitions"]
        return None if count == AUTO else int(count)

    def partitions(self, held_bytes: float, streamed_bytes: float = 0.0) -> int:
        """Returns the number of partitions for a hash exchange.

        Its readers together keep `held_bytes` in memory, and stream `streamed_bytes` past them.
        """
        threads = self.cluster.threads
        # Below some size, more tasks cost more than spilling does.
        per_task = max(self.memory * len(self.cluster.workers) / threads / 4, _LEAST_PARTITION_BYTES)
        wanted = max(held_bytes / min(per_task, _PARTITION_BYTES), streamed_bytes / (4 * _PARTITION_BYTES), 1)
        return self.fixed_partitions or threads * math.ceil(min(wanted, _MOST_PARTITIONS) / threads)
