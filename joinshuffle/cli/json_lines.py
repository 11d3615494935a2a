"""Write a result as JSON lines: an object for each row."""

import itertools
import json
from collections.abc import Iterable
from typing import BinaryIO

import pyarrow as pa

from joinshuffle.cli.cell_text import as_text
from joinshuffle.columns.boundary import offsets_and_items, to_plain
from joinshuffle.plan.types import BOOLEAN, is_numeric, logical_type, result_field

_BATCH_ROWS = 16_384
_encoded = json.JSONEncoder(ensure_ascii=False).encode


def write_json_lines(table: pa.Table, stream: BinaryIO) -> None:
    kinds = list(map(logical_type, table.schema))
    for batch in table.to_batches(_BATCH_ROWS):
        columns = [_values(to_plain(array, kind), kind) for array, kind in zip(batch.columns, kinds, strict=True)]
        stream.write("".join(f"{row}\n" for row in _objects(table.column_names, columns)).encode())


def _objects(names: Iterable[str], columns: list[list[str]]) -> list[str]:
    members = [[f"{key}:{value}" for value in own] for key, own in zip(map(_encoded, names), columns, strict=True)]
    return ["{" + ",".join(row) + "}" for row in zip(*members, strict=True)]


def _values(array: pa.Array, kind: pa.DataType) -> list[str]:
    """Returns each value as JSON. Numbers keep every digit, and what JSON has no type for is text."""
    if pa.types.is_struct(kind):
        columns = [_values(child, field.type) for child, field in zip(array.flatten(), kind, strict=True)]
        texts = _objects((field.name for field in kind), columns) or ["{}"] * len(array)
    elif pa.types.is_map(kind) or pa.types.is_large_list(kind):
        offsets, items = offsets_and_items(array)
        brackets, parts = (
            ("{}", _members(items, kind)) if pa.types.is_map(kind) else ("[]", _values(items, kind.value_type))
        )
        texts = [brackets[0] + ",".join(parts[start:stop]) + brackets[1] for start, stop in itertools.pairwise(offsets)]
    elif pa.types.is_decimal(kind):
        texts = ["" if value is None else f"{value:f}" for value in array.to_pylist()]
    else:
        texts = as_text(array, result_field("", kind)).to_pylist()
        if pa.types.is_floating(kind):
            texts = [_encoded(float(text or 0)) for text in texts]
        elif not is_numeric(kind) and kind != BOOLEAN:
            texts = list(map(_encoded, texts))
    return [text if is_valid else "null" for text, is_valid in zip(texts, array.is_valid().to_pylist(), strict=True)]


def _members(entries: pa.Array, kind: pa.DataType) -> list[str]:
    keys = (key if key.startswith('"') else _encoded(key) for key in _values(entries.field(0), kind.key_type))
    return [f"{key}:{value}" for key, value in zip(keys, _values(entries.field(1), kind.item_type), strict=True)]
