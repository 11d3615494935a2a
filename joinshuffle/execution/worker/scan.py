"""Read a split, under its conditions and its runtime filters."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence, Set

import pyarrow as pa

from joinshuffle.columns.batch import BATCH_BYTES, Batch, side_by_side
from joinshuffle.execution.worker.context import TaskContext
from joinshuffle.execution.worker.fragments import Read
from joinshuffle.execution.worker.sieves import ScanSieve
from joinshuffle.expressions import evaluate, without_widening
from joinshuffle.kernels import compile_clock
from joinshuffle.keys.membership import KeyCollector, KeyFilter
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.nodes import RuntimeFilter
from joinshuffle.sources.files.file_copies import copies_among
from joinshuffle.sources.parquet.parquet_split import ParquetSplit
from joinshuffle.sources.ranges import Range
from joinshuffle.sources.slabs import Sieve, Slab

_LEAST_READER_BYTES = 64 << 20


def scan(node: Read, needed: Set[Column], task: TaskContext) -> Iterator[Batch]:
    if node.buckets is not None and task.partition not in node.buckets:
        return
    found = [(wanted, keys) for wanted in node.filters if (keys := _filter_for(wanted, task))]
    if any(keys.is_empty for _, keys in found):
        return
    fields = dict(node.fields)
    ranges = node.ranges + [bounds for wanted, keys in found if (bounds := _range(wanted, keys, fields))]
    active = [(wanted, keys) for wanted, keys in found if keys.members is not None]
    sieve = ScanSieve(node.conditions, active, needed, task.metrics_of(node.scan_id))

    def sifted(slab: Slab) -> Batch:
        task.checkpoint()
        return sieve(slab)

    yield from _read(node, ranges, sifted, task)


def _read(node: Read, ranges: Sequence[Range], sieve: Sieve, task: TaskContext) -> Iterator[Batch]:
    """Yields what the sieve leaves of the task's split.

    If there are too many columns to have open at once, groups of them are spilled and then read side by side.
    """
    split, work = task.inputs[node.id], task.workspace(node.scan_id)
    if isinstance(split, ParquetSplit):
        files = (piece.file for piece in split.pieces if piece.may_match(ranges))
        task.metrics.file_copies += copies_among(split.location, files)
    band = max(work.budget // 2, _LEAST_READER_BYTES) // max(node.column_bytes, 1)
    with contextlib.closing(task.account.hold(min(band, len(node.fields)) * node.column_bytes)), work.disk() as spool:
        if len(node.fields) <= band:
            if isinstance(split, ParquetSplit):
                yield from split.sifted(node.fields, ranges, sieve)
            else:
                yield from map(sieve, map(Slab, split.read(node.fields, ranges)))
            return
        bands = [node.fields[start : start + band] for start in range(0, len(node.fields), band)]
        size = BATCH_BYTES // len(bands)
        spools = [spool(piece for batch in split.read(part, ranges) for piece in batch.pieces(size)) for part in bands]
        yield from map(sieve, map(Slab, side_by_side(spools)))


def _filter_for(wanted: RuntimeFilter, task: TaskContext) -> KeyFilter | None:
    """Returns the filter's keys, from a join of this task or else from the blocks of a build side that has run.

    It returns None if there is neither.
    """
    if wanted.name in task.filters:
        return task.filters[wanted.name]
    if (inbox := task.inputs.get(wanted.name)) is None:
        return None

    def make() -> KeyFilter:
        collector = KeyCollector(wanted.build_key.type, task.filter_bytes)
        for batch in inbox.batches(None, 0):
            collector.add(evaluate(wanted.build_key, batch))
        return collector.finish()

    made: KeyFilter = compile_clock.shared(inbox.once_per_worker, wanted.name, make)
    return made


def _range(wanted: RuntimeFilter, keys: KeyFilter, fields: dict[Column, str]) -> Range | None:
    column = without_widening(wanted.probe_key)
    if keys.bounds is None or not isinstance(column, Column):
        return None
    alike: Sequence[pa.DataType] = (column.type, wanted.build_key.type)
    if alike[0] == alike[1] or all(map(pa.types.is_integer, alike)):
        return Range(fields[column], *keys.bounds)
    return None
