"""Read a split of a Parquet table, on a worker."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from joinshuffle.columns.batch import Batch, coalesced
from joinshuffle.plan.expressions import Column
from joinshuffle.sources.batching import engine_batches
from joinshuffle.sources.bounds import Bound
from joinshuffle.sources.files.hive import Constants, rules_out, unstored
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.files.read_ahead import open_ranges
from joinshuffle.sources.page_limits import PageLimit
from joinshuffle.sources.parquet.field_mapping import MappedField
from joinshuffle.sources.parquet.group_reader import GroupReader
from joinshuffle.sources.parquet.parquet_footer import Footer
from joinshuffle.sources.partitioning import aligned, spans_between
from joinshuffle.sources.ranges import Range
from joinshuffle.sources.table import ROW_NUMBER

_FILES_AHEAD = 8
_KEPT_DELETIONS = 32

Deleted = Mapping[str, BitMap64]  # the positions of the deleted rows, by the name of their file
_Reading = Generator[Batch, None, None]  # It first yields an empty batch, once its file is open.


class Deletions(Protocol):
    def read(self, location: Location, limit: PageLimit) -> Deleted: ...


class Piece(NamedTuple):
    """A piece is rows `start` to `stop` of one file."""

    file: File
    start: int
    stop: int
    constants: Constants  # They win over the file's own columns.
    file_start: int = 0  # the number, in the table, of the file's first row
    deletions: tuple[Deletions, ...] = ()
    extremes: Mapping[str, tuple[Bound, Bound]] = {}  # No value of these fields lies outside them.

    def may_match(self, ranges: Sequence[Range]) -> bool:
        known = (wanted.meets(*self.extremes[wanted.field]) for wanted in ranges if wanted.field in self.extremes)
        return all(known) and not rules_out(self.constants, ranges)


@dataclass(frozen=True)
class ParquetSplit:
    location: Location
    pieces: tuple[Piece, ...]
    mapping: tuple[MappedField, ...] | None = None
    # If the client has not seen the footers, each end of a piece moves to a row group's edge within so many rows.
    reach: float = 0

    def read(self, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range]) -> Iterator[Batch]:
        limit = PageLimit.for_task()  # Other threads open the files, and they do not know their worker.
        # One file of deletions may serve many pieces.
        deleted: Callable[[Any], Deleted] = functools.lru_cache(_KEPT_DELETIONS)(
            lambda deletions: deletions.read(self.location, limit)
        )
        wanted = (piece for piece in self.pieces if piece.may_match(ranges))
        readings = (self._read_piece(piece, fields, ranges, deleted, limit) for piece in wanted)
        opened = _opened_ahead(readings) if self.location.is_object_store else readings
        return coalesced(batch for reading in opened for batch in reading)

    def _read_piece(
        self,
        piece: Piece,
        fields: Sequence[tuple[Column, str]],
        ranges: Sequence[Range],
        deleted_by: Callable[[Deletions], Deleted],
        limit: PageLimit,
    ) -> _Reading:
        with open_ranges(self.location, piece.file) as stream:
            footer = Footer(stream, self.mapping)
            constants = {**footer.defaults, **piece.constants}
            spans = {} if rules_out(constants, ranges) else self._spans(piece, footer)
            groups = footer.groups_within(spans, [one for one in ranges if one.field not in (*constants, ROW_NUMBER)])
            stored = {name for _, name in fields if name in footer.leaves and name not in constants}
            reader = GroupReader(stream, footer, stored, {group: spans[group][1] for group in groups}, limit)
            deleted = BitMap64()
            for deletions in piece.deletions if groups else ():
                deleted |= deleted_by(deletions).get(piece.file.name, BitMap64())
            yield Batch({}, 0)
            for group in groups:
                position = footer.starts[group] + spans[group][0]
                for chunk in reader.read(group, *spans[group]):
                    rows, number = chunk.num_rows, piece.file_start + position
                    arrays = {
                        column: chunk.column(name) if name in stored else _made_up(constants, name, number, rows)
                        for column, name in fields
                    }
                    for batch in engine_batches(arrays, rows):
                        yield _without(deleted, batch, position) if deleted else batch
                        position += batch.rows

    def _spans(self, piece: Piece, footer: Footer) -> dict[int, tuple[int, int]]:
        """Return the row groups that the piece has rows of, each with the first and the end of those rows."""
        start, stop = (aligned(min(cut, footer.rows), footer.starts, self.reach) for cut in (piece.start, piece.stop))
        return {group: (first, end) for group, first, end in spans_between(footer.starts, start, stop)}


def _opened_ahead(readings: Iterable[_Reading]) -> Iterator[_Reading]:
    """Yield each reading once its file is open. Threads open the next few meanwhile, as that takes round trips."""
    readings = iter(readings)
    opening: deque[tuple[_Reading, Future[Batch]]] = deque()
    try:
        with ThreadPoolExecutor(_FILES_AHEAD) as pool:
            while True:
                opening += [(one, pool.submit(next, one)) for one in islice(readings, _FILES_AHEAD - len(opening))]
                if not opening:
                    return
                opening[0][1].result()
                yield opening.popleft()[0]
    finally:
        for reading, _ in opening:
            reading.close()


def _without(deleted: BitMap64, batch: Batch, position: int) -> Batch:
    gone = np.asarray((deleted & BitMap64(range(position, position + batch.rows))).to_array(), np.int64)
    is_kept = np.ones(batch.rows, np.bool_)
    is_kept[gone - position] = False
    return batch.filter(pa.array(is_kept)) if len(gone) else batch


def _made_up(constants: Constants, field: str, first_row: int, rows: int) -> pa.Array:
    """Return the values of a field that the file does not store."""
    if field == ROW_NUMBER:
        return pa.array(np.arange(first_row, first_row + rows))
    return unstored(constants, field, rows)
