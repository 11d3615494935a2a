"""Apply LIMIT and OFFSET within each group, by sorting."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import Batch, concat
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.execution.operators.sort import sort
from joinshuffle.keys.ordering import run_starts, sort_order
from joinshuffle.plan.expressions import Column, SortKey
from joinshuffle.plan.nodes import GroupLimit, Phase

_USELESS_SHARE = 0.7  # If more of a batch is left than this, the final sort might as well do all the work.
_RESTING_BATCHES = 15


def group_limit(node: GroupLimit, batches: Iterable[Batch], work: Workspace) -> Iterator[Batch]:
    keys = [*map(SortKey, node.groups), *node.order]
    end = None if node.count is None else node.offset + node.count
    if node.phase is not Phase.GLOBAL and end is not None:
        batches = _thinned(batches, node.groups, keys, end)
    if node.phase is Phase.LOCAL:
        return iter(batches)
    return _between(sort(batches, keys, work), node.groups, node.offset, end)


def _thinned(batches: Iterable[Batch], groups: Sequence[Column], keys: Sequence[SortKey], end: int) -> Iterator[Batch]:
    """Yields each batch without the rows that are past `end` in their group within that batch alone.

    After a batch where that removes little, some batches pass unchanged.
    """
    rest = 0
    for batch in batches:
        if (rest := rest - 1) >= 0:
            yield batch
            continue
        (kept,) = _between([batch.take(sort_order(batch, keys))], groups, 0, end)
        rest = _RESTING_BATCHES * (kept.rows > _USELESS_SHARE * batch.rows)
        yield kept


def _between(batches: Iterable[Batch], groups: Sequence[Column], start: int, end: int | None) -> Iterator[Batch]:
    """Yields the rows from position `start` up to `end` of each group. The batches must be sorted."""
    last: list[Batch] = []  # the group that the batch before ended in
    seen = 0  # how many rows of that group have been read
    for batch in batches:
        starts = run_starts(concat([*last, batch.select(groups)]), groups)[len(last) :]
        rows = np.arange(batch.rows)
        places = rows - np.maximum.accumulate(np.where(starts, rows, -seen))
        last, seen = [batch.select(groups).slice(batch.rows - 1)], int(places[-1]) + 1
        yield batch.filter(pa.array((places >= start) & (True if end is None else places < end)))
