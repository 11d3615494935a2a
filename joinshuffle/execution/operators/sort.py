"""Sorting, top-N and LIMIT."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import BATCH_ROWS, Batch, concat
from joinshuffle.keys.ordering import leading_words, sort_order
from joinshuffle.plan.nodes import SortKey


def sort(batches: Iterable[Batch], keys: Sequence[SortKey]) -> Iterator[Batch]:
    if held := list(batches):
        whole = concat(held)
        yield from whole.take(sort_order(whole, keys)).pieces()


def top(batches: Iterable[Batch], keys: Sequence[SortKey], count: int) -> Iterator[Batch]:
    """The first `count` rows in order, holding little more than that many."""
    held: list[Batch] = []
    for batch in batches:
        held.append(batch)
        if sum(part.rows for part in held) >= max(2 * count, BATCH_ROWS // 4):
            held = [_best(concat(held), keys, count)]
    if held:
        yield from _best(concat(held), keys, count).pieces()


def _best(batch: Batch, keys: Sequence[SortKey], count: int) -> Batch:
    # The first key alone rules most rows out, at far less cost than a sort.
    if batch.rows > 2 * count and (words := leading_words(batch, keys[0])) is not None:
        batch = batch.filter(pa.array(words <= np.partition(words, count)[count]))
    return batch.take(sort_order(batch, keys).slice(0, count))


def limit(batches: Iterable[Batch], count: int | None, offset: int = 0) -> Iterator[Batch]:
    for batch in batches if count != 0 else ():
        kept = batch.slice(offset, count)
        offset = max(offset - batch.rows, 0)
        yield kept
        if count is not None:
            count -= kept.rows
            if not count:
                return
