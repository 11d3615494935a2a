"""Find a table's fields in a file that was written before they were renamed, added or widened."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from joinshuffle.columns.boundary import offsets_and_items, to_plain
from joinshuffle.plan.types import engine_type, is_bytes, is_numeric, logical_type, sql_name

FIELD_ID = b"PARQUET:field_id"

Converter = Callable[[pa.Array], pa.Array]


class Identity(NamedTuple):
    """This says how files know a field: by its id if they have ids, and otherwise by one of its names."""

    id: int | None
    names: tuple[str, ...]
    default: pa.Scalar | None = None  # its value in the files that lack it, if that is not NULL


@dataclass(frozen=True)
class MappedField:
    field: pa.Field  # as the table has it
    identity: Identity
    children: tuple[MappedField, ...]  # a struct's fields, a list's item, or a map's key and value

    @staticmethod
    def of(field: pa.Field, identify: Callable[[pa.Field], Identity]) -> MappedField:
        """Leaves out the format's metadata, which would otherwise reach results and the files written from them."""
        kind = field.type
        children = tuple(MappedField.of(child, identify) for child in _children(kind))
        fields = [child.field for child in children]
        if pa.types.is_struct(kind):
            kind = pa.struct(fields)
        elif pa.types.is_map(kind):
            kind = pa.map_(*(child.type for child in fields))
        elif children:
            kind = pa.list_(fields[0].type)
        return MappedField(pa.field(field.name, kind), identify(field), children)


def _children(kind: pa.DataType) -> list[pa.Field]:
    if pa.types.is_map(kind):
        return [kind.key_field, kind.item_field]
    return [kind.field(index) for index in range(kind.num_fields)]


def positions_in(stored: Sequence[pa.Field], wanted: Sequence[MappedField]) -> list[int | None]:
    """Returns where each wanted field is among a file's or a struct's fields, or None if it is not there."""
    by_id = {int(field.metadata[FIELD_ID]): at for at, field in enumerate(stored) if FIELD_ID in (field.metadata or {})}
    identities = [each.identity for each in wanted]
    if by_id and all(identity.id is not None for identity in identities):
        return [by_id.get(identity.id or 0) for identity in identities]
    if not any(identity.names for identity in identities):
        raise pa.ArrowInvalid("its columns have no field ids, and the table has no names to find them by")
    # Spark ignores letter case, and so may have written a name in another.
    by_name = {spell(field.name): at for spell in (str.casefold, str) for at, field in enumerate(stored)}

    def by_names(names: Sequence[str]) -> int | None:
        spellings = [*names, *map(str.casefold, names)]
        return next((by_name[name] for name in spellings if name in by_name), None)

    return [by_names(identity.names) for identity in identities]


def converter(stored: pa.Field, wanted: MappedField) -> Converter:
    """Returns a function that gives a stored array the engine type of the table's field."""
    found, kind = engine_type(stored.type), engine_type(wanted.field.type)
    if pa.types.is_null(found):
        return partial(to_plain, kind=kind)
    if _family(found) != _family(kind):
        names = (sql_name(logical_type(field)) for field in (stored, wanted.field))
        raise pa.ArrowInvalid("column {} is {} there, but {} in the table".format(wanted.field.name, *names))
    if not wanted.children:
        return partial(to_plain, kind=kind)
    inner = _children(stored.type)
    if pa.types.is_struct(kind):
        places = zip(positions_in(inner, wanted.children), wanted.children, strict=True)
        return partial(_struct, kind, [_member(inner, at, child) for at, child in places])
    converters = [converter(*pair) for pair in zip(inner, wanted.children, strict=True)]
    return partial(_map if pa.types.is_map(kind) else _list, kind, *converters)


def _family(kind: pa.DataType) -> object:
    """Returns what all the types have in common that a format may widen into each other."""
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return pa.types.is_timestamp
    return next((is_one for is_one in (is_numeric, is_bytes) if is_one(kind)), kind.id)


def _member(stored: Sequence[pa.Field], at: int | None, wanted: MappedField) -> Converter:
    if at is not None:
        convert = converter(stored[at], wanted)
        return lambda struct: convert(struct.field(at))
    default, kind = wanted.identity.default, engine_type(wanted.field.type)
    return lambda struct: to_plain(pa.repeat(pa.scalar(None) if default is None else default, len(struct)), kind)


def _struct(kind: pa.DataType, members: Sequence[Converter], array: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays([member(array) for member in members], fields=list(kind), mask=array.is_null())


def _list(kind: pa.DataType, item: Converter, array: pa.Array) -> pa.Array:
    offsets, items = offsets_and_items(array)
    return pa.LargeListArray.from_arrays(offsets, item(items), kind, mask=array.is_null())


def _map(kind: pa.DataType, key: Converter, value: Converter, array: pa.Array) -> pa.Array:
    offsets, pairs = offsets_and_items(array)
    keys, items = key(pairs.field(0)), value(pairs.field(1))
    return pa.MapArray.from_arrays(pa.array(offsets, pa.int32()), keys, items, kind, mask=array.is_null())
