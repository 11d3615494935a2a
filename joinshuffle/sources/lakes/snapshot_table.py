"""The client knows a snapshot by its log. It opens the footers of only a few files, to sample them."""

from __future__ import annotations

import bisect
import functools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, compress, pairwise

import pyarrow as pa

from joinshuffle.common.caching import cached_property
from joinshuffle.plan.expressions import Column, Expr
from joinshuffle.plan.source import ColumnStatistics
from joinshuffle.plan.types import is_scalar_key
from joinshuffle.sources.batching import OFFSET_BYTES, fixed_width
from joinshuffle.sources.bounds import distinct_between, scalar_of
from joinshuffle.sources.files.hive import Constants, constant_statistics
from joinshuffle.sources.files.location import File
from joinshuffle.sources.lakes.skipping import files_that_may_pass, may_have_rows
from joinshuffle.sources.lakes.snapshot import DataFile, Snapshot
from joinshuffle.sources.parquet.estimated_table import EstimatedTable
from joinshuffle.sources.parquet.parquet_footer import Footer, read_footer
from joinshuffle.sources.parquet.parquet_split import ParquetSplit, Piece
from joinshuffle.sources.parquet.parquet_statistics import Span, steps_of
from joinshuffle.sources.partitioning import (
    cuts_among,
    default_partitions,
    partitions_for_files,
    slack_of,
    spans_between,
)
from joinshuffle.sources.ranges import Range, ranges_of
from joinshuffle.sources.sampling import unless_unreadable
from joinshuffle.sources.schemas import checked_schema
from joinshuffle.sources.table import ScanInputs

_SAMPLED_FILES = 16
_KEPT_SELECTIONS = 16
_GUESSED_ROW_BYTES = 50  # for a file whose rows the log does not count


