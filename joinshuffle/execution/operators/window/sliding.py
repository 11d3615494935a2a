"""Compute the functions that need a tally of a frame's rows, which moves along from each frame to the next."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from joinshuffle.execution.operators.window.frame_bounds import Places
from joinshuffle.expressions import evaluate
from joinshuffle.kernels.compiler import Array, frozen
from joinshuffle.kernels.sliding_frames import ANSWERED, CURSOR_WORDS, WORD_BITS, slide
from joinshuffle.keys.words import words_of
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.windows import NTH_RANK, WindowCall

_NOTHING = frozen(np.zeros(0, np.int64))


def slid(call: WindowCall, places: Places) -> pa.Array:
    """Returns the call's values for a block. The blocks of a stretch must come in their order."""
    stretch, (start, end, first, second) = places.stretch, call.arguments
    is_rank = call.function == NTH_RANK

    def new_tally() -> tuple[Array, Array, Array]:
        words = 1 << (stretch.rows // WORD_BITS).bit_length() if is_rank else 0  # Both take up to 4 bits for each row.
        return np.zeros(CURSOR_WORDS, np.int64), np.zeros(words, np.uint64), np.zeros(words, np.int64)

    def near(number: int) -> tuple[int, Array, Array]:
        block = Places(stretch, number, ())
        numbers = (_in_stretch(first, block), _NOTHING if is_rank else _in_stretch(second, block))
        return int(stretch.starts[number]), *numbers

    cursor, bits, tree = stretch.summary(call.column, new_tally)
    starts, ends = (frozen(_in_stretch(bound, places) - 1) for bound in (start, end))
    wanted = frozen(words_of(evaluate(second, places.batch))) if is_rank else _NOTHING
    answers, blocks = np.empty(len(starts), np.int64), [(0, _NOTHING, _NOTHING)] * 2
    cursor[ANSWERED] = 0
    while (lacking := slide(cursor, (blocks[0], blocks[1]), starts, ends, wanted, bits, tree, answers))[0] >= 0:
        blocks[lacking[0]] = near(int(np.searchsorted(stretch.starts, lacking[1], "right")) - 1)
    return pa.array(answers - places.partition_start, mask=answers < 0) if is_rank else pa.array(answers)


def _in_stretch(number: Expr, block: Places) -> Array:
    """Turns numbers within the rows' partitions into numbers within their stretch. 0 stays, and NULL becomes -1."""
    numbers = words_of(evaluate(number, block.batch).fill_null(-1))
    return frozen(np.where(numbers > 0, numbers + block.partition_start, numbers))
