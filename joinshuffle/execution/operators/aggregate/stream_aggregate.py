"""Aggregate by sorting. Equal keys come together, so only one group at a time is unfinished."""

from collections.abc import Iterable, Iterator

import numpy as np

from joinshuffle.columns.batch import Batch, concat
from joinshuffle.columns.encodings import row_numbers
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.execution.operators.aggregate.groups import Totals
from joinshuffle.execution.operators.sort import sort
from joinshuffle.keys.ordering import run_starts, sort_order
from joinshuffle.plan.expressions import SortKey
from joinshuffle.plan.nodes import Aggregate, Phase


def stream_aggregate(node: Aggregate, batches: Iterable[Batch], work: Workspace) -> Iterator[Batch]:
    keys = [SortKey(key) for key in node.keys]
    if node.phase is Phase.LOCAL:  # a group may leave more than once, so each batch is reduced on its own
        yield from (_reduced(node, batch.take(sort_order(batch, keys)), merging=False) for batch in batches)
        return
    unfinished = None
    for batch in sort(batches, keys, work):
        groups = _reduced(node, batch, merging=node.phase is Phase.GLOBAL)
        if unfinished is not None:
            groups = _reduced(node, concat([unfinished, groups]), merging=True)
        yield groups.slice(0, groups.rows - 1)
        unfinished = groups.slice(groups.rows - 1)
    if unfinished is not None:
        yield unfinished


def _reduced(node: Aggregate, batch: Batch, merging: bool) -> Batch:
    starts = run_starts(batch, node.keys)
    firsts = np.flatnonzero(starts).astype(np.int32)
    totals = Totals(node.measures, merging)
    totals.add(batch, np.cumsum(starts, dtype=np.int32) - 1, len(firsts))
    return batch.select(node.keys).take(row_numbers(firsts)).beside(totals.result())
