"""Work out a table's schema from those of its parts."""

from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa

from joinshuffle.errors import Error
from joinshuffle.plan.types import (
    DOUBLE,
    MAX_PRECISION,
    UNIT_DIGITS,
    LogicalType,
    bare_field,
    logical_type,
    result_field,
    sql_name,
    tag_of,
)


def checked_schema(schema: pa.Schema, origin: str) -> pa.Schema:
    """Return the schema with names and types only. It must have columns, and repeat no name."""
    if not schema.names:
        raise Error(f"{origin} has no columns")
    for name, count in Counter(schema.names).items():
        if count > 1:
            raise Error(f"{origin} has a duplicate column name: {name}")
    return pa.schema([_with_classes(bare_field(field)) for field in schema])


def _with_classes(field: pa.Field) -> pa.Field:
    """Give the extension types that only metadata names their classes, if this process has them."""
    if not (tags := list(_tags(field))):
        return field
    if any(tag.startswith(b"pandas.") for tag in tags):
        import pandas.core.arrays.arrow.extension_types  # noqa: F401  (pandas registers its types only on first use)
    try:
        return bare_field(pa.ipc.read_schema(pa.schema([field]).serialize()).field(0))
    except (ValueError, KeyError) as problem:
        raise Error(f"column {field.name} is not of the extension type that its metadata names: {problem}") from None


def _tags(field: pa.Field) -> Iterator[bytes]:
    if tag := tag_of(field):
        yield tag
    for index in range(field.type.num_fields):
        yield from _tags(field.type.field(index))


def united_schema(files: Iterable[tuple[str, pa.Schema]]) -> pa.Schema:
    """Return every column of every file, in a type that holds all its values. A file that lacks one gives NULLs."""
    fields: dict[str, pa.Field] = {}
    previous = None
    for path, schema in files:
        # Schemas are compared as bytes, since equal ones may still differ in the parameters of their extension types.
        if (serialized := schema.remove_metadata().serialize().to_pybytes()) == previous:
            continue
        previous = serialized
        absent = {name.casefold(): name for name in fields.keys() - set(schema.names)}
        for field in checked_schema(schema, path):
            if field.name not in fields and (other := absent.get(field.name.casefold())):
                raise Error(f"column {field.name} of {path} is spelled {other} in the files before it")
            known = fields.get(field.name, field)
            if (wider := _wider_field(known, field)) is None:
                raise Error(
                    f"column {field.name} is {_type_name(field)} in {path}, "
                    f"but {_type_name(known)} in the files before it"
                )
            fields[field.name] = wider
    return pa.schema(fields.values())


def _type_name(field: pa.Field) -> str:
    kind = logical_type(field)
    return sql_name(kind) if isinstance(kind, LogicalType) else str(field.type)


def _wider_field(first: pa.Field, second: pa.Field) -> pa.Field | None:
    if first is second or pa.types.is_null(second.type):
        return first
    if pa.types.is_null(first.type):
        return second
    kinds = logical_type(first), logical_type(second)
    if kinds[0] == kinds[1] and first.type == second.type:
        return first
    return None if (kind := _wider(*kinds)) is None else result_field(first.name, kind)


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """Return a type for the values of both types, or None if there is none.

    Reading checks each cast, so the rare value that does not fit (2**53 + 1 as a double) is an error there.
    """
    pair = first, second
    if first == second:
        return first
    if all(map(pa.types.is_integer, pair)):
        return _wider_integer(first, second)
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in pair):
        return DOUBLE
    if all(pa.types.is_integer(kind) or pa.types.is_decimal128(kind) for kind in pair):
        return _wider_decimal(first, second)
    instants = all(map(pa.types.is_timestamp, pair)) and (first.tz is None) == (second.tz is None)
    if instants or all(map(pa.types.is_duration, pair)) or all(map(pa.types.is_time, pair)):
        return max(pair, key=lambda kind: UNIT_DIGITS[kind.unit])
    return None


def _wider_integer(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if pa.types.is_signed_integer(first) == pa.types.is_signed_integer(second):
        return first if first.bit_width > second.bit_width else second
    bits = max(kind.bit_width * (1 if pa.types.is_signed_integer(kind) else 2) for kind in (first, second))
    return pa.type_for_alias(f"int{bits}") if bits <= 64 else _wider_decimal(first, second)


def _wider_decimal(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    left, right = (
        pa.decimal128(len(str(2**kind.bit_width)), 0) if pa.types.is_integer(kind) else kind for kind in (first, second)
    )
    scale = max(left.scale, right.scale)
    precision = max(left.precision - left.scale, right.precision - right.scale) + scale
    return pa.decimal128(precision, scale) if precision <= MAX_PRECISION else None
