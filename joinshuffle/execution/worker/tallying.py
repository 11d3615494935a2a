"""Describe a task's rows as they pass, so that the driver can deal them out by position without reading them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from joinshuffle.columns.batch import Batch, concat
from joinshuffle.columns.views import values
from joinshuffle.columns.wire import Block
from joinshuffle.keys.ordering import is_in_order
from joinshuffle.keys.placement import row_hashes
from joinshuffle.plan.expressions import Column, SortKey
from joinshuffle.plan.metrics import Tally, TaskMetrics

MOST_WITNESSES = 4  # A few columns tell two runs apart, and each costs a hash of every row.


@dataclass(frozen=True)
class Tallying:
    order: tuple[SortKey, ...] = ()  # The tally says whether the rows are in this order.
    place: Column | None = None  # It counts the rows for each value of this BIGINT.
    witnesses: tuple[Column, ...] = ()  # Its fingerprint sums the hashes of these columns.
    place_gives_way: bool = False  # If a place has more rows than fit a worker, the rows are dealt evenly.

    def renamed(self, new: Mapping[Column, Column]) -> Tallying:
        order, witnesses = tuple(key.renamed(new) for key in self.order), tuple(new[c] for c in self.witnesses)
        return replace(self, order=order, place=self.place and new[self.place], witnesses=witnesses)

    def tallied(self, batches: Iterable[Batch], metrics: TaskMetrics) -> Iterator[Batch]:
        tally = metrics.tally = Tally()
        for batch in batches:
            self.add(tally, batch)
            yield batch

    def add(self, tally: Tally, batch: Batch) -> None:
        tally.batch_rows.append(batch.rows)
        if self.order and tally.is_in_order:
            keys = batch.select(key.column for key in self.order)
            first, *before = tally.ends.batches if tally.ends else [keys.slice(0, 1)]
            tally.is_in_order = is_in_order(concat([*before, keys]), self.order)
            tally.ends = Block([first, keys.slice(keys.rows - 1)])
        if self.place:
            places, counts = np.unique(values(batch[self.place], np.int64), return_counts=True)
            tally.place_rows.update(dict(zip(places.tolist(), counts.tolist(), strict=True)))
        if self.witnesses:
            hashes = row_hashes([batch[c] for c in self.witnesses], [c.type for c in self.witnesses], batch.rows)
            tally.fingerprint += int(hashes.sum())
