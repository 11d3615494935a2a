"""A workspace gives an operator that holds rows its memory, a disk to spill to, and its limits."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from joinshuffle.columns.batch import BATCH_BYTES, Batch
from joinshuffle.execution.memory.account import Account, Quota, Reservation
from joinshuffle.execution.memory.spill import SpillFile, Spool
from joinshuffle.plan.metrics import Mode, OperatorMetrics


@dataclass(frozen=True)
class Workspace:
    metrics: OperatorMetrics
    account: Account
    quota: Quota
    budget: int  # the most that one reservation can get
    folder: str
    checkpoint: Callable[[], None]  # raises if the task has been cancelled
    max_entries: int  # of one hash table
    first_slots: int

    @property
    def batch_bytes(self) -> int:
        """Return the size for batches. It is small beside the budget, which is checked only between batches."""
        return min(max(self.budget // 8, 1), BATCH_BYTES)

    def pieces(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        return (piece for batch in batches for piece in batch.pieces(self.batch_bytes))

    def halved(self) -> Workspace:
        return replace(self, budget=self.budget // 2)

    def reserve(self) -> Reservation:
        return Reservation(self.account, [self.quota], least=self.budget // 16, most=self.budget)

    @contextlib.contextmanager
    def memory(self) -> Iterator[Reservation]:
        reservation = self.reserve()
        try:
            yield reservation
        finally:
            self.metrics.peak_bytes = max(self.metrics.peak_bytes, reservation.peak)
            reservation.release()

    @contextlib.contextmanager
    def disk(self) -> Iterator[Callable[..., Spool]]:
        """Yield a function that makes spools, which all share one spill file."""
        file = SpillFile(self.folder)
        try:
            yield lambda batches=(): Spool(file, self.checkpoint, batches)
        finally:
            self.metrics.spilled_bytes += file.size
            file.close()

    def note_partitioning(self, depth: int) -> None:
        self.metrics.depth = max(self.metrics.depth, depth)
        self.note(Mode.GRACE if depth == 1 else Mode.RECURSIVE)

    def note(self, mode: Mode) -> None:
        self.metrics.mode = max(self.metrics.mode, mode)
