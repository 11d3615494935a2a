"""Hash aggregation, in its two phases."""

from collections.abc import Iterable, Iterator

import numpy as np

from joinshuffle.columns.batch import Batch
from joinshuffle.execution.operators.groups import Groups, Totals, of_no_rows
from joinshuffle.plan.nodes import Aggregate, Phase

_SLOTS = 1 << 16
_LOCAL_GROUPS = 1 << 18  # a table of more groups misses the cache on every row
_LOCAL_BYTES = 32 << 20
_WORTHWHILE_REDUCTION = 1.3


def aggregate_locally(node: Aggregate, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Shrink the rows before an exchange. A group may leave more than once, so this never needs much memory."""
    source = iter(batches)
    groups, rows = Groups(node, merging=False, slots=_SLOTS), 0
    for batch in source:
        groups.add(batch)
        rows += batch.rows
        if groups.count >= _LOCAL_GROUPS or groups.nbytes >= _LOCAL_BYTES:
            yield from groups.result().pieces()
            if node.keys and rows < _WORTHWHILE_REDUCTION * groups.count:
                yield from (_each_row_a_group(node, rest) for rest in source)
            groups, rows = Groups(node, merging=False, slots=2 * groups.count), 0
    if groups.count:
        yield from groups.result().pieces()


def _each_row_a_group(node: Aggregate, batch: Batch) -> Batch:
    totals = Totals(node.measures, merging=False)
    totals.add(batch, np.arange(batch.rows, dtype=np.int32), batch.rows)
    return batch.select(node.keys).beside(totals.result())


def aggregate(node: Aggregate, batches: Iterable[Batch]) -> Iterator[Batch]:
    groups = Groups(node, merging=node.phase is Phase.GLOBAL, slots=_SLOTS)
    for batch in batches:
        groups.add(batch)
    if groups.count:
        yield from groups.result().pieces()
    elif not node.keys:
        yield of_no_rows(node.measures)
