"""Find what in a Parquet footer would make pyarrow end the whole process.

It checks a column chunk's description only when that is asked for, and does not catch the C++ exception.
"""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from joinshuffle.errors import UnsupportedError
from joinshuffle.kernels import chunk_facts
from joinshuffle.kernels.compiler import Array, frozen
from joinshuffle.sources.arrow_reader import open_reader

_TAIL_BYTES = 64 << 10
_ENDING_BYTES = 8  # The footer's length and four letters follow it.
_CODECS = 8
# These are in the order of their numbers in the format.
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "INT64": 8, "INT96": 12, "FLOAT": 4, "DOUBLE": 8, "BYTE_ARRAY": 0}
_TYPES = [*_WIDTHS, "FIXED_LEN_BYTE_ARRAY"]


class Hazards(NamedTuple):
    """Each set has the numbers of stored columns."""

    encrypted: Set[int] = frozenset()
    short_statistics: Set[int] = frozenset()  # Some writers shorten the bounds of wide values.

    def check(self, name: str, leaves: Iterable[int]) -> None:
        if not self.encrypted.isdisjoint(leaves):
            raise UnsupportedError(f"the Parquet column {name!r} is encrypted, which is not supported")


def checked_footer(stream: Any, known: Hazards | None = None) -> tuple[pq.ParquetReader, Hazards]:
    """Return a reader of just the footer, with its hazards. They are `known` if the footer has been checked before."""
    reader = open_reader(pa.BufferReader(tail := read_tail(stream)))
    return reader, known or _hazards_in(tail, reader.metadata)


def read_tail(stream: Any) -> bytes:
    """Return the end of a file, which has all of its footer unless it is no Parquet file."""
    size = stream.seek(0, 2)
    stream.seek(max(size - _TAIL_BYTES, 0))
    tail: bytes = stream.read(_TAIL_BYTES)
    if tail.endswith(b"PAR1") and len(tail) < (needed := _footer_bytes(tail)):
        if needed > size:
            raise OSError(f"its footer is damaged: it claims {needed} of the file's {size} bytes")
        stream.seek(size - needed)
        tail = stream.read(needed - len(tail)) + tail
    return tail


def _footer_bytes(tail: bytes) -> int:
    return int.from_bytes(tail[-_ENDING_BYTES:-4], "little") + _ENDING_BYTES


def _hazards_in(tail: bytes, metadata: pq.FileMetaData) -> Hazards:
    """Raise OSError if a chunk's description contradicts the schema. `metadata` is what Arrow has made of the tail."""
    if not (facts := facts_in(tail, metadata)).size:
        return Hazards()
    columns = list(map(metadata.schema.column, range(metadata.num_columns)))
    kinds, widths, repetitions, definitions = np.array(list(map(_form, columns))).T[..., None]
    is_encrypted = facts[chunk_facts.HAS_OWN_KEY] >= 0
    is_wrong = (facts[chunk_facts.PHYSICAL_TYPE] != kinds) | (facts[chunk_facts.CODEC] // _CODECS != 0)
    is_wrong |= (facts[chunk_facts.TEXT_BYTES] >= 0) & (kinds != _TYPES.index("BYTE_ARRAY"))
    for field, most in (chunk_facts.REPETITION_LEVELS, repetitions), (chunk_facts.DEFINITION_LEVELS, definitions):
        is_wrong |= (facts[field] > 0) & (facts[field] != most + 1)
    if wrong := _leaves_with(is_wrong & ~is_encrypted):
        raise OSError(f"its footer is damaged: it contradicts itself about the column {columns[min(wrong)].path!r}")
    lengths = facts[chunk_facts.EXTREMES]
    return Hazards(_leaves_with(is_encrypted), _leaves_with(((lengths >= 0) & (lengths < widths)).any(axis=0)))


def facts_in(tail: bytes, metadata: pq.FileMetaData) -> Array:
    """Return each of the `chunk_facts`, for each stored column in each row group."""
    groups, leaves = metadata.num_row_groups, metadata.num_columns
    if any(metadata.row_group(group).num_columns != leaves for group in range(groups)):
        raise OSError("its footer is damaged: a row group does not have the schema's columns")
    table = np.full((groups * leaves, chunk_facts.ROW_LENGTH), -1, np.int64)
    listed = chunk_facts.list_chunks(frozen(np.frombuffer(tail, np.uint8)), len(tail) - _footer_bytes(tail), table)
    if listed != len(table):
        raise OSError("its footer is damaged: the row groups cannot be read")
    return table.reshape(groups, leaves, chunk_facts.ROW_LENGTH).T


def _form(column: pq.ColumnSchema) -> tuple[int, int, int, int]:
    width = _WIDTHS.get(column.physical_type, column.length)
    return _TYPES.index(column.physical_type), width, column.max_repetition_level, column.max_definition_level


def _leaves_with(flags: Array) -> set[int]:
    return set(np.flatnonzero(flags.any(axis=1)).tolist())