class SnapshotTable(EstimatedTable):
    bucket_fields = ()

    def __init__(self, snapshot: Snapshot, partitions: int | None, files: Sequence[DataFile] | None = None) -> None:
        """It has all the snapshot's files unless `files` are given. Those are listed when they are first needed."""
        super().__init__()
        self.schema = checked_schema(pa.schema(mapped.field for mapped in snapshot.fields), "the table")
        self._snapshot, self._location, self._partitions, self._chosen = snapshot, snapshot.store, partitions, files
        self._selections: dict[tuple[File, ...], SnapshotTable] = {}

    def refreshed(self) -> SnapshotTable:
        latest = self._snapshot.latest()
        return self if latest is self._snapshot else SnapshotTable(latest, self._partitions)

    def narrowed(self, conditions: Sequence[Expr], fields: Mapping[Column, str]) -> SnapshotTable:
        """The same files give the same table again, which remembers what was measured of them."""
        listed = self._snapshot.files(ranges_of(conditions, fields)) if self._chosen is None else self._chosen
        files = files_that_may_pass(listed, conditions, fields)
        if len(self._selections) >= _KEPT_SELECTIONS:
            self._selections.clear()
        table = SnapshotTable(self._snapshot, self._partitions, files)
        return self._selections.setdefault(tuple(each.file for each in files), table)

    @cached_property
    def _files(self) -> Sequence[DataFile]:
        return [each for each in (self._snapshot.files(()) if self._chosen is None else self._chosen) if each.rows != 0]

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate(map(_rows_of, self._files), initial=0))

    @cached_property
    def _rows(self) -> int:
        return max(self._starts[-1] - sum(each.deleted_rows for each in self._files), 0)

    @property
    def rows(self) -> int:
        return self._rows

    @property
    def is_counted(self) -> bool:
        return all(each.rows is not None for each in self._files)

    @cached_property
    def _sampled(self) -> Sequence[DataFile]:
        if len(self._files) <= _SAMPLED_FILES:
            return self._files
        points = ((2 * step + 1) * self._starts[-1] // (2 * _SAMPLED_FILES) for step in range(_SAMPLED_FILES))
        return [self._files[at] for at in sorted({bisect.bisect_right(self._starts, point) - 1 for point in points})]

    @cached_property
    def _footers(self) -> Mapping[File, Footer]:
        def footer(file: File) -> Footer | None:
            return unless_unreadable(functools.partial(read_footer, self._location, file, self._snapshot.fields))

        files = [each.file for each in self._sampled]
        return {file: found for file, found in zip(files, self._location.map(footer, files), strict=True) if found}

    @cached_property
    def _constants(self) -> Mapping[File, Constants]:
        return {each.file: each.constants for each in self._sampled}

    def _measured(self, field: str) -> ColumnStatistics:
        kind = self._kind(field)
        if is_scalar_key(kind) and all(field in each.constants for each in self._files):
            return constant_statistics([(each.constants[field], _rows_of(each)) for each in self._files])
        if self._is_in_folder_names(field):  # No sampled file has it, but others may.
            return ColumnStatistics(fixed_width(kind) or OFFSET_BYTES)
        sampled = super()._measured(field)
        if len(self._footers) == len(self._files):
            return sampled
        if not (spans := self._spans(field)):
            return replace(sampled, distinct=None if fixed_width(kind) else sampled.distinct or None)
        low, high = scalar_of(spans[0][0], kind), scalar_of(max(span[1] for span in spans), kind)
        distinct = distinct_between(low, high, self.rows) or (None if fixed_width(kind) else sampled.distinct or None)
        return replace(sampled, distinct=distinct, low=low, high=high, steps=steps_of(spans, kind) or sampled.steps)

    def _spans(self, field: str) -> list[Span]:
        """Return the files' spans in ascending order, or an empty list unless each file with values has one."""
        spans = []
        for each in self._files:
            extremes, nulls = each.summary(field)
            if extremes:
                spans.append((*extremes, _rows_of(each)))
            elif nulls is None or nulls != each.rows:
                return []
        return sorted(spans)

    def categories(self, field: str) -> None:
        return None

    def partitions(self, threads: int) -> int:
        by_files = partitions_for_files(len(self._files), threads)
        return self._partitions or default_partitions(self._starts[-1], threads, at_least=by_files)

    def scan_inputs(self, fields: Sequence[str], partitions: int) -> ScanInputs:
        return self.focused_inputs(fields, partitions, ())

    def focused_inputs(self, fields: Sequence[str], partitions: int, ranges: Sequence[Range]) -> ScanInputs:
        # A runtime filter can rule out whole files only by a column that the table is stored in the order of.
        ordered = [field for field in fields if len(self._files) > 1 and self.statistics(field).steps]
        return ScanInputs(self.splits(partitions, ordered, () if self._partitions else ranges))

    def splits(
        self, partitions: int, bounded: Sequence[str] = (), ranges: Sequence[Range] = ()
    ) -> Sequence[ParquetSplit]:
        """The files that may have rows in the `ranges` are shared out evenly. The splits still have all files."""

        def piece(index: int, start: int, stop: int) -> Piece:
            each = self._files[index]
            extremes = {field: found for field in bounded if (found := each.summary(field).extremes)}
            stop = sys.maxsize if stop == _rows_of(each) else stop  # The footer decides where the file ends.
            return Piece(each.file, start, stop, each.constants, deletions=each.deletions, extremes=extremes)

        slack = slack_of(self._partitions)
        is_read = [may_have_rows(each, ranges) for each in self._files]
        cuts = cuts_among(self._starts, is_read, partitions, slack)
        reach = slack * sum(map(_rows_of, compress(self._files, is_read))) / partitions
        pieces = (tuple(piece(*span) for span in spans_between(self._starts, *pair)) for pair in pairwise(cuts))
        return [ParquetSplit(self._location, own, self._snapshot.fields, reach) for own in pieces]


def _rows_of(each: DataFile) -> int:
    return each.file.size // _GUESSED_ROW_BYTES + 1 if each.rows is None else each.rows
