"""Serializes batches for the network and the disk."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import decoded
from joinshuffle.columns.library_versions import safe_for_ipc

_ROWS = "rows"  # This column of the null type costs nothing, and keeps the row count when there is no other column.


def serialize(batch: Batch) -> pa.Buffer:
    """Writes the batch as an Arrow IPC stream of its own, since each batch chooses its encodings."""
    record = as_record(
        Batch({key: _without_large_dictionary(array) for key, array in batch.arrays.items()}, batch.rows)
    )

    def write(sink: pa.NativeFile) -> None:
        with pa.ipc.new_stream(sink, record.schema) as writer:
            writer.write_batch(record)

    return written(write)


def deserialize(data: Any) -> Batch:
    return from_record(pa.ipc.open_stream(aligned(data)).read_next_batch())


def _without_large_dictionary(array: pa.Array) -> pa.Array:
    return decoded(array) if pa.types.is_dictionary(array.type) and 2 * len(array.dictionary) > len(array) else array


def as_record(batch: Batch) -> pa.RecordBatch:
    arrays = {str(key): safe_for_ipc(array) for key, array in batch.arrays.items()}
    return pa.record_batch(arrays or {_ROWS: pa.nulls(batch.rows)})


def from_record(record: pa.RecordBatch) -> Batch:
    columns = zip(record.schema.names, record.columns, strict=True)
    return Batch({int(name): array for name, array in columns if name != _ROWS}, record.num_rows)


def written(write: Callable[[pa.NativeFile], None]) -> pa.Buffer:
    """Returns what `write` writes. It is measured first, since a growing buffer is copied and ends up too large."""
    write(measure := pa.MockOutputStream())
    write(pa.FixedSizeBufferWriter(buffer := pa.allocate_buffer(measure.size())))
    return buffer


def aligned(data: Any) -> pa.Buffer:
    """Buffers from the network may start at any address, and kernels need them at a multiple of eight."""
    buffer = data if isinstance(data, pa.Buffer) else pa.py_buffer(data)
    if buffer.address % 8:
        pa.FixedSizeBufferWriter(copy := pa.allocate_buffer(buffer.size)).write(buffer)
        return copy
    return buffer


class Block:
    """Wraps batches as a Dask value that reports its true size, and travels without the arrays it was sliced from."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self.batches = batches
        self.nbytes = sum(batch.nbytes for batch in batches)

    def __sizeof__(self) -> int:
        return self.nbytes

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        wrap = pickle.PickleBuffer if protocol >= 5 else bytes
        return _block_from, ([wrap(serialize(batch)) for batch in self.batches],)


def _block_from(buffers: Sequence[Any]) -> Block:
    return Block([deserialize(buffer) for buffer in buffers])
