"""Compute a measure over each row's frame, in a time that grows only with the logarithm of the frame's width.

A measure's value is also its partial state, so a frame is merged from a few totals: those of whole blocks, and within a
block those of aligned runs of 1, 2, 4 and more rows.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch, concat
from joinshuffle.columns.encodings import from_values, narrowed, valid_flags
from joinshuffle.columns.library_versions import if_else
from joinshuffle.columns.views import values
from joinshuffle.execution.operators.aggregate.groups import Totals, of_no_rows
from joinshuffle.execution.operators.window.marks import present_values
from joinshuffle.execution.operators.window.stretches import Stretch
from joinshuffle.kernels import accumulate
from joinshuffle.kernels.compiler import Array, empty, frozen
from joinshuffle.keys.words import from_ordered_words, is_word, ordered_words_of, words_of
from joinshuffle.plan.nodes import Measure

Part = tuple[Array, Batch]  # It has the numbers of some frames, and for each a total of some of its rows.


def folded(measure: Measure, stretch: Stretch, starts: Array, ends: Array, others: Sequence[Batch] = ()) -> pa.Array:
    """Returns the measure of each frame. `others` has totals of rows outside the stretch that every frame has."""
    if measure.function == "count":
        marks = measure.argument and present_values(stretch, measure.argument)
        counts = marks.before(ends) - marks.before(starts) if marks else ends - starts
        return pa.array(counts + sum(values(totals[measure.column], np.int64).sum() for totals in others))
    is_new = np.ones(len(starts), np.bool_)
    is_new[1:] = (starts[1:] != starts[:-1]) | (ends[1:] != ends[:-1])
    if 2 * np.count_nonzero(is_new) < len(starts):  # Peers share a frame.
        return folded(measure, stretch, starts[is_new], ends[is_new], others).take(pa.array(np.cumsum(is_new) - 1))
    if stretch.blocks == 1 and not others:
        return _within(measure, stretch.block(0), starts, ends)[measure.column]
    return merged(measure, _parts(measure, stretch, starts, ends, others), len(starts))[measure.column]


def merged(measure: Measure, parts: Iterable[Part], count: int) -> Batch:
    """Returns a total for each of so many frames."""
    totals = Totals([measure], merging=True)
    totals.add(of_no_rows([measure]), np.zeros(1, np.int32), count)  # A frame with no part then has that value too.
    for frames, states in parts:
        if len(frames):
            totals.add(states, frames.astype(np.int32, copy=False), count)
    return totals.result()


def _totals(measure: Measure, rows: Batch, groups: Array, merging: bool = False) -> Batch:
    totals = Totals([measure], merging)
    totals.add(rows, groups.astype(np.int32), int(groups[-1]) + 1)
    return totals.result()


def _parts(measure: Measure, stretch: Stretch, starts: Array, ends: Array, others: Sequence[Batch]) -> Iterator[Part]:
    """Cuts the frames at the edges of blocks. Those that start in one block and end in another are cut together."""

    def of_each_block() -> Batch:
        blocks = map(stretch.block, range(stretch.blocks))
        return concat([_totals(measure, block, np.zeros(block.rows)) for block in blocks])

    def inside(number: int, lows: Array, highs: Array) -> Batch:
        return _within(measure, stretch.block(number), lows - stretch.starts[number], highs - stretch.starts[number])

    for first, some in stretch.blocks_at(starts):
        for last, which in stretch.blocks_at(np.maximum(ends[some] - 1, starts[some])):
            frames, lows, highs = (
                np.arange(len(starts), dtype=np.int32)[some][which],
                starts[some][which],
                ends[some][which],
            )
            is_cut = bool(first < last and lows.max() > stretch.starts[first])
            if is_cut:
                yield frames, inside(first, lows, np.full_like(lows, stretch.starts[first + 1]))
            yield frames, inside(last, np.maximum(lows, stretch.starts[last]), highs)
            count = last - first - is_cut
            whole = [stretch.summary(measure, of_each_block).slice(last - count, count)] if count else []
            if shared := [(np.zeros(totals.rows), totals) for totals in (*others, *whole)]:
                yield frames, merged(measure, shared, 1).take(pa.array(np.zeros_like(frames)))


def _within(measure: Measure, rows: Batch, starts: Array, ends: Array) -> Batch:
    if measure.function in ("sum", "min", "max") and (slid := _in_one_pass(measure, rows, starts, ends)) is not None:
        return Batch({measure.column.id: slid}, len(starts))
    low, high = int(starts.min()), int(ends.max())
    if low == high:
        return merged(measure, (), len(starts))
    states = _totals(measure, rows.slice(low, high - low), np.arange(high - low))
    return _from_tree(measure, states, starts - low, ends - low)


def _from_tree(measure: Measure, level: Batch, starts: Array, ends: Array) -> Batch:
    """Merges the states in `level` from each start to its end."""

    def parts(level: Batch, starts: Array, ends: Array) -> Iterator[Part]:
        frames = np.arange(len(starts))
        while (is_open := starts < ends).any():
            frames, starts, ends = frames[is_open], starts[is_open], ends[is_open]
            # A state whose sibling is outside the frame is taken now. The others come with their parents.
            for is_alone, positions in (starts & 1 == 1, starts), (ends & 1 == 1, ends - 1):
                yield frames[is_alone], level.take(pa.array(positions[is_alone]))
            starts, ends = (starts + 1) >> 1, ends >> 1
            level = _totals(measure, level, np.arange(level.rows) >> 1, merging=True)

    return merged(measure, parts(level, starts, ends), len(starts))


def _in_one_pass(measure: Measure, rows: Batch, starts: Array, ends: Array) -> pa.Array | None:
    """Returns the totals if one pass finds them: the frames only move forward, and words hold the totals."""
    assert measure.argument
    array, moves_back = (
        narrowed(rows[measure.argument]),
        (starts[1:] < starts[:-1]).any() or (ends[1:] < ends[:-1]).any(),
    )
    if moves_back or pa.types.is_decimal(array.type) or pa.types.is_dictionary(array.type) or not is_word(array.type):
        return None
    valid, starts, ends = valid_flags(array), frozen(starts), frozen(ends)
    if measure.function == "sum":
        totals = _sliding_sums(array, valid, starts, ends)
    else:
        totals = _sliding_extremes(array, valid, starts, ends, flip=-(measure.function == "min"))
    counts = None if valid is None else np.cumsum(np.append(False, valid))
    is_empty = starts == ends if counts is None else counts[starts] == counts[ends]
    if totals is None or not is_empty.any():
        return totals
    return if_else(pa.array(is_empty), pa.scalar(None, totals.type), totals)


def _sliding_sums(array: pa.Array, valid: Array | None, starts: Array, ends: Array) -> pa.Array | None:
    is_float = pa.types.is_floating(array.type)
    numbers = values(array, np.float64) if is_float else words_of(array)
    numbers = numbers if valid is None else np.where(valid, numbers, 0)
    most = 0 if is_float else max(-int(numbers.min()), int(numbers.max())) * len(numbers)
    if most >= 2**63 or array.type == pa.uint64():
        return None
    sums = empty(len(starts), numbers.dtype)
    accumulate.sliding_sums(frozen(numbers), starts, ends, empty(len(numbers) + 1, sums.dtype), sums)
    return from_values(sums, pa.from_numpy_dtype(sums.dtype))


def _sliding_extremes(array: pa.Array, valid: Array | None, starts: Array, ends: Array, flip: int) -> pa.Array:
    """Flipping all the bits reverses the order of words, so that the least is found."""
    words = ordered_words_of(array) ^ flip
    words = words if valid is None else np.where(valid, words, np.iinfo(np.int64).min)
    largest = empty(len(starts), np.int64)
    accumulate.sliding_largest(frozen(words), starts, ends, empty(len(words) + 1, np.int64), largest)
    return from_ordered_words(largest ^ flip, array.type)
