"""Aggregate by hashing, in a local phase before an exchange and a final phase after it."""

from collections.abc import Iterable, Iterator

import numpy as np

from joinshuffle.columns.batch import Batch, coalesced
from joinshuffle.execution.memory.spill import Spool
from joinshuffle.execution.memory.workspace import Workspace
from joinshuffle.execution.operators.aggregate.groups import Groups, Totals, of_no_rows
from joinshuffle.keys.placement import partitions_of, row_hashes, split
from joinshuffle.plan.nodes import Aggregate, Phase

_TRIAL_GROUPS = 1 << 18  # A table grows past this only if it has been reducing the rows.
_LOCAL_GROUPS = 1 << 20
_WORTHWHILE_REDUCTION = 1.3
_HEADROOM = 3  # growing a table, like reading it out, holds the old and the new at once
_PARTS = 16


def aggregate_locally(node: Aggregate, batches: Iterable[Batch], work: Workspace) -> Iterator[Batch]:
    """Shrink the rows before an exchange. A group may leave more than once, so this never needs to spill."""
    source = work.pieces(batches)
    groups, rows = Groups(node, merging=False, slots=work.first_slots), 0
    with work.memory() as memory:
        for batch in source:
            groups.add(batch)
            rows += batch.rows
            reduces = not node.keys or rows >= _WORTHWHILE_REDUCTION * groups.count
            most = min(_LOCAL_GROUPS if reduces else _TRIAL_GROUPS, work.max_entries)
            if groups.count >= most or not memory.resize(_HEADROOM * groups.nbytes):
                yield from groups.result().pieces()
                groups, rows = Groups(node, merging=False, slots=2 * groups.count * reduces), 0
                if not reduces:
                    memory.release()
                    yield from (_each_row_a_group(node, rest) for rest in source)
        if groups.count:
            yield from groups.result().pieces()


def _each_row_a_group(node: Aggregate, batch: Batch) -> Batch:
    totals = Totals(node.measures, merging=False)
    totals.add(batch, np.arange(batch.rows, dtype=np.int32), batch.rows)
    return batch.select(node.keys).beside(totals.result())


def aggregate(node: Aggregate, batches: Iterable[Batch], work: Workspace, depth: int = 1) -> Iterator[Batch]:
    """Yields one row for each group.

    When the groups outgrow memory they are spilled, split by a hash, and each part is merged on its own.
    """
    merging = node.phase is Phase.GLOBAL or depth > 1
    with work.disk() as spool:
        parts: list[Spool] = []
        with work.memory() as memory:
            groups, is_full = Groups(node, merging, work.first_slots), False
            for batch in work.pieces(batches):
                if is_full:
                    parts = parts or [spool() for _ in range(_PARTS)]
                    _spill(node, groups.result(), parts, depth)
                    groups = Groups(node, merging, work.first_slots)
                groups.add(batch)
                fits = groups.count <= work.max_entries and memory.resize(_HEADROOM * groups.nbytes)
                is_full = not fits and groups.count > 1
            if not parts:
                result = groups.result() if groups.count else None
                del groups
                memory.resize(result.nbytes if result else 0, force=True)
                yield from result.pieces() if result else () if node.keys else [of_no_rows(node.measures)]
                return
            _spill(node, groups.result(), parts, depth)
            del groups
        work.note_partitioning(depth)
        for part in parts:
            yield from aggregate(node, coalesced(part, work.batch_bytes), work, depth + 1)


def _spill(node: Aggregate, groups: Batch, parts: list[Spool], seed: int) -> None:
    for batch in groups.pieces():
        hashes = row_hashes([batch[key] for key in node.keys], [key.type for key in node.keys], batch.rows, seed)
        for part, rows in split(batch, partitions_of(hashes, len(parts)), len(parts)):
            parts[part].append(rows)
