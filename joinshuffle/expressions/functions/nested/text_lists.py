"""Splits text into lists, and joins lists into text."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.boundary import to_plain
from joinshuffle.columns.encodings import flags
from joinshuffle.columns.list_parts import Lists, list_array
from joinshuffle.columns.views import offsets_and_bytes, values
from joinshuffle.expressions.casts.coercion import implicit_cast
from joinshuffle.expressions.functions.logical.conditionals import bind_coalesce
from joinshuffle.expressions.functions.nested.lists import as_list
from joinshuffle.expressions.functions.signatures import converted
from joinshuffle.expressions.values.literals import literal
from joinshuffle.expressions.values.vectors import Value, repeated, row_count
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.types import TEXT

TEXTS = pa.large_list(TEXT)


def run_split(call: Call, args: Sequence[Value]) -> pa.Array:
    texts, separators = repeated(args[0], row_count(args)), args[1]
    if isinstance(separators, pa.Scalar):
        return _split(texts, separators.as_py())
    # Arrow splits only by a constant, so the rows are grouped by their separators.
    coded = separators.dictionary_encode(null_encoding="encode")
    codes = values(coded.indices, np.int32)
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(codes))[:-1])
    parts = [_split(texts.take(rows), one) for rows, one in zip(groups, coded.dictionary.to_pylist(), strict=True)]
    return pa.concat_arrays(parts).take(np.argsort(order))


def _split(texts: pa.Array, separator: str | None) -> pa.Array:
    if separator:
        return to_plain(pc.split_pattern(texts, separator), TEXTS)
    valid = flags(texts.is_valid())
    if separator is None:
        return list_array(valid, texts.drop_null(), valid)
    offsets, data = offsets_and_bytes(texts.fill_null(""))
    data = data[offsets[0] : offsets[-1]]
    starts = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))  # Bytes 10xxxxxx continue a code point.
    characters = pa.Array.from_buffers(TEXT, len(starts) - 1, [None, pa.py_buffer(starts), pa.py_buffer(data)])
    return list_array(np.diff(np.searchsorted(starts, offsets - offsets[0])), characters, valid)


def bind_join(name: str, args: Sequence[Expr]) -> Expr:
    texts, separator = converted(name, (implicit_cast(as_list(name, args), TEXTS), args[1]), (TEXTS, TEXT))
    return Call(name, (texts, bind_coalesce("coalesce", (separator, literal(",")))), TEXT)


def run_join(call: Call, args: Sequence[Value]) -> pa.Array:
    """Joins the items that are not NULL. A list that has only NULLs gives NULL."""
    lists = Lists.of(args[0], row_count(args))
    items = lists.flattened()
    present = np.append(0, np.cumsum(flags(items.is_valid())))
    lengths = np.diff(present[np.append(0, np.cumsum(lists.lengths))])
    valid = lists.valid & ((lengths > 0) | (lists.lengths == 0))
    return pc.binary_join(list_array(lengths, items.drop_null(), valid), args[1])
