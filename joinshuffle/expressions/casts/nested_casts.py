"""Casts lists, maps and structs by casting their parts. The fields of structs are matched by name, in any case."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from joinshuffle.columns.encodings import plain
from joinshuffle.columns.list_parts import Lists, list_array
from joinshuffle.plan.types import NULL, field_index, stored

_Pair = tuple[pa.DataType, pa.DataType]


def are_alike(first: pa.DataType, second: pa.DataType) -> bool:
    """Tells whether both are lists, or both maps, or both structs whose fields can be told apart by name."""
    if pa.types.is_struct(first) and pa.types.is_struct(second):
        return all(len({field.name.lower() for field in kind}) == kind.num_fields for kind in (first, second))
    return any(is_kind(first) and is_kind(second) for is_kind in (pa.types.is_large_list, pa.types.is_map))


def combined(
    first: pa.DataType, second: pa.DataType, common: Callable[[pa.DataType, pa.DataType], pa.DataType]
) -> pa.DataType:
    """Returns the common type of two alike types. A struct has the fields of both."""
    if pa.types.is_large_list(first):
        return pa.large_list(common(first.value_type, second.value_type))
    if pa.types.is_map(first):
        return pa.map_(common(first.key_type, second.key_type), common(first.item_type, second.item_type))
    shared = [(field.name, common(field.type, _field_type(second, field.name))) for field in first]
    return pa.struct([*shared, *(field for field in second if field_index(first, field.name) is None)])


def parts(source: pa.DataType, target: pa.DataType) -> list[_Pair]:
    """Returns the source and target types of the casts that make up a cast between two alike types."""
    if pa.types.is_struct(target):
        return [(_field_type(source, field.name), field.type) for field in target]
    if pa.types.is_map(target):
        return [(source.key_type, target.key_type), (source.item_type, target.item_type)]
    return [(source.value_type, target.value_type)]


def _field_type(struct: pa.DataType, name: str) -> pa.DataType:
    index = field_index(struct, name)
    return NULL if index is None else struct.field(index).type


def converted(
    array: pa.Array,
    source: pa.DataType,
    target: pa.DataType,
    convert: Callable[[pa.Array, pa.DataType, pa.DataType], pa.Array],
) -> pa.Array:
    def each(children: list[pa.Array]) -> list[pa.Array]:
        return [
            child if old == new else plain(convert(child, old, new), new)
            for child, (old, new) in zip(children, parts(source, target), strict=True)
        ]

    if pa.types.is_struct(target):
        fields, found = array.flatten(), (field_index(source, field.name) for field in target)
        children = each([pa.nulls(len(array)) if index is None else fields[index] for index in found])
        return pa.StructArray.from_arrays(children, fields=list(stored(target)), mask=array.is_null())
    lists = Lists.of(array, len(array))
    if pa.types.is_large_list(target):
        return list_array(lists.lengths, each([lists.flattened()])[0], lists.valid)
    # A NULL offset makes a NULL map.
    offsets = pa.array(np.append(0, np.cumsum(lists.lengths)), pa.int32(), mask=np.append(~lists.valid, False))
    return pa.MapArray.from_arrays(offsets, *each(lists.flattened().flatten()))
