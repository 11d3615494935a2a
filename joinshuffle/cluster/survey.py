"""A survey says which workers a cluster has, and how they are doing."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from joinshuffle.cluster.dask_internals.membership import PAUSED, RUNNING, SILENT
from joinshuffle.cluster.worker_memory import worker_limit
from joinshuffle.errors import Error
from joinshuffle.plan.resources import Cluster

FIRST_WORKER_SECONDS = 10
RESTART_SECONDS = 30  # A cluster that had workers is probably restarting them.
STALL_SECONDS = 300
ADAPTING_SECONDS = 3600  # A batch system may take this long to start a job.
_NAMED_WORKERS = 3


@dataclass(frozen=True)
class Survey:
    workers: dict[str, dict[str, Any]]  # by address
    settings: dict[str, Any]  # from ALTER SYSTEM
    deaths: int  # of the workers that have left without retiring, since the scheduler has had joinshuffle
    is_adaptive: bool

    def in_state(self, state: str) -> list[str]:
        return sorted(address for address, worker in self.workers.items() if worker["state"] == state)

    @property
    def usable(self) -> list[str]:
        return self.in_state(RUNNING)

    @property
    def cluster(self) -> Cluster:
        """Describe the usable workers, of which there must be one."""
        usable = [self.workers[address] for address in self.usable]
        limit = min(worker_limit(worker["memory"]) for worker in usable)
        return Cluster.of(dict(zip(self.usable, (worker["threads"] for worker in usable), strict=True)), limit)

    @property
    def answering(self) -> set[str]:
        """Return the identities of the workers whose rows can be read."""
        return {worker["identity"] for worker in self.workers.values() if worker["state"] != SILENT}

    @property
    def trouble(self) -> str:
        """Say which workers take no tasks, and whether that leaves none. It is empty if all is well."""
        parts = [
            f"{_listed(addresses)} {one if len(addresses) == 1 else several}"
            for state, one, several in [
                (PAUSED, "is paused for lack of memory", "are paused for lack of memory"),
                (SILENT, "does not answer", "do not answer"),
            ]
            if (addresses := self.in_state(state))
        ]
        if self.usable:
            return f"going on without some workers: {', and '.join(parts)}" if parts else ""
        none = "the adaptive cluster has none yet" if self.is_adaptive else "the cluster has none"
        return f"waiting for a worker: {', and '.join(parts) or none}"


def _listed(addresses: list[str]) -> str:
    more = f" and {len(addresses) - _NAMED_WORKERS} more" if len(addresses) > _NAMED_WORKERS else ""
    return ", ".join(addresses[:_NAMED_WORKERS]) + more


class Patience:
    """Limits how long a query waits while no worker is usable."""

    def __init__(self, had_workers: bool) -> None:
        self._for_any = RESTART_SECONDS if had_workers else FIRST_WORKER_SECONDS
        self.renew()

    def renew(self) -> None:
        self._since = time.monotonic()

    def check(self, survey: Survey) -> None:
        if survey.usable:
            return self.renew()
        is_stalled = bool(survey.in_state(PAUSED) or survey.in_state(SILENT))
        seconds = STALL_SECONDS if is_stalled else ADAPTING_SECONDS if survey.is_adaptive else self._for_any
        if time.monotonic() - self._since <= seconds:
            return None
        if is_stalled or survey.is_adaptive:
            raise Error(f"The query gave up after {seconds} seconds of {survey.trouble}.")
        raise Error(
            f"The Dask cluster has no workers, and none joined in {seconds} seconds. "
            "Start some, or if they are on their way, call session.client.wait_for_workers(1) first."
        )
