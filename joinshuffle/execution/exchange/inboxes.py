"""An inbox is the receiving end of an exchange, for the partitions that one task runs."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.parcels import Parcel, Unpacker
from joinshuffle.common.caching import cached_property
from joinshuffle.execution.exchange.depot import Depot
from joinshuffle.execution.exchange.fetching import AHEAD_BYTES, Receipt
from joinshuffle.execution.exchange.routing import hash_partitions
from joinshuffle.plan.distribution import Distribution, Hashed

_Value = TypeVar("_Value")
HELD_BYTES = 2 * AHEAD_BYTES  # A task with several partitions fetches them together if they are no larger.


class Reading(enum.Enum):
    """This says which rows of an exchange a partition reads."""

    PIECE = enum.auto()  # its own piece of each parcel, as the senders have routed the rows
    IN_PLACE = enum.auto()  # the shipment of the sender's partition of the same number
    ALL = enum.auto()  # all rows, or those of them that hash to it
    SHARED = enum.auto()  # the same, from a copy that the worker takes once for all its tasks


class Inbox:
    def __init__(
        self,
        depot: Depot,
        receipts: Sequence[Receipt],
        reading: Reading,
        partitions: range,
        checkpoint: Callable[[], None],
    ) -> None:
        self._depot, self._receipts, self._reading, self._partitions = depot, receipts, reading, partitions
        self._checkpoint, self._unpacker = checkpoint, Unpacker()
        self._fetcher = depot.fetcher(receipts[0].label, checkpoint)
        self._edition = sum(receipt.id for receipt in receipts)  # It changes if a lost shipment is made again.

    def once_per_worker(self, key: Any, make: Callable[[], _Value]) -> _Value:
        return self._depot.shelf(self._receipts[0].label).once((self._edition, key), make)

    def batches(self, target: Distribution | None, partition: int) -> Iterator[Batch]:
        if self._reading is Reading.PIECE and self._held is not None:
            return self._unpacker.batches(self._held, partition - self._partitions.start)
        if self._reading is Reading.PIECE:
            return self._unpacker.batches(self._parcels(self._receipts, partition, partition + 1), 0)
        if self._reading is Reading.SHARED:
            self.once_per_worker("copy", lambda: self._depot.acquire(self._receipts, self._checkpoint))
        is_in_place = self._reading is Reading.IN_PLACE
        receipts = self._receipts[partition : partition + 1] if is_in_place else self._receipts
        batches = map(self._unpacker.whole, self._parcels(receipts, 0, 1))
        if is_in_place or not isinstance(target, Hashed):
            return batches
        return (batch.filter(pa.array(hash_partitions(batch, target) == partition)) for batch in batches)

    def _parcels(self, receipts: Sequence[Receipt], first: int, end: int) -> Iterator[Parcel]:
        return (parcel for _, parcel in self._fetcher.parcels(receipts, first, end))

    @cached_property
    def _held(self) -> list[Parcel] | None:
        """Return the pieces of all the task's partitions, if it has several and they are small."""
        if len(self._partitions) == 1:
            return None
        held, size = [], 0
        for parcel in self._parcels(self._receipts, self._partitions.start, self._partitions.stop):
            held.append(parcel)
            if (size := size + len(parcel.header) + int(parcel.offsets[-1] - parcel.offsets[0])) > HELD_BYTES:
                return None
        return held
