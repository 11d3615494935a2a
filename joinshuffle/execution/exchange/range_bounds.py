"""Cut sorted order into ranges of about equal rows, from a sample."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch, concat
from joinshuffle.columns.wire import Block
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.ordering import comparable_words, sort_order
from joinshuffle.plan.distribution import Ranged

_SAMPLE_ROWS = 1000
_SAMPLE_BYTES = 1 << 20


@dataclass(frozen=True)
class Sample:
    keys: Block
    stride: int  # Each sampled row stands for this many.


def sample(batches: Iterator[Batch], target: Ranged) -> Sample:
    """Return the keys of every n-th row, where n doubles whenever the sample grows too large."""
    kept: list[Batch] = []
    stride = 1
    seen = 0
    for batch in batches:
        rows = np.arange(-seen % stride, batch.rows, stride)
        seen += batch.rows
        kept = [concat([*kept, batch.select(key.column for key in target.keys).take(pa.array(rows))])]
        while kept[0].rows > _SAMPLE_ROWS or (kept[0].rows > 1 and kept[0].nbytes > _SAMPLE_BYTES):
            kept, stride = [kept[0].take(pa.array(np.arange(0, kept[0].rows, 2)))], 2 * stride
    return Sample(Block(kept), stride)


def bounds(target: Ranged, *samples: Sample) -> Block:
    """Return the keys at which each partition but the first begins, in order."""
    parts = [(batch, taken.stride) for taken in samples for batch in taken.keys.batches]
    if not parts:
        return Block([])
    keys = concat([batch for batch, _ in parts])
    order = sort_order(keys, target.keys).to_numpy()
    below = np.cumsum(np.concatenate([np.full(batch.rows, stride) for batch, stride in parts])[order])
    cuts = np.searchsorted(below, below[-1] * np.arange(1, target.partitions) / target.partitions)
    return Block([keys.take(pa.array(order[cuts]))])


def range_partitions(batch: Batch, starts: Batch, target: Ranged, share: float | None = None) -> Array:
    """Return each row's partition. Equal rows stay together, unless the sender gives its `share` of the way.

    A value at which several partitions begin then goes to the one that far through them, so that each sender has one
    place for it, and ties keep the order of their senders.
    """
    words = comparable_words(concat([starts, batch.select(key.column for key in target.keys)]), target.keys)
    firsts, rows = words[: starts.rows], words[starts.rows :]
    ids = np.searchsorted(firsts, rows, "right")
    if share is not None and (firsts[1:] == firsts[:-1]).any():
        spare = np.append(0, np.arange(len(firsts)) - np.searchsorted(firsts, firsts, "left"))  # by the last of each
        ids -= np.where(firsts[ids - 1] == rows, spare[ids] - (share * (spare[ids] + 1)).astype(np.int64), 0)
    return ids.astype(np.int32)
