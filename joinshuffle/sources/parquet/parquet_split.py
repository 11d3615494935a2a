"""Read a split of a Parquet table, on a worker."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from joinshuffle.columns.batch import Batch, coalesced
from joinshuffle.kernels.compiler import frozen
from joinshuffle.plan.expressions import Column
from joinshuffle.sources.bounds import Bound
from joinshuffle.sources.files.hive import Constants, rules_out, unstored
from joinshuffle.sources.files.location import File, Location
from joinshuffle.sources.files.read_ahead import open_ranges
from joinshuffle.sources.footer_checks import Hazards
from joinshuffle.sources.page_limits import PageLimit
from joinshuffle.sources.parquet.field_mapping import MappedField
from joinshuffle.sources.parquet.page_index import PageIndex, Span
from joinshuffle.sources.parquet.parquet_footer import Footer
from joinshuffle.sources.parquet.slab_reader import SlabReader
from joinshuffle.sources.partitioning import aligned, spans_between
from joinshuffle.sources.ranges import Range
from joinshuffle.sources.slabs import Sieve, Slab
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
    hazards: Hazards | None = None  # if the client has checked the footer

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
        columns = [column for column, _ in fields]
        return self.sifted(fields, ranges, lambda slab: slab.take(columns, slab.present))

    def sifted(self, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range], sieve: Sieve) -> Iterator[Batch]:
        """Do what `read` does, but decode only what the sieve takes."""
        limit = PageLimit.for_task()  # Other threads open the files, and they do not know their worker.
        # One file of deletions may serve many pieces.
        deleted: Callable[[Any], Deleted] = functools.lru_cache(_KEPT_DELETIONS)(
            lambda deletions: deletions.read(self.location, limit)
        )
        wanted = (piece for piece in self.pieces if piece.may_match(ranges))
        readings = (self._read_piece(piece, fields, ranges, sieve, deleted, limit) for piece in wanted)
        opened = _opened_ahead(readings) if self.location.is_object_store else readings
        return coalesced(batch for reading in opened for batch in reading)

    def _read_piece(
        self,
        piece: Piece,
        fields: Sequence[tuple[Column, str]],
        ranges: Sequence[Range],
        sieve: Sieve,
        deleted_by: Callable[[Deletions], Deleted],
        limit: PageLimit,
    ) -> _Reading:
        with open_ranges(self.location, piece.file) as stream:
            footer = Footer(stream, self.mapping, piece.hazards)
            constants = {**footer.defaults, **piece.constants}
            spans = {} if rules_out(constants, ranges) else self._spans(piece, footer)
            tested = [one for one in ranges if one.field not in (*constants, ROW_NUMBER)]
            stored = {name for _, name in fields if name in footer.leaves and name not in constants}
            index = PageIndex(stream, footer)
            spans = index.narrowed({group: spans[group] for group in footer.groups_within(spans, tested)}, tested)
            made_up = functools.partial(_made_up, constants, piece.file_start)
            reader = SlabReader(stream, footer, fields, stored, made_up, spans, index, limit)
            deleted = BitMap64()
            for deletions in piece.deletions if spans else ():
                deleted |= deleted_by(deletions).get(piece.file.name, BitMap64())
            yield Batch({}, 0)
            for group, span in spans.items():
                for batch in reader.sifted(group, *span, functools.partial(_sifted, sieve, deleted)):
                    yield from batch.pieces()

    def _spans(self, piece: Piece, footer: Footer) -> dict[int, Span]:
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


def _sifted(sieve: Sieve, deleted: BitMap64, slab: Slab, position: int) -> Batch:
    if not deleted or not (gone := deleted & BitMap64(range(position, position + slab.rows))):
        return sieve(slab)
    is_kept = np.ones(slab.rows, np.bool_)
    is_kept[np.asarray(gone.to_array(), np.int64) - position] = False
    present = frozen(np.flatnonzero(is_kept).astype(np.int32))
    return sieve(replace(slab, present=present)) if len(present) else Batch({}, 0)


def _made_up(constants: Constants, file_start: int, field: str, first_row: int, rows: int) -> pa.Array:
    """Return the values of a field that the file does not store."""
    if field == ROW_NUMBER:
        return pa.array(np.arange(rows) + (file_start + first_row))
    return unstored(constants, field, rows)
