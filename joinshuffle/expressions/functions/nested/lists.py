"""Builds lists, and reads the items of lists and maps. The first position is 1, and the last is also -1."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import flags, plain
from joinshuffle.columns.list_parts import Lists, list_array, rows_and_positions
from joinshuffle.columns.views import values
from joinshuffle.errors import UnsupportedError
from joinshuffle.expressions.casts.coercion import cast_all, common_type, comparable, implicit_cast, unify
from joinshuffle.expressions.functions.logical import comparison
from joinshuffle.expressions.functions.nested import structs
from joinshuffle.expressions.functions.signatures import converted
from joinshuffle.expressions.values.literals import TypedLiteral, literal
from joinshuffle.expressions.values.vectors import Value, as_arrays, repeated, row_count, wrong_types
from joinshuffle.kernels.compiler import Array
from joinshuffle.plan.expressions import Call, Column, Expr, Literal
from joinshuffle.plan.types import BIGINT, BOOLEAN, NULL, TEXT

_FAR = 2**62  # No list is this long, so a position can be clipped to it and then added to without overflow.


def as_list(name: str, args: Sequence[Expr]) -> Expr:
    """Returns the first argument, which must be a list or NULL."""
    if args[0].type == NULL:
        return implicit_cast(args[0], pa.large_list(NULL))
    if not pa.types.is_large_list(args[0].type):
        raise wrong_types(name, args)
    return args[0]


def bind_value(name: str, args: Sequence[Expr]) -> Expr:
    if not args:
        return TypedLiteral(pa.scalar([], pa.large_list(NULL)))
    items = unify(args)
    return Call(name, tuple(items), pa.large_list(items[0].type))


def run_value(call: Call, args: Sequence[Value]) -> pa.Array:
    columns = [plain(array, call.type.value_type) for array in as_arrays(args)]
    rows = len(columns[0])
    by_row = np.arange(rows * len(columns)).reshape(len(columns), rows).T.ravel()
    return list_array(np.full(rows, len(columns)), pa.concat_arrays(columns).take(by_row))


def bind_length(name: str, args: Sequence[Expr]) -> Expr:
    if len(args) > 1 and not (isinstance(args[1], Literal) and args[1].scalar.as_py() == 1):
        raise UnsupportedError("ARRAY_LENGTH of a dimension other than 1 is not supported")
    return Call(name, (as_list(name, args),), BIGINT)


def run_length(call: Call, args: Sequence[Value]) -> pa.Array:
    return args[0].value_lengths()


def bind_extract(name: str, args: Sequence[Expr]) -> Expr:
    """Binds `value[index]`, for a list, a map, a struct or text."""
    kind = args[0].type
    if pa.types.is_struct(kind):
        return structs.bind_extract(name, args)
    if pa.types.is_map(kind):
        (key,) = comparable([Column("key", kind.key_type), args[1]])[1:]
        return Call(
            "map_extract_value", (implicit_cast(args[0], pa.map_(key.type, kind.item_type)), key), kind.item_type
        )
    if kind == TEXT:
        return Call("substring", (*converted(name, args, (TEXT, BIGINT)), literal(1, BIGINT)), TEXT)
    if name == "map_extract_value" and kind != NULL:
        raise wrong_types(name, args)
    lists = as_list(name, args)
    return Call("list_extract", converted(name, (lists, args[1]), (lists.type, BIGINT)), lists.type.value_type)


def run_extract(call: Call, args: Sequence[Value]) -> pa.Array:
    lists = Lists.of(args[0], rows := row_count(args))
    return lists.at(np.arange(rows), _from_start(args[1], lists) - 1)


def _from_start(positions: Value, lists: Lists) -> Array:
    """Returns positions that count from the start, with 0 for NULL."""
    given = np.clip(values(repeated(positions, len(lists.lengths)).fill_null(0), np.int64), -_FAR, _FAR)
    return np.where(given < 0, given + lists.lengths + 1, given)


def bind_slice(name: str, args: Sequence[Expr]) -> Expr:
    if args[0].type == TEXT:
        raise UnsupportedError("A slice of text is not supported: use SUBSTRING")
    lists = as_list(name, args)
    return Call(name, converted(name, (lists, *args[1:]), (lists.type, BIGINT, BIGINT)), lists.type)


def run_slice(call: Call, args: Sequence[Value]) -> pa.Array:
    lists = Lists.of(args[0], row_count(args))
    skipped = np.maximum(_from_start(args[1], lists) - 1, 0)
    first, last = (flags(repeated(end, len(skipped)).is_valid()) for end in args[1:])
    valid = lists.valid & first & last
    lengths = np.maximum(np.clip(_from_start(args[2], lists), 0, lists.lengths) - skipped, 0) * valid
    rows, positions = rows_and_positions(lengths)
    return list_array(lengths, lists.at(rows, positions + skipped[rows]), valid)


def bind_concat(name: str, args: Sequence[Expr]) -> Expr:
    kind = common_type(*(as_list(name, [arg]).type for arg in args))
    return Call(name, tuple(cast_all(args, kind)), kind)


def run_concat(call: Call, args: Sequence[Value]) -> pa.Array:
    """Computes LIST_CONCAT, which takes a NULL for an empty list, and `||`, which gives NULL."""
    parts = [Lists.of(arg, row_count(args)) for arg in args]
    before = np.cumsum([0, *(len(part.items) for part in parts[:-1])])
    starts = np.stack([part.starts for part in parts], axis=1) + before
    lengths = np.stack([part.lengths for part in parts], axis=1)
    stretches, positions = rows_and_positions(lengths.ravel())
    items = pa.concat_arrays([part.items for part in parts]).take(starts.ravel()[stretches] + positions)
    is_valid = np.all if call.name == "strict_list_concat" else np.any
    return list_array(lengths.sum(axis=1), items, is_valid([part.valid for part in parts], axis=0))


def bind_contains(name: str, args: Sequence[Expr]) -> Expr:
    lists = as_list(name, args)
    item, wanted = comparable([Column("item", lists.type.value_type), args[1]])
    lists = implicit_cast(lists, pa.large_list(item.type))
    if isinstance(lists, Literal) and lists.scalar.is_valid and len(members := lists.scalar.values.drop_null()):
        return comparison.bind_in("in", [wanted, *(TypedLiteral.of(member, item.type) for member in members)])
    return Call(name, (lists, wanted), BOOLEAN)


def run_contains(call: Call, args: Sequence[Value]) -> pa.Array:
    """Tells whether each list has the value. An empty list has none, not even NULL."""
    lists = Lists.of(args[0], rows := row_count(args))
    is_known = lists.valid & (flags(repeated(args[1], rows).is_valid()) | (lists.lengths == 0))
    return pa.array(_found(lists, lists.flattened(), args[1], call.args[1].type) >= 0, mask=~is_known)


def run_map_extract(call: Call, args: Sequence[Value]) -> pa.Array:
    maps = Lists.of(args[0], row_count(args))
    keys, items = maps.flattened().flatten()
    found = _found(maps, keys, args[1], call.args[1].type)
    return items.take(pa.array(found, mask=found < 0))


def _found(lists: Lists, items: pa.Array, wanted: Value, kind: pa.DataType) -> Array:
    """Returns for each row the number, among the flattened `items`, of its first that equals `wanted`, or -1."""
    rows = np.repeat(np.arange(len(lists.lengths)), lists.lengths)
    found = np.full(len(lists.lengths), -1)
    if len(rows) and kind != NULL:
        equal = comparison.compare("=", items, wanted.take(rows) if isinstance(wanted, pa.Array) else wanted, kind)
        matches = np.flatnonzero(flags(equal))
        owners, firsts = np.unique(rows[matches], return_index=True)
        found[owners] = matches[firsts]
    return found
