"""A `MemoryTable` is an Arrow table in the client's memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.batch import Batch, coalesced
from joinshuffle.columns.boundary import categories_of, codes_and_entries, is_indirect, to_engine, to_plain
from joinshuffle.columns.encodings import concatenated, decoded, nulls
from joinshuffle.columns.library_versions import safe_for_ipc
from joinshuffle.common.caching import cached_property
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.source import ColumnStatistics, Sample
from joinshuffle.plan.types import engine_type, is_bytes, is_scalar_key
from joinshuffle.sources.batching import decoded_bytes, engine_batches, engine_bytes
from joinshuffle.sources.bounds import distinct_between
from joinshuffle.sources.partitioning import SMALL_TABLE_ROWS, default_partitions, even_cuts
from joinshuffle.sources.ranges import Range
from joinshuffle.sources.sampling import (
    MAX_SAMPLED_WIDTH,
    SAMPLE_ROWS,
    distinct_from,
    sampled_positions,
    unless_unreadable,
)
from joinshuffle.sources.schemas import checked_schema
from joinshuffle.sources.table import ClientTable

_SPLIT_BYTES = 32 << 20  # Dask moves and spills a split whole.


class MemoryTable(ClientTable):
    local = True
    row_cost = 0.2
    bucket_fields: tuple[str, ...] = ()

    def __init__(
        self, data: pa.Table, partitions: int | None = None, statistics: Mapping[str, ColumnStatistics] | None = None
    ) -> None:
        """`statistics` has those that are known already. The others are measured when they are first needed."""
        self.schema = checked_schema(data.schema, "the table")
        self.rows: int = data.num_rows
        self._data = data.replace_schema_metadata()
        self._partitions = partitions
        self._statistics = dict(statistics or {})
        self._distinct: dict[str, float | None] = {}
        self._samples: dict[str, pa.Array | None] = {}

    @property
    def data(self) -> pa.Table:
        return self._data

    def statistics(self, field: str) -> ColumnStatistics:
        if field not in self._statistics:
            self._statistics[field] = _measured(self._data.column(field))
        return self._statistics[field]

    def distinct(self, field: str) -> float | None:
        if field not in self._distinct:
            counts = [self.statistics(field).distinct]
            # A small table's count is exact already.
            if self.rows > SMALL_TABLE_ROWS and (array := self._sample_of(field)) is not None:
                counts.append(unless_unreadable(lambda: distinct_from(decoded(array), len(array) / self.rows)))
            self._distinct[field] = min((count for count in counts if count is not None), default=None)
        return self._distinct[field]

    def sample(self, fields: Sequence[str]) -> Sample | None:
        arrays = tuple(map(self._sample_of, fields))
        return None if any(array is None for array in arrays) else Sample(arrays, min(self.rows, SAMPLE_ROWS))

    def _sample_of(self, field: str) -> pa.Array | None:
        if field not in self._samples:
            column = self._data.column(field)
            usable = is_scalar_key(engine_type(column.type)) and self.statistics(field).width <= MAX_SAMPLED_WIDTH
            self._samples[field] = unless_unreadable(lambda: _sampled(column)) if usable else None
        return self._samples[field]

    def categories(self, field: str) -> pa.Array | None:
        return categories_of(self._data.column(field).chunks)

    def partitions(self, threads: int) -> int:
        return self._partitions or default_partitions(self.rows, threads, at_least=self._partitions_by_size)

    @cached_property
    def _partitions_by_size(self) -> int:
        size = sum(engine_bytes(chunk) for column in self._data.columns for chunk in column.chunks)
        return min(-int(-size // _SPLIT_BYTES), self.rows)

    def splits(self, partitions: int) -> Sequence[MemorySplit]:
        cuts = even_cuts(self.rows, partitions)
        return [MemorySplit(self._data.slice(start, stop - start)) for start, stop in pairwise(cuts)]

    def refreshed(self) -> MemoryTable:
        return self


class MemorySplit:
    """This is a slice of a table, which is measured and pickled without the rest of that table."""

    def __init__(self, data: pa.Table) -> None:
        self._data = data

    def read(self, fields: Sequence[tuple[Column, str]], ranges: Sequence[Range]) -> Iterator[Batch]:
        if not fields:
            return engine_batches({}, self._data.num_rows)
        chunks = self._data.select(list(dict.fromkeys(name for _, name in fields))).to_batches()
        return coalesced(
            batch
            for chunk in chunks
            for batch in engine_batches({column: chunk.column(name) for column, name in fields}, chunk.num_rows)
        )

    def _own_chunks(self) -> Iterator[pa.RecordBatch]:
        for chunk in self._data.to_batches():
            if chunk.num_rows:
                arrays = [safe_for_ipc(_own_rows(array)) for array in chunk.columns]
                yield pa.RecordBatch.from_arrays(arrays, chunk.schema.names)

    @cached_property
    def _nbytes(self) -> int:
        return sum(pa.ipc.get_record_batch_size(chunk) + _dictionary_bytes(chunk) for chunk in self._own_chunks())

    def __sizeof__(self) -> int:
        """Return the bytes of the slice alone, for Dask's `sizeof`."""
        return self._nbytes

    def __reduce__(self) -> tuple[Callable[[pa.Buffer], MemorySplit], tuple[pa.Buffer]]:
        # Arrow's stream format leaves out what lies outside a slice, which pickling an array does not.
        schema = pa.schema([(field.name, _sent_type(field.type)) for field in self._data.schema])
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, schema) as writer:
            for chunk in self._own_chunks():
                writer.write_batch(chunk)
        return _unpickled, (sink.getvalue(),)


