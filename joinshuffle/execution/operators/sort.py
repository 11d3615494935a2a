"""These operators are sort, top-N and LIMIT."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import BATCH_ROWS, Batch, coalesced, concat
from joinshuffle.execution.memory.spill import Spool
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.execution.operators.sorted_streams import merged
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.ordering import leading_words, sort_order
from joinshuffle.keys.placement import split
from joinshuffle.keys.words import is_word
from joinshuffle.plan.estimate import needed_bytes
from joinshuffle.plan.expressions import SortKey

_MOST_RUNS = 16  # the most sorted runs that are merged at once
_FEWEST_RANGES, _MOST_RANGES = 4, 64
_SAMPLE_STEP = 512
_STEP_BITS = 12
_LEAST_CHUNK_BYTES = 64 << 10  # below it, a pass more costs less than the smaller reads would


def sort(batches: Iterable[Batch], keys: Sequence[SortKey], work: Workspace) -> Iterator[Batch]:
    """Yields the rows in order. What does not fit in memory is spilled as sorted runs, which are then merged."""
    if not keys:
        yield from batches
        return
    with work.memory() as memory, work.disk() as spool:
        chunk_bytes = max(work.batch_bytes // 8, _LEAST_CHUNK_BYTES)
        fan_in = min(max(work.budget // (3 * chunk_bytes), 2), _MOST_RUNS)
        runs: list[Spool] = []
        held: list[Batch] = []
        rows = size = 0
        for batch in work.pieces(batches):
            if not memory.resize(needed_bytes(rows + batch.rows, size + batch.decoded_nbytes), force=not held):
                runs.append(spool(_in_order(held, keys, chunk_bytes)))
                rows = size = 0
            held.append(batch)
            rows, size = rows + batch.rows, size + batch.decoded_nbytes
        if not runs:
            yield from _in_order(held, keys, work.batch_bytes)
            return
        work.note_partitioning(1)
        runs.append(spool(_in_order(held, keys, chunk_bytes)))
        memory.resize(3 * fan_in * chunk_bytes, force=True)
        while len(runs) > fan_in:
            work.note_partitioning(2)
            longer = spool(piece for batch in merged(runs[:fan_in], keys) for piece in batch.pieces(chunk_bytes))
            runs = [*runs[fan_in:], longer]
        yield from merged(runs, keys)


def _in_order(held: list[Batch], keys: Sequence[SortKey], max_bytes: int) -> Iterator[Batch]:
    """Yields the rows of `held` in order, and empties it.

    Rows are copied into order a piece at a time, so there is never a second copy of them all.
    """
    for part in _cache_sized(held, keys[0]) if held else ():
        whole = concat(part)
        part.clear()
        order = sort_order(whole, keys)
        step = min(max(whole.rows * max_bytes // max(whole.nbytes, 1), 1), BATCH_ROWS)
        for start in range(0, whole.rows, step):
            yield from whole.take(order.slice(start, step)).pieces(2 * max_bytes)


def _cache_sized(held: list[Batch], key: SortKey) -> list[list[Batch]]:
    """Moves many rows into ranges of the first key. Within the processor's cache, a row is copied ten times as fast."""
    count = min(sum(batch.rows for batch in held) // BATCH_ROWS, _MOST_RANGES)
    if count < _FEWEST_RANGES or not is_word(key.column.type):
        return [held]
    samples = (batch.select([key.column]).take(pa.array(np.arange(0, batch.rows, _SAMPLE_STEP))) for batch in held)
    sample = np.sort(np.concatenate([leading_words(some, key) for some in samples]))
    bounds = sample[len(sample) * np.arange(1, 2 * count, 2) // (2 * count)]
    # A table with a range for each of many equal steps is faster than a search of the bounds.
    shift = np.uint64(max((int(bounds[-1]) - int(bounds[0])).bit_length() - _STEP_BITS, 0))

    def steps(words: Any) -> Array:
        return np.asarray((np.clip(words, bounds[0], bounds[-1]) - bounds[0]).view(np.uint64) >> shift).view(np.int64)

    ranges = np.searchsorted(steps(bounds), np.arange(1 << _STEP_BITS), "right").astype(np.int32) - 1
    parts: list[list[Batch]] = [[] for _ in range(count)]
    for batch in coalesced((held.pop() for _ in range(len(held))), rows=BATCH_ROWS):
        for number, rows in split(batch, ranges.take(steps(leading_words(batch, key))), count):
            parts[number].append(rows)
    return [part for part in parts if part]


def top(batches: Iterable[Batch], keys: Sequence[SortKey], count: int, work: Workspace) -> Iterator[Batch]:
    """Yields the first `count` rows in order, holding little more than that many. If they do not fit, it sorts all."""
    source = work.pieces(batches)
    held: list[Batch] = []
    with work.memory() as memory:
        for batch in source:
            held.append(batch)
            rows = sum(part.rows for part in held)
            fits = memory.resize(needed_bytes(rows, sum(part.decoded_nbytes for part in held)))
            if rows >= 2 * count and (rows >= BATCH_ROWS // 4 or not fits):
                held = [_best(concat(held), keys, count)]
            elif not fits:
                break
        else:
            yield from _best(concat(held), keys, count).pieces() if held else ()
            return
    rest = itertools.chain((held.pop() for _ in range(len(held))), source)
    yield from limit(sort(rest, keys, work), count)


def _best(batch: Batch, keys: Sequence[SortKey], count: int) -> Batch:
    # The first key alone rules most rows out, at far less cost than a sort.
    if batch.rows > 2 * count and (words := leading_words(batch, keys[0])) is not None:
        batch = batch.filter(pa.array(words <= np.partition(words, count)[count]))
    return batch.take(sort_order(batch, keys).slice(0, min(count, batch.rows)))


def limit(batches: Iterable[Batch], count: int | None, offset: int = 0) -> Iterator[Batch]:
    for batch in batches if count != 0 else ():
        kept = batch.slice(offset, count)
        offset = max(offset - batch.rows, 0)
        yield kept
        if count is not None:
            count -= kept.rows
            if not count:
                return
