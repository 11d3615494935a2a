"""A parcel is a batch in serialized pieces, one for each partition, of which a reader takes only its own.

The pieces are bare Arrow IPC messages that share one header, so that a small piece costs little more than its rows.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from joinshuffle.columns.batch import BATCH_ROWS, Batch
from joinshuffle.columns.encodings import decoded
from joinshuffle.columns.library_versions import safe_for_ipc
from joinshuffle.columns.wire import aligned, as_record, from_record, written
from joinshuffle.kernels.compiler import Array

_FRAME_BYTES = 64 << 10  # A smaller body is pickled in line, which costs less than a frame of its own.
_SMALL_PIECE_BYTES = 32 << 10


@dataclass(frozen=True, eq=False)
class Parcel:
    header: bytes  # an IPC stream with the schema and the dictionaries, and no rows
    offsets: Array  # where each piece starts in the body, and then its length
    body: pa.Buffer

    @property
    def nbytes(self) -> int:
        return int(len(self.header) + self.offsets.nbytes + self.body.size)

    def piece(self, number: int) -> pa.Buffer | None:
        start, stop = self.offsets[number : number + 2].tolist()
        return self.body.slice(start, stop - start) if start < stop else None

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        is_large = protocol >= 5 and self.body.size > _FRAME_BYTES
        return _received, (self.header, self.offsets.tobytes(), (pickle.PickleBuffer if is_large else bytes)(self.body))


def _received(header: bytes, offsets: bytes, body: Any) -> Parcel:
    return Parcel(header, np.frombuffer(offsets, np.int64), aligned(body))


def packed(batch: Batch, starts: Sequence[int]) -> Parcel:
    """Cuts the batch into pieces at `starts`, which end with the end of the last piece."""
    spans = [(number, start, stop - start) for number, (start, stop) in enumerate(pairwise(starts)) if start < stop]
    # Each reader is sent the dictionaries, so one that is large beside a piece is not worth keeping.
    most_entries = batch.rows / max(len(spans), 1) / 2
    arrays = {
        key: decoded(array) if isinstance(array, pa.DictionaryArray) and len(array.dictionary) > most_entries else array
        for key, array in batch.arrays.items()
    }
    whole = as_record(Batch(arrays, batch.rows))
    codes = [array.indices if isinstance(array, pa.DictionaryArray) else array for array in whole.columns]
    record, ends = pa.record_batch(codes, whole.schema.names), np.zeros(len(starts), np.int64)
    pieces = [record.slice(start, count) for _, start, count in spans]
    if len(pieces) > 1 and any(pa.types.is_nested(array.type) for array in codes):
        pieces = [pa.record_batch(list(map(safe_for_ipc, one.columns)), one.schema) for one in pieces]

    def write(sink: pa.NativeFile) -> None:
        with pa.ipc.new_stream(sink, record.schema) as writer:
            writer.write_batch(no_rows)  # The schema goes before the first batch, and is no part of a piece.
            ends[0] = sink.tell()
            for (number, *_), piece in zip(spans, pieces, strict=True):
                writer.write_batch(piece)
                ends[number + 1] = sink.tell()

    no_rows, header = _emptied(record), pa.BufferOutputStream()
    stream, offsets = written(write), np.maximum.accumulate(ends)
    with pa.ipc.new_stream(header, whole.schema) as writer:
        writer.write_batch(_emptied(whole))
    first, last = int(offsets[0]), int(offsets[-1])
    return Parcel(header.getvalue().to_pybytes(), offsets - first, stream.slice(first, last - first))


def _emptied(record: pa.RecordBatch) -> pa.RecordBatch:
    """Returns no rows. An empty slice would be written with all the bytes of its parent's text."""
    return record.take(pa.nulls(0, pa.int32()))


class Unpacker:
    """Reads pieces, and remembers the last header."""

    def __init__(self) -> None:
        self._headers: dict[bytes, tuple[pa.Schema, dict[int, pa.Array]]] = {}

    def batches(self, parcels: Iterable[Parcel], piece: int) -> Iterator[Batch]:
        """Yields that piece of each parcel. Small ones with the same header are joined while Arrow still has them."""
        header, pending, rows, size = b"", list[pa.RecordBatch](), 0, 0
        for parcel in parcels:
            if (message := parcel.piece(piece)) is None:
                continue
            is_small = message.size < _SMALL_PIECE_BYTES
            if pending and (not is_small or parcel.header != header or rows > BATCH_ROWS // 4 or size > 1 << 20):
                yield self._batch(header, pending)
                pending, rows, size = [], 0, 0
            header = parcel.header
            pending.append(pa.ipc.read_record_batch(message, self._opened(header)[0]))
            rows, size = rows + pending[-1].num_rows, size + message.size
            if not is_small:
                yield self._batch(header, pending)
                pending, rows, size = [], 0, 0
        if pending:
            yield self._batch(header, pending)

    def whole(self, parcel: Parcel) -> Batch:
        """Returns the batch of a parcel that has one piece."""
        return next(self.batches([parcel], 0))

    def _opened(self, header: bytes) -> tuple[pa.Schema, dict[int, pa.Array]]:
        if header not in self._headers:
            empty = pa.ipc.open_stream(aligned(header)).read_next_batch()
            dictionaries = {
                at: one.dictionary for at, one in enumerate(empty.columns) if pa.types.is_dictionary(one.type)
            }
            types = (
                field.type.index_type if at in dictionaries else field.type for at, field in enumerate(empty.schema)
            )
            self._headers = {header: (pa.schema(zip(empty.schema.names, types, strict=True)), dictionaries)}
        return self._headers[header]

    def _batch(self, header: bytes, records: Sequence[pa.RecordBatch]) -> Batch:
        record, dictionaries = records[0] if len(records) == 1 else pa.concat_batches(records), self._opened(header)[1]
        for at, entries in dictionaries.items():
            coded = pa.DictionaryArray.from_arrays(record.column(at), entries, safe=False)
            record = record.set_column(at, record.schema.names[at], coded)
        return from_record(record)
