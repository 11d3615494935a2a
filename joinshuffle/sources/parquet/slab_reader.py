"""Read a Parquet file's row groups as slabs. Common flat columns stay undecoded, and Arrow reads the others."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from joinshuffle.columns.batch import BATCH_BYTES, BATCH_ROWS, Batch
from joinshuffle.plan.expressions import Column
from joinshuffle.sources.batching import engine_batches
from joinshuffle.sources.files.read_ahead import ReadAhead, Wanted
from joinshuffle.sources.page_limits import PageLimit, chunk_start
from joinshuffle.sources.parquet.chunk_decoder import ChunkDecoder
from joinshuffle.sources.parquet.flat_forms import FlatForm, flat_form
from joinshuffle.sources.parquet.group_reader import GroupReader, bytes_from_start
from joinshuffle.sources.parquet.page_index import PageIndex, PageRun, Span
from joinshuffle.sources.parquet.pages import Irregular
from joinshuffle.sources.parquet.parquet_footer import Footer, StoredColumn
from joinshuffle.sources.slabs import Slab

_SLAB_ROWS = 2 * BATCH_ROWS
_SHARE_OF_ROOM = 1 / 8  # A footer does not say where a chunk's bytes lie, so a slab might have all of them.

MadeUp = Callable[[str, int, int], pa.Array]  # It gives a field's values from a row of the file on, for so many rows.


class SlabReader:
    def __init__(
        self,
        stream: Any,
        footer: Footer,
        fields: Sequence[tuple[Column, str]],
        stored: set[str],
        made_up: MadeUp,
        spans: Mapping[int, Span],
        index: PageIndex,
        limit: PageLimit,
    ) -> None:
        """The fields that are not `stored` are `made_up`. `spans` has the rows to read of each row group."""
        self._stream, self._footer, self._limit = stream, footer, limit
        self._stops = {group: stop for group, (_, stop) in spans.items()}
        self._fields, self._stored, self._made_up = fields, stored, made_up
        self._file = stream if isinstance(stream, pa.NativeFile) else pa.PythonFile(stream, "r")
        self._forms = self._flat_forms()
        leaves = {form.leaf for form in self._forms.values()}
        self._runs: dict[tuple[int, int], PageRun | None] = {
            (group, leaf): index.run(group, leaf, span) for group, span in spans.items() for leaf in leaves
        }
        if isinstance(stream, ReadAhead):
            stream.expect(self._wanted_bytes())
        self._null_verdicts: dict[Hashable, bool] = {}
        self._others = self._arrow_reader()

    def _flat_forms(self) -> dict[Column, FlatForm]:
        forms, room = {}, self._limit.room * _SHARE_OF_ROOM
        for column, name in self._fields:
            if name in self._stored and (form := flat_form(self._footer, name, column.type, list(self._stops))):
                (stored := StoredColumn(self._footer, name)).converter()  # It refuses a type that the table lacks.
                if (size := max(map(stored.encoded_bytes, self._stops), default=0)) <= room:
                    forms[column], room = form, room - size * (not form.width)
        return forms

    def _wanted_bytes(self) -> Iterator[Wanted]:
        for field in self._stored:
            for group, stop in self._stops.items():
                if run := self._runs.get((group, leaf := self._footer.leaves[field][0])):
                    yield Wanted(chunk_start(self._footer.groups[group].column(leaf)), run.dictionary_end, group)
                    yield Wanted(run.offsets[0], run.offsets[-1], group)
                else:
                    yield from bytes_from_start(self._footer, [field], {group: stop})

    def _arrow_reader(self) -> GroupReader | None:
        names = {name for column, name in self._fields if name in self._stored and column not in self._forms}
        return GroupReader(self._stream, self._footer, names, self._stops, self._limit) if names else None

    def sifted(self, group: int, start: int, stop: int, sieve: Callable[[Slab, int], Batch]) -> Iterator[Batch]:
        """Yield what the sieve makes of each slab of those rows. It is also given the slab's first row in the file."""
        try:
            for slab in self._slabs(group, start, stop):
                batch = sieve(slab, self._footer.starts[group] + start)
                start += slab.rows
                yield batch
        except Irregular:
            self._forms = {}
            self._others = self._arrow_reader()
            if start < stop:
                yield from self.sifted(group, start, stop, sieve)
            elif self._others:  # All rows have been given, but they count only if Arrow finds the group whole.
                list(self._others.read(group, stop - 1, stop))

    def _slabs(self, group: int, start: int, stop: int) -> Iterator[Slab]:
        chunk_of = self._footer.groups[group].column
        decoders = {
            column.id: ChunkDecoder(
                self._file, chunk_of(form.leaf), self._runs[group, form.leaf], form, column.type, self._null_verdicts
            )
            for column, form in self._forms.items()
        }
        is_shared = start > 0  # Another task has read the first rows, and counts on this one to check the pages.
        width = sum(decoder.decoded_width for decoder in decoders.values())
        most = max(min(int(2 * BATCH_BYTES / max(width, 1)), _SLAB_ROWS), 1)
        for batch in self._decoded(group, start, stop):
            step = -(-batch.rows // -(-batch.rows // most))
            for piece in (batch.slice(at, step) for at in range(0, batch.rows, step)):
                for decoder in decoders.values():
                    decoder.move_to(start, start + piece.rows)
                start += piece.rows
                yield Slab(piece, decoders)
        for decoder in decoders.values() if stop == self._footer.groups[group].num_rows else ():
            if decoder.was_used or is_shared:
                decoder.count_rows()

    def _decoded(self, group: int, start: int, stop: int) -> Iterator[Batch]:
        """Yield the rows of the columns that have no decoder."""
        if not (fields := [(column, name) for column, name in self._fields if column not in self._forms]):
            yield Batch({}, stop - start)
            return
        if self._others:
            chunks = ((chunk, chunk.num_rows) for chunk in self._others.read(group, start, stop))
        else:
            chunks = ((None, min(BATCH_ROWS, stop - at)) for at in range(start, stop, BATCH_ROWS))
        position = self._footer.starts[group] + start
        for chunk, rows in chunks:
            arrays = {
                column: chunk.column(name) if name in self._stored else self._made_up(name, position, rows)
                for column, name in fields
            }
            yield from engine_batches(arrays, rows)
            position += rows
