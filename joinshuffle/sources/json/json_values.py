"""Convert surveyed lines of JSON to the table's columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.plan.types import TEXT
from joinshuffle.sources.json.json_lines import (
    BrokenLine,
    is_too_much,
    lines_table,
    parsed_by_arrow,
    parsed_object,
    trimmed_lines,
    written,
)
from joinshuffle.sources.json.json_shapes import Shape
from joinshuffle.sources.text.column_names import unique_names


@dataclass(frozen=True, eq=False)
class JsonDecoder:
    columns: Mapping[str, tuple[str, Shape]]  # each column's key and shape, by its name

    def texts(self, data: bytes) -> pa.Table:
        return lines_table(list(filter(None, trimmed_lines(data))))

    def values(self, texts: pa.Table, fields: Sequence[str]) -> Iterator[pa.RecordBatch]:
        shapes = dict(self.columns[name] for name in fields)
        kind = pa.struct([(key, shape.parsed_type()) for key, shape in shapes.items()])
        for arrays in _parsed(texts.column(0).to_numpy().tolist(), kind):
            yield pa.record_batch(list(map(_finished, arrays, shapes.values())), names=list(fields))


def column_type(shape: Shape) -> pa.DataType:
    return _finished(pa.array([], shape.parsed_type()), shape).type


def _parsed(lines: Sequence[bytes], kind: pa.StructType) -> Iterator[list[pa.Array]]:
    if is_too_much(lines, kind):
        yield from _parsed(lines[: len(lines) // 2], kind)
        yield from _parsed(lines[len(lines) // 2 :], kind)
        return
    try:
        table = parsed_by_arrow(lines, pa.schema(kind), has_all_fields=False)
    except ValueError:  # Arrow reads no number as text, and its newer versions refuse NaN.
        yield _parsed_by_python(lines, kind)
    else:
        yield [column.combine_chunks() for column in table.columns]


def _parsed_by_python(lines: Sequence[bytes], kind: pa.StructType) -> list[pa.Array]:
    convert = _converter(kind)
    try:
        return list(pa.array([convert(parsed_object(line)) for line in lines], kind).flatten())
    except BrokenLine as broken:  # Older versions of Arrow let a few things pass that are not JSON, such as Inf.
        raise Error(f"the line {broken}") from None


def _converter(kind: pa.DataType) -> Callable[[Any], Any]:
    """Returns a function that makes a parsed value, other than null, into what Arrow takes for this type."""
    if pa.types.is_struct(kind):
        fields = {field.name: _converter(field.type) for field in kind}
        return lambda found: {key: fields[key](own) for key, own in found.items() if own is not None and key in fields}
    if pa.types.is_list(kind):
        convert = _converter(kind.value_type)
        return lambda items: [None if item is None else convert(item) for item in items]
    if kind == TEXT:
        return lambda value: value if isinstance(value, str) else written(value)
    return {pa.bool_(): bool, pa.int64(): int, pa.float64(): float}.get(kind, Decimal)


def _finished(array: pa.Array, shape: Shape) -> pa.Array:
    """Returns the parsed values with their dates and timestamps, and with field names that SQL can tell apart."""
    if shape.is_object and not shape.fields:  # Parquet has no struct without fields.
        return pa.array([None, "{}"], TEXT).take(array.is_valid().cast(pa.int8()))
    if shape.is_object:
        children = list(map(_finished, array.flatten(), shape.fields.values()))
        return pa.StructArray.from_arrays(children, unique_names(list(shape.fields)), mask=array.is_null())
    if shape.is_array and shape.items:
        return pa.ListArray.from_arrays(array.offsets, _finished(array.values, shape.items), mask=array.is_null())
    return array.cast(shape.scalar_type)