def _unpickled(stream: pa.Buffer) -> MemorySplit:
    source = pa.BufferReader(stream)
    if stream.address % 8:  # Bytes from the network may lie anywhere. A buffered stream copies them to aligned memory.
        source = pa.BufferedInputStream(source, buffer_size=1 << 16)
    return MemorySplit(pa.ipc.open_stream(source, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all())


def _sent_type(declared: pa.DataType) -> pa.DataType:
    kind = engine_type(declared)
    return pa.dictionary(pa.int32(), kind) if is_indirect(declared) else kind


def _own_rows(array: pa.Array) -> pa.Array:
    """Drop the dictionary entries and view buffers that only other rows use. Repeated values stay shared."""
    kind = engine_type(array.type)
    if not is_indirect(array.type):
        return to_plain(array, kind)
    codes, entries = codes_and_entries(array)
    used, positions = codes_and_entries(codes.dictionary_encode())
    return pa.DictionaryArray.from_arrays(used, to_plain(entries, kind).take(positions), safe=False)


def _dictionary_bytes(chunk: pa.RecordBatch) -> int:
    return sum(array.dictionary.get_total_buffer_size() for array in chunk.columns if is_indirect(array.type))


def _sampled(column: pa.ChunkedArray) -> pa.Array:
    """Sample a column chunk by chunk, since Arrow would first copy all its chunks into one."""
    kind, positions = engine_type(column.type), sampled_positions(len(column))
    parts, start = [], 0
    for chunk in column.chunks:
        first, last = np.searchsorted(positions, [start, start + len(chunk)])
        if first < last:
            parts.append(to_engine(_taken(chunk, positions[first:last] - start), kind))
        start += len(chunk)
    return concatenated(parts) if parts else nulls(0, kind)


def _taken(array: pa.Array, rows: Array) -> pa.Array:
    """Take rows from an array of any layout. Arrow's `take` supports neither run-end encoding nor views."""
    if isinstance(array.type, pa.BaseExtensionType):
        return _taken(array.storage, rows)
    if pa.types.is_run_end_encoded(array.type):
        return _taken(array.values, np.searchsorted(array.run_ends.to_numpy(), rows + array.offset, side="right"))
    if pa.types.is_string_view(array.type) or pa.types.is_binary_view(array.type):
        buffers = array.buffers()
        views = pa.Array.from_buffers(pa.binary(16), len(array), buffers[:2], offset=array.offset).take(rows)
        return pa.Array.from_buffers(array.type, len(rows), views.buffers() + buffers[2:])
    return array.take(rows)


def _measured(column: pa.ChunkedArray) -> ColumnStatistics:
    kind, rows = engine_type(column.type), len(column)
    if not rows:
        return ColumnStatistics(width=0, distinct=0)
    width = sum(map(decoded_bytes, column.chunks)) / rows
    null_fraction = column.null_count / rows
    if pa.types.is_null(kind):
        return ColumnStatistics(width, 0, null_fraction)
    if not is_scalar_key(kind) or (is_bytes(kind) and rows > SMALL_TABLE_ROWS and not is_indirect(column.type)):
        return ColumnStatistics(width, None, null_fraction)
    chunks = [_own_rows(chunk) for chunk in column.chunks]
    present = pa.chunked_array([chunk.dictionary if is_indirect(chunk.type) else chunk for chunk in chunks], kind)
    low, high = _extremes(present)
    if len(present) <= SMALL_TABLE_ROWS:
        distinct = len(present.unique().drop_null())
        return ColumnStatistics(width, distinct, null_fraction, low, high)
    return ColumnStatistics(width, distinct_between(low, high, rows - column.null_count), null_fraction, low, high)


def _extremes(column: pa.ChunkedArray) -> tuple[pa.Scalar | None, pa.Scalar | None]:
    kind = column.type
    extremes = pc.min_max(column.cast(pa.int64()) if pa.types.is_duration(kind) else column)
    low, high = extremes["min"], extremes["max"]
    # The column has only NULL and NaN.
    if not low.is_valid or (pa.types.is_floating(kind) and not low.as_py() <= high.as_py()):
        return None, None
    return low.cast(kind), high.cast(kind)
