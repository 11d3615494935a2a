"""Compute one window function for the rows of a block."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import concatenated, flags, valid_flags
from joinshuffle.errors import Error
from joinshuffle.execution.operators.window.folding import folded
from joinshuffle.execution.operators.window.frame_bounds import Places
from joinshuffle.execution.operators.window.marks import present_values
from joinshuffle.execution.operators.window.sliding import slid
from joinshuffle.expressions import evaluate
from joinshuffle.kernels.compiler import Array
from joinshuffle.keys.words import words_of
from joinshuffle.plan.expressions import Column, Expr
from joinshuffle.plan.windows import LIMITS, PICKS, RANKINGS, SLIDING, UP_TO_PEERS, Frame, WindowCall

_PEERS = Frame("groups", 0, 0)


@dataclass(frozen=True)
class Beyond:
    """This describes the rows of a partition that other tasks have, either before this task's or after them."""

    rows: int = 0
    peer_groups: int = 0
    summaries: Batch | None = None  # For some runs of those rows, in order, it has each call's value over the run.


def computed(call: WindowCall, places: Places, before: Beyond, after: Beyond) -> pa.Array:
    if call.function in RANKINGS:
        return _ranking(call, places, before, after)
    if call.function in SLIDING:
        return slid(call, places)
    starts, ends = places.bounds(call.frame)
    if call.function in LIMITS:
        return pa.array((starts if call.function == LIMITS[0] else ends) - places.partition_start + 1)
    earlier = before.summaries if call.frame.start is None else None
    later = after.summaries if call.frame.end is None else None
    if call.function in PICKS:
        return _pick(call, places, starts, ends, earlier, later)
    assert call.measure
    return folded(call.measure, places.stretch, starts, ends, [side for side in (earlier, later) if side])


def _ranking(call: WindowCall, places: Places, before: Beyond, after: Beyond) -> pa.Array:
    origin = places.partition_start - before.rows
    if call.function == "row_number":
        return pa.array(places.positions - origin + 1)
    if call.function == "dense_rank":
        return pa.array(places.peer_group - places.peers.before(places.partition_start) + before.peer_groups + 1)
    size = places.partition_end + after.rows - origin
    if call.function == "ntile":
        return _tiles(places.positions - origin, size, evaluate(call.arguments[0], places.batch))
    if call.function == "cume_dist":
        return pa.array((places.bounds(UP_TO_PEERS)[1] - origin) / size)
    lower = places.bounds(_PEERS)[0] - origin
    return pa.array(lower + 1 if call.function == "rank" else lower / np.maximum(size - 1, 1))


def _tiles(numbers: Array, size: Array, given: pa.Array) -> pa.Array:
    """Deals the rows into tiles, of which the first have one row more than the others."""
    count = words_of(given.fill_null(1))
    if (count <= 0).any():
        raise Error(f"NTILE needs a number of tiles above 0, not {count.min()}")
    small, larger = np.divmod(size, np.minimum(count, size))
    tiles = np.maximum(numbers // (small + 1), (numbers - larger) // small) + 1
    return pa.array(tiles, mask=flags(given.is_null()))


def _pick(
    call: WindowCall, places: Places, starts: Array, ends: Array, earlier: Batch | None, later: Batch | None
) -> pa.Array:
    (column, given, default), from_start = call.arguments, call.function == PICKS[0]
    assert isinstance(column, Column)
    steps = _counts(given, places) - 1
    if call.skips_nulls:
        marks = present_values(places.stretch, column)
        positions = marks.position(marks.before(starts) + steps if from_start else marks.before(ends) - 1 - steps)
    else:
        positions = starts + steps if from_start else ends - 1 - steps
    is_found = (positions >= starts) & (positions < ends) & (steps >= 0)
    nearer, farther = (_edge(call, side) for side in ((earlier, later) if from_start else (later, earlier)))
    if nearer is not None:
        return nearer.take(pa.array(np.zeros(len(starts), np.int32)))
    found = places.stretch.take(column, positions, is_found)
    if farther is not None:
        others = farther.take(pa.array(np.zeros(len(starts), np.int32)))
    elif (others := evaluate(default, places.batch)).null_count == len(others):
        return found
    return concatenated([found, others]).take(pa.array(np.arange(len(found)) + len(found) * ~is_found))


def _counts(given: Expr, places: Places) -> Array:
    """Returns a count for each row, or one for all of them. NULL becomes 0, which names no row."""
    counts = evaluate(given, places.batch if given.columns else Batch({}, 1))
    return np.clip(words_of(counts.fill_null(0)), 0, places.stretch.rows + 1)


def _edge(call: WindowCall, summaries: Batch | None) -> pa.Array | None:
    """Returns the one value that a pick would take from the summarized rows alone, if there is any."""
    if summaries is None:
        return None
    valid = valid_flags(summaries[call.column]) if call.skips_nulls else None
    runs = np.arange(summaries.rows) if valid is None else np.flatnonzero(valid)
    return summaries[call.column].slice(runs[0 if call.function == PICKS[0] else -1], 1) if len(runs) else None
