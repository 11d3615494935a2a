"""Converts Arrow's many layouts to the engine's few at a scan, and back to the declared ones in a result.

Nested arrays are rebuilt here level by level, since Arrow's casts cover only some of the pairs that this needs.
"""

import uuid
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns import periods
from joinshuffle.columns.batch import BATCH_BYTES, Batch
from joinshuffle.columns.encodings import (
    MAX_DICTIONARY_VALUE_BYTES,
    concatenated,
    from_values,
    narrowed,
    nulls,
    plain,
    row_numbers,
    row_numbers_or_null,
    valid_flags,
)
from joinshuffle.columns.library_versions import if_else
from joinshuffle.columns.views import values
from joinshuffle.errors import Error
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.source import MAX_CATEGORIES
from joinshuffle.plan.types import (
    BLOB,
    INTERVAL,
    TEXT,
    UUID,
    engine_type,
    is_bytes,
    is_period,
    is_scalar_key,
    logical_type,
    stored,
)

MAX_DICTIONARY_BYTES = BATCH_BYTES // 4  # Every slice of a batch carries the whole dictionary.
_SHOWN_LENGTH = 200
_SMALL_DICTIONARY = 1024  # A dictionary with more entries is kept only if the array has as many rows.


def to_engine(array: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> pa.Array:
    """Returns the same values in one of the encodings that `kind` allows."""
    if isinstance(array, pa.ChunkedArray):
        chunks = [to_engine(chunk, kind) for chunk in array.chunks if len(chunk)]
        return concatenated(chunks) if chunks else nulls(0, kind)
    if keeps_dictionary(array):
        return _with_distinct_values(array, kind)
    return narrowed(to_plain(array, kind))


def keeps_dictionary(array: pa.Array) -> bool:
    """Tells whether `to_engine` leaves this array as a dictionary."""
    if not pa.types.is_dictionary(array.type) or not is_bytes(kind := engine_type(array.type)):
        return False
    entries = array.dictionary
    if not entries.null_count < len(entries) <= max(len(array), _SMALL_DICTIONARY):
        return False
    if entries.get_total_buffer_size() <= MAX_DICTIONARY_VALUE_BYTES and not is_indirect(entries.type):
        return True
    lengths = pc.binary_length(to_plain(entries, kind))
    longest, total = pc.max(lengths).as_py(), pc.sum(lengths).as_py()
    return longest is not None and fits_dictionary(longest, total)


def fits_dictionary(longest_bytes: int, total_bytes: int) -> bool:
    return longest_bytes <= MAX_DICTIONARY_VALUE_BYTES and total_bytes <= MAX_DICTIONARY_BYTES


def _with_distinct_values(array: pa.Array, kind: pa.DataType) -> pa.Array:
    entries = to_plain(array.dictionary, kind).dictionary_encode()
    unchanged = len(entries.dictionary) == len(entries)
    codes = array.indices.cast(pa.int32()) if unchanged else entries.indices.take(array.indices)
    return pa.DictionaryArray.from_arrays(codes, entries.dictionary, safe=False)


def to_plain(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Converts the array to the engine type of `kind`, which may be wider than the array's own type."""
    if array.type == (kind := stored(kind)):
        return array
    if isinstance(array.type, pa.BaseExtensionType):
        return to_plain(array.storage, kind)
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), kind)
    if is_indirect(array.type):
        codes, entries = codes_and_entries(array)
        return to_plain(entries, kind).take(codes)
    if pa.types.is_nested(array.type):
        return _rebuilt(array, kind, to_plain)
    if kind == INTERVAL and pa.types.is_fixed_size_binary(array.type):
        return _from_parquet_intervals(array)
    return array.cast(kind, safe=not pa.types.is_date64(array.type))  # Some writers leave a time of day in a date64.


def _from_parquet_intervals(array: pa.Array) -> pa.Array:
    """Decodes Parquet intervals, which Arrow leaves as 12 bytes each: the months, days and milliseconds."""
    given = values(array, np.uint32).reshape(-1, 3)
    records = np.empty((len(array), 2), np.int64)
    records.view(np.uint32)[:, :2] = given[:, :2]
    records[:, 1] = given[:, 2].astype(np.int64) * 10**6
    return from_values(records, INTERVAL, array)


def is_indirect(kind: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind))


