"""Say which columns of a Parquet file our own decoder reads, and how their stored values become Arrow's."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from joinshuffle.common.caching import cached_property
from joinshuffle.plan.types import engine_type, is_bytes, stored
from joinshuffle.sources.parquet.pages import CODECS
from joinshuffle.sources.parquet.parquet_footer import TIME_UNITS, Footer, StoredColumn

_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}  # The last two are for levels.
_WIDTHS = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8}


@dataclass(frozen=True)
class FlatForm:
    leaf: int
    is_optional: bool
    kind: pa.DataType  # of the decoded array; int64 for a decimal, which is then in the engine's form already
    width: int  # of a stored value, or 0 for text and blobs
    is_decimal: bool = False
    is_big_endian: bool = False

    @cached_property
    def dtype(self) -> type:
        return np.int32 if self.kind.bit_width == 32 else np.int64


def flat_form(footer: Footer, field: str, wanted: pa.DataType, groups: Sequence[int]) -> FlatForm | None:
    """Return the form of a field that is read as the type `wanted`, or None if Arrow must read it."""
    declared, described = footer.schema.field(field).type, StoredColumn(footer, field)
    leaf = described.leaves[0]
    column = footer.metadata.schema.column(leaf)
    if declared.num_fields or column.max_repetition_level or column.max_definition_level > 1:
        return None
    if pa.types.is_dictionary(declared) or isinstance(declared, pa.BaseExtensionType):
        return None
    for group in groups:
        chunk = described.chunks(group)[0]
        if chunk.compression not in CODECS or not _ENCODINGS.issuperset(chunk.encodings):
            return None
        if chunk.num_values != footer.groups[group].num_rows or chunk.physical_type != column.physical_type:
            return None
    return _form(leaf, column, declared, stored(wanted))


def _form(leaf: int, column: pq.ColumnSchema, declared: pa.DataType, wanted: pa.DataType) -> FlatForm | None:
    physical, is_optional = column.physical_type, bool(column.max_definition_level)
    width = _WIDTHS.get(physical, 0)
    if pa.types.is_decimal(declared):
        is_same = pa.types.is_decimal128(wanted) and wanted.scale == declared.scale
        if not is_same or not 0 <= declared.scale <= declared.precision <= 18 or physical == "BYTE_ARRAY":
            return None
        return FlatForm(leaf, is_optional, pa.int64(), width or column.length, True, not width)
    if physical == "BYTE_ARRAY":
        return FlatForm(leaf, is_optional, engine_type(declared), 0) if is_bytes(engine_type(declared)) else None
    if pa.types.is_timestamp(declared) or pa.types.is_time(declared):
        is_as_stored = TIME_UNITS.get(json.loads(column.logical_type.to_json()).get("timeUnit")) == declared.unit
    else:
        is_as_stored = pa.types.is_integer(declared) or pa.types.is_floating(declared) or pa.types.is_date32(declared)
    return FlatForm(leaf, is_optional, declared, width) if is_as_stored and declared.bit_width == 8 * width else None
