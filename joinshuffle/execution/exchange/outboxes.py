"""An outbox is the sending end of an exchange. What a task sends stays on its own worker until it is read."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from joinshuffle.cluster.depots import Label
from joinshuffle.columns.batch import Batch
from joinshuffle.columns.parcels import Parcel, packed
from joinshuffle.columns.piles import Piles
from joinshuffle.execution.exchange.depot import Depot
from joinshuffle.execution.exchange.fetching import Receipt, wait_for
from joinshuffle.kernels.compiler import Array


@dataclass(frozen=True, eq=False)
class _CountedParcel(Parcel):
    rows: Array  # that each partition will take


def routed(batch: Batch, ids: Array, partitions: int) -> Parcel:
    """Return a parcel with a piece for each partition, in which the rows keep their order."""
    piles = Piles([ids], partitions)
    starts = piles.starts[: partitions + 1]
    parcel = packed(piles.of_batches([batch]), starts.tolist())
    return _CountedParcel(parcel.header, parcel.offsets, parcel.body, np.diff(starts).astype(np.int64))


def unrouted(batch: Batch) -> Parcel:
    return packed(batch, [0, batch.rows])


def counted(batch: Batch, ids: Array, partitions: int) -> Parcel:
    """Return a parcel in one piece, from which each reader will pick the rows that have its partition's id."""
    parcel = unrouted(batch)
    return _CountedParcel(parcel.header, parcel.offsets, parcel.body, np.bincount(ids, minlength=partitions))


@dataclass(frozen=True)
class Outbox:
    depot: Depot
    label: Label
    carried_bytes: int  # A shipment up to this size travels in its receipt.
    wants_copy: bool
    checkpoint: Callable[[], None]

    def ship(self, parcels: Iterable[Parcel]) -> Receipt:
        """Store the parcels, and return a receipt that counts the rows for each partition, if they do."""
        rows: Array | None = None

        def plain(parcel: Parcel) -> Parcel:
            nonlocal rows
            if isinstance(parcel, _CountedParcel):
                rows = parcel.rows if rows is None else rows + parcel.rows
            return Parcel(parcel.header, parcel.offsets, parcel.body)

        receipt = self._stored(map(plain, parcels))
        # With thousands of partitions the counts are small, and each then takes a byte or two.
        return receipt if rows is None else receipt._replace(partition_rows=rows.astype(np.min_scalar_type(rows.max())))

    def _stored(self, parcels: Iterable[Parcel]) -> Receipt:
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