def codes_and_entries(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Splits a dictionary or run-end array into codes and entries, such that it equals `entries.take(codes)`."""
    if pa.types.is_dictionary(array.type):
        return array.indices, array.dictionary
    first, count = array.find_physical_offset(), array.find_physical_length()
    ends = values(array.run_ends.slice(first, count).cast(pa.int64()), np.int64) - array.offset
    lengths = np.diff(np.minimum(ends, len(array)), prepend=0)
    return row_numbers(np.repeat(np.arange(count, dtype=np.int32), lengths)), array.values.slice(first, count)


def categories_of(chunks: Sequence[pa.Array]) -> pa.Array | None:
    """Returns the distinct entries of dictionary arrays, in the order first listed.

    It returns None if their type or size rules them out as categories, or if ordered ones disagree on their order.
    """
    if not chunks or not all(pa.types.is_dictionary(chunk.type) for chunk in chunks):
        return None
    kind = engine_type(chunks[0].type)
    is_usable = (is_scalar_key(kind) and not pa.types.is_null(kind)) or _is_record(kind)
    if not is_usable or max(len(chunk.dictionary) for chunk in chunks) > MAX_CATEGORIES:
        return None
    lists = [to_plain(chunk.dictionary, kind) for chunk in chunks]
    entries = _one_order(lists) if chunks[0].type.ordered else _codes_and_distinct(pa.concat_arrays(lists))[1]
    if entries is None:
        return None
    index = chunks[0].type.index_type
    most = min(MAX_CATEGORIES, 2 ** (index.bit_width - pa.types.is_signed_integer(index)))
    return entries if len(entries) <= most and entries.nbytes <= MAX_DICTIONARY_BYTES else None


def _one_order(lists: Sequence[pa.Array]) -> pa.Array | None:
    """Returns the longest list if each of the others is a subsequence of it, and otherwise None."""
    longest = _codes_and_distinct(max(lists, key=len))[1]
    for entries in lists:
        positions = positions_in(_codes_and_distinct(entries)[1], longest)
        if positions.null_count or (np.diff(positions.to_numpy()) < 0).any():
            return None
    return longest


def positions_in(array: pa.Array, categories: pa.Array) -> pa.Array:
    """Returns each value's position among the categories, or NULL if it is not among them."""
    return pc.index_in(_hashable(array), _hashable(categories))


def _is_record(kind: pa.DataType) -> bool:
    """Tells whether the type is a struct of numbers or times, such as the intervals that `pandas.cut` makes."""
    if not pa.types.is_struct(kind) or not kind.num_fields:
        return False
    return all(pa.types.is_primitive(field.type) and not pa.types.is_null(field.type) for field in kind)


def _hashable(array: pa.Array) -> pa.Array:
    """Returns an array that Arrow can hash. It cannot hash a struct, so a record becomes the bytes of its fields."""
    if not _is_record(array.type):
        return array
    fields = [part.cast(pa.int8()) if pa.types.is_boolean(part.type) else part for part in array.flatten()]
    parts = [part.view(pa.binary(part.type.byte_width)).cast(BLOB) for part in fields]
    marks = [part.is_valid().cast(TEXT).cast(BLOB) for part in fields]
    joined = pc.binary_join_element_wise(*marks, *parts, pa.scalar(b"", BLOB), null_handling="replace")
    return if_else(array.is_valid(), joined, pa.scalar(None, BLOB))


def _codes_and_distinct(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Returns each row's position among the distinct non-NULL values, and those values in the order first met."""
    hashable = _hashable(array)
    codes, entries = codes_and_entries(hashable.dictionary_encode())
    return codes, entries if hashable is array else array.take(pc.index_in(entries, hashable))


def offsets_and_items(array: pa.Array) -> tuple[Array, pa.Array]:
    """Splits any kind of list array, or a map array, into int64 offsets that start at 0 and the items."""
    if not len(array):
        return np.zeros(1, np.int64), array.values.slice(0, 0)
    if pa.types.is_list(array.type) or pa.types.is_large_list(array.type) or pa.types.is_map(array.type):
        offsets = values(array.offsets.cast(pa.int64()), np.int64)
        return offsets - offsets[0], array.values.slice(offsets[0], offsets[-1] - offsets[0])
    lengths = values(pc.list_value_length(array).cast(pa.int64()).fill_null(0), np.int64)
    return np.concatenate([[0], np.cumsum(lengths)]), array.flatten()


def shown_value(array: pa.Array, kind: pa.DataType | None = None) -> object:
    """Returns an array's first value for display: as a Python object, or else as text. Long strings are cut.

    An array from a batch needs its column's type, `kind`. An array from a result carries its own.
    """
    array, kind = (array, logical_type(array.type)) if kind is None else (plain(array, kind), kind)
    array = periods.spell(to_plain(array, kind), kind) if is_period(kind) else to_plain(array, kind)
    try:
        value = array[0].as_py()
    except (ValueError, OverflowError):  # A date after the year 9999, for example, has no Python value.
        return array.to_string(indent=0, skip_new_lines=True)[1:-1]
    if kind == UUID and value is not None:
        return uuid.UUID(bytes=value)
    return value[:_SHOWN_LENGTH] if isinstance(value, str | bytes) else value


def to_table(batch: Batch, outputs: Sequence[tuple[str, Column]]) -> pa.Table:
    """Converts the batch to a part of a result, with the types that the columns' tables declared."""
    schema = pa.schema([column.result_field(name) for name, column in outputs])
    columns = [
        pa.chunked_array(_restored_chunks(batch[column], column, field.type), field.type)
        for (_, column), field in zip(outputs, schema, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def empty_table(schema: pa.Schema) -> pa.Table:
    """Returns a table with no rows. `Schema.empty_table` refuses an extension type in a list, struct or dictionary."""
    return pa.Table.from_arrays(
        [_restored(pa.nulls(0, engine_type(kind)), kind) for kind in schema.types], schema=schema
    )


def _restored_chunks(array: pa.Array, column: Column, declared: pa.DataType) -> list[pa.Array]:
    """Converts the array to the declared type, halving it until narrow offsets, indices and run ends fit each part."""
    try:
        whole = plain(array, column.type)
        if column.categories is not None:
            codes = positions_in(whole, column.categories)
            if codes.null_count == whole.null_count:
                return [_dictionary(codes, column.categories, declared)]
        return [_restored(whole, declared)]
    except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:
        if len(array) <= 1:
            raise Error(f"a value of column {column.name} does not fit its type, {declared}: {error}") from None
    halves = array.slice(0, len(array) // 2), array.slice(len(array) // 2)
    # Each half is copied, since a slice keeps its parent's large offsets.
    return [chunk for half in halves for chunk in _restored_chunks(pa.concat_arrays([half]), column, declared)]


def _restored(array: pa.Array, declared: pa.DataType) -> pa.Array:
    if array.type == declared:
        return array
    if isinstance(declared, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(declared, _restored(array, declared.storage_type))
    if pa.types.is_dictionary(declared):
        return _as_dictionary(array, declared)
    if pa.types.is_run_end_encoded(declared):
        return _as_runs(array, declared)
    if pa.types.is_fixed_size_list(declared):
        return _as_fixed_size_list(array, declared)
    if pa.types.is_nested(declared):
        return _rebuilt(array, declared, _restored)
    return array.cast(declared)


def _as_dictionary(array: pa.Array, declared: pa.DataType) -> pa.Array:
    # Arrow cannot hash these.
    if (pa.types.is_nested(array.type) and not _is_record(array.type)) or pa.types.is_null(array.type):
        codes, entries = from_values(np.arange(len(array)), pa.int64(), array), array
    else:
        codes, entries = _codes_and_distinct(array)
    return _dictionary(codes, entries, declared)


def _dictionary(codes: pa.Array, entries: pa.Array, declared: pa.DataType) -> pa.Array:
    return pa.DictionaryArray.from_arrays(
        codes.cast(declared.index_type), _restored(entries, declared.value_type), ordered=declared.ordered, safe=False
    )


def _as_runs(array: pa.Array, declared: pa.DataType) -> pa.Array:
    if pa.types.is_nested(array.type):  # Arrow cannot compare these.
        ends, entries = from_values(np.arange(1, len(array) + 1), pa.int64()), array
    else:
        runs = pc.run_end_encode(array, run_end_type=pa.int64())
        ends, entries = runs.run_ends, runs.values
    children = [ends.cast(declared.run_end_type), _restored(entries, declared.value_type)]
    return pa.Array.from_buffers(declared, len(array), [None], children=children)


def _as_fixed_size_list(array: pa.Array, declared: pa.DataType) -> pa.Array:
    offsets, items = offsets_and_items(array)
    if (valid := valid_flags(array)) is not None:  # A NULL list takes its full room too.
        positions = np.where(valid[:, None], offsets[:-1, None] + np.arange(declared.list_size), -1)
        items = items.take(row_numbers_or_null(positions.astype(np.int32).ravel()))
    children = [_restored(items, declared.value_type)]
    return pa.Array.from_buffers(declared, len(array), [_validity(array)], children=children)


def _rebuilt(array: pa.Array, kind: pa.DataType, convert: Callable[[pa.Array, pa.DataType], pa.Array]) -> pa.Array:
    """Rebuilds a nested array in the layout `kind`, with `convert` applied to its children."""
    if pa.types.is_struct(kind) or pa.types.is_union(kind):
        buffers = [_validity(array)] if pa.types.is_struct(kind) else _union_buffers(array)
        children = [convert(array.field(index), field.type) for index, field in enumerate(kind)]
    else:
        offsets, items = offsets_and_items(array)
        buffers = [_validity(array), *_list_buffers(offsets, kind)]
        children = [convert(items, kind.field(0).type)]
    return pa.Array.from_buffers(kind, len(array), buffers, children=children)


def _list_buffers(offsets: Array, kind: pa.DataType) -> list[pa.Buffer]:
    width = pa.int64() if pa.types.is_large_list(kind) or pa.types.is_large_list_view(kind) else pa.int32()
    is_view = pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind)
    parts = [offsets, np.diff(offsets)] if is_view else [offsets]
    return [from_values(part, pa.int64()).cast(width).buffers()[1] for part in parts]


def _union_buffers(array: pa.Array) -> list[pa.Buffer | None]:
    widths = (1, 4) if array.type.mode == "dense" else (1,)  # type codes, then offsets
    buffers = zip(array.buffers()[1:], widths, strict=False)
    return [None, *(buffer and buffer.slice(array.offset * width) for buffer, width in buffers)]


def _validity(array: pa.Array) -> pa.Buffer | None:
    """Returns the validity bitmap, or None if no row is NULL. It is a copy, so that it starts at bit 0."""
    return pa.concat_arrays([array.is_valid()]).buffers()[1] if array.null_count else None
