"""An outbox is the sending end of an exchange. What a task sends stays on its own worker until it is read."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from joinshuffle.cluster.depots import Label
from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import row_numbers
from joinshuffle.columns.parcels import Parcel, packed
from joinshuffle.execution.exchange.depot import Depot
from joinshuffle.execution.exchange.fetching import Receipt, wait_for
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.placement import grouped


def routed(batch: Batch, ids: Array, partitions: int) -> Parcel:
    """Return a parcel with a piece for each partition, in which the rows keep their order."""
    order, starts = grouped(ids, partitions)
    return packed(batch.take(row_numbers(order)), starts[: partitions + 1].tolist())


def unrouted(batch: Batch) -> Parcel:
    return packed(batch, [0, batch.rows])


@dataclass(frozen=True)
class Outbox:
    depot: Depot
    label: Label
    carried_bytes: int  # A shipment up to this size travels in its receipt.
    wants_copy: bool
    checkpoint: Callable[[], None]

    def ship(self, parcels: Iterable[Parcel]) -> Receipt:
        receipt, first, size = Receipt(self.label, secrets.randbits(62)), [], 0
        rest: Iterator[Parcel] = iter(parcels)
        for parcel in rest:
            first.append(parcel)
            if (size := size + parcel.nbytes) > self.carried_bytes:
                break
        else:
            return receipt._replace(parcels=len(first), carried=first)
        depot = self.depot
        count = depot.shelf(self.label).add(receipt.id, chain((first.pop(0) for _ in range(len(first))), rest))
        receipt = receipt._replace(holder=depot.address, parcels=count)
        if not self.wants_copy:
            return receipt
        copying = depot.line.ask("joinshuffle_copy", label=self.label, shipment=receipt.id, holder=depot.address)
        return receipt._replace(is_copied=wait_for(depot.line.start(copying), self.checkpoint))
