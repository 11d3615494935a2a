"""Implements casts of UUIDs, which are stored as blobs of 16 bytes. A value that is not a UUID gives NULL."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import from_values, row_numbers_or_null, valid_flags
from joinshuffle.columns.views import offsets_and_bytes
from joinshuffle.expressions.values.vectors import only_where
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan.types import BLOB, TEXT

_BYTES = 16
_HYPHENS_BEFORE = [8, 12, 16, 20]  # digits
# As in DuckDB, hyphens may stand anywhere, and braces around the whole.
_DIGITS = "(?:-*[0-9a-fA-F]){32}-*"
_SPELLING = rf"^(?:{_DIGITS}|\{{{_DIGITS}\}})$"


def from_blobs(blobs: pa.Array) -> pa.Array:
    return only_where(pc.equal(pc.binary_length(blobs), _BYTES), blobs)


def parse(text: pa.Array) -> pa.Array:
    text = only_where(pc.match_substring_regex(text, _SPELLING), text)
    digits = pc.ascii_trim(pc.replace_substring(text.drop_null(), "-", ""), "{}")
    return _spread(np.frombuffer(bytes.fromhex(_joined(digits).decode()), np.uint8).reshape(-1, _BYTES), text)


def spell(uuids: pa.Array) -> pa.Array:
    digits = np.frombuffer(_joined(uuids.drop_null()).hex().encode(), np.uint8).reshape(-1, 2 * _BYTES)
    return _spread(np.insert(digits, _HYPHENS_BEFORE, ord("-"), axis=1), uuids).view(TEXT)


def _joined(array: pa.Array) -> bytes:
    offsets, data = offsets_and_bytes(array)
    return data[offsets[0] : offsets[-1]].tobytes()


def _spread(rows: Array, over: pa.Array) -> pa.Array:
    """Returns the rows of a matrix of bytes as blobs, one in each place where `over` is not NULL."""
    blobs = from_values(np.ascontiguousarray(rows).ravel(), pa.binary(rows.shape[1])).cast(BLOB)
    if (valid := valid_flags(over)) is None:
        return blobs
    return blobs.take(row_numbers_or_null(np.where(valid, np.cumsum(valid) - 1, -1).astype(np.int32)))
