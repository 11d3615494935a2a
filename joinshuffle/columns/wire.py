"""Serializes batches for the network and the disk."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import decoded
from joinshuffle.columns.library_versions import safe_for_ipc

_ROWS = "rows"  # This column of the null type costs nothing, and keeps the row count when there is no other column.


def serialize(batch: Batch) -> pa.Buffer:
    """Writes the batch as an Arrow IPC stream of its own, since each batch chooses its encodings."""
    arrays = {str(key): safe_for_ipc(_without_large_dictionary(array)) for key, array in batch.arrays.items()}
    record = pa.record_batch(arrays or {_ROWS: pa.nulls(batch.rows)})
    # The size is measured first, since a growing buffer copies its bytes and ends up to twice too large.
    measure = pa.MockOutputStream()
    _write(record, measure)
    buffer = pa.allocate_buffer(measure.size())
    _write(record, pa.FixedSizeBufferWriter(buffer))
    return buffer


def _write(record: pa.RecordBatch, sink: pa.NativeFile) -> None:
    with pa.ipc.new_stream(sink, record.schema) as writer:
        writer.write_batch(record)


def _without_large_dictionary(array: pa.Array) -> pa.Array:
    return decoded(array) if pa.types.is_dictionary(array.type) and 2 * len(array.dictionary) > len(array) else array


def deserialize(data: Any) -> Batch:
    buffer = data if isinstance(data, pa.Buffer) else pa.py_buffer(data)
    if buffer.address % 8:  # Buffers from the network may be unaligned.
        aligned = pa.allocate_buffer(buffer.size)
        pa.FixedSizeBufferWriter(aligned).write(buffer)
        buffer = aligned
    record = pa.ipc.open_stream(buffer).read_next_batch()
    names = record.schema.names
    return Batch({int(name): record[name] for name in names if name != _ROWS}, record.num_rows)


class Block:
    """Wraps batches as a Dask value that reports its true size, and travels without the arrays it was sliced from."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self.batches = batches
        self.nbytes = sum(batch.nbytes for batch in batches)
        self.derived: dict[Any, Any] = {}  # Readers cache here what they build from the batches. It is not pickled.

    def __sizeof__(self) -> int:
        return self.nbytes

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        wrap = pickle.PickleBuffer if protocol >= 5 else bytes
        return _block_from, ([wrap(serialize(batch)) for batch in self.batches],)


def _block_from(buffers: Sequence[Any]) -> Block:
    return Block([deserialize(buffer) for buffer in buffers])
