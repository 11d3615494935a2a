"""Defines the engine's types, which are Arrow's without the differences that concern only storage.

An array in a batch has an *engine type*. A column or an expression has a *logical type*, which is the same except where
values mean more than their storage says. A `LogicalType` then stands in that place, and no function takes it for
its storage.
"""

from __future__ import annotations

import json
from collections.abc import Callable

import cloudpickle
import pyarrow as pa

NULL = pa.null()
BOOLEAN = pa.bool_()
INTEGER = pa.int32()
BIGINT = pa.int64()
DOUBLE = pa.float64()
TEXT = pa.large_string()
BLOB = pa.large_binary()
DATE = pa.date32()
TIMESTAMP = pa.timestamp("us")
INTERVAL = pa.month_day_nano_interval()
MAX_PRECISION = 38
HUGEINT = pa.decimal128(MAX_PRECISION, 0)
MOMENTS = pa.struct({"count": BIGINT, "mean": DOUBLE, "squared_deviations": DOUBLE})

UNIT_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}

# These are names of extension types. Arrow has none for the first two, which are Parquet's.
UTC_TIME_NAME = "parquet.utc_time"
BSON_NAME = "parquet.bson"
VARIANT_NAME = "arrow.parquet.variant"
GEOMETRY_NAME = "geoarrow.wkb"
_NAME, _PARAMETERS = b"ARROW:extension:name", b"ARROW:extension:metadata"


def engine_type(declared: pa.DataType) -> pa.DataType:
    """Returns the type of the arrays that the engine holds for a column that a table declares as `declared`."""
    kind = pa.types
    if kind.is_dictionary(declared) or kind.is_run_end_encoded(declared):
        return engine_type(declared.value_type)
    if declared == pa.bool8():
        return BOOLEAN
    if isinstance(declared, pa.BaseExtensionType):
        return engine_type(declared.storage_type)
    if kind.is_string(declared) or kind.is_string_view(declared):
        return TEXT
    if kind.is_binary(declared) or kind.is_binary_view(declared) or kind.is_fixed_size_binary(declared):
        return BLOB
    if kind.is_decimal(declared) and 0 <= declared.scale <= declared.precision <= MAX_PRECISION:
        return pa.decimal128(declared.precision, declared.scale)
    if kind.is_float16(declared):
        return pa.float32()
    if kind.is_date64(declared):
        return DATE
    if kind.is_time32(declared):
        return pa.time64("us")
    if kind.is_nested(declared):
        return _nested(declared, lambda field: pa.field(field.name, engine_type(field.type)))
    return declared


def _nested(declared: pa.DataType, convert: Callable[[pa.Field], pa.Field]) -> pa.DataType:
    """Returns a nested type in the engine's layout, with `convert` applied to its fields."""
    if pa.types.is_struct(declared):
        return pa.struct(map(convert, declared))
    if pa.types.is_map(declared):
        key, item = convert(declared.key_field), convert(declared.item_field)
        return pa.map_(key.with_name("key").with_nullable(False), item.with_name("value"))
    if pa.types.is_union(declared):
        return pa.union(list(map(convert, declared)), declared.mode, declared.type_codes)
    return pa.large_list(convert(declared.value_field))


class LogicalType(pa.ExtensionType):  # type: ignore[misc]
    """Stands for an Arrow extension type, whether or not this process has its class. It never leaves the plan.

    Two are equal if their names, parameters and values' types are. `declared` is how a result presents it.
    """

    def __init__(self, declared: pa.Field) -> None:
        self.declared = bare_field(declared)
        kind, metadata = declared.type, declared.metadata or {}
        if isinstance(kind, pa.BaseExtensionType):
            self.name, values = kind.extension_name, kind.storage_type
            # Arrow's own types show their parameters only in their text.
            is_python = isinstance(kind, pa.ExtensionType)
            shown = str(kind).removeprefix(f"extension<{self.name}").removesuffix(">")
            self.parameters = kind.__arrow_ext_serialize__() if is_python else shown.encode()
        else:
            self.name, values = metadata[_NAME].decode(errors="replace"), kind
            self.parameters = metadata.get(_PARAMETERS, b"")
        self._identity = self.name, self.parameters, logical_type(values)
        super().__init__(engine_type(values), "joinshuffle.logical")

    def __arrow_ext_serialize__(self) -> bytes:
        """Returns the bytes from which Arrow rebuilds the type, in a task or inside a nested type.

        It uses cloudpickle, since a user's class may be a local one.
        """
        return bytes(cloudpickle.dumps(self.declared))

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> LogicalType:
        return cls(cloudpickle.loads(serialized))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LogicalType) and self._identity == other._identity

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._identity)


def tagged(field: pa.Field, name: str, parameters: str = "") -> pa.Field:
    """Marks the field as having an extension type that has no class, in the metadata that Arrow uses for those."""
    return field.with_metadata({_NAME: name, _PARAMETERS: parameters})


def tag_of(field: pa.Field) -> bytes | None:
    """Returns the name of the extension type that the field's metadata records, or None."""
    return (field.metadata or {}).get(_NAME) or None


def bare_field(field: pa.Field) -> pa.Field:
    """Returns the field with only its name, its type, and the metadata that is part of its type."""
    kept = (
        {key: value for key, value in field.metadata.items() if key in (_NAME, _PARAMETERS)} if tag_of(field) else None
    )
    return pa.field(field.name, field.type, metadata=kept)


def logical_type(declared: pa.Field | pa.DataType) -> pa.DataType:
    """Returns the logical type of a column that a table declares as `declared`."""
    field = declared if isinstance(declared, pa.Field) else pa.field("", declared)
    kind = field.type
    if isinstance(kind, LogicalType):
        return kind
    if tag_of(field) or (isinstance(kind, pa.BaseExtensionType) and kind.extension_name != "arrow.bool8"):
        return LogicalType(field)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return logical_type(kind.value_type)
    if pa.types.is_nested(kind):
        return _nested(kind, lambda child: pa.field(child.name, logical_type(child)))
    return engine_type(kind)


def stored(kind: pa.DataType) -> pa.DataType:
    """Returns the engine type of the arrays that hold values of a logical type."""
    if isinstance(kind, LogicalType):
        return kind.storage_type
    return engine_type(kind) if kind.num_fields else kind


def result_field(name: str, kind: pa.DataType) -> pa.Field:
    """Returns the field that presents values of a logical type in a result."""
    if isinstance(kind, LogicalType):
        return kind.declared.with_name(name)
    if pa.types.is_nested(kind):
        return pa.field(name, _nested(kind, lambda child: result_field(child.name, child.type)))
    return pa.field(name, kind)


UUID = logical_type(pa.uuid())
JSON = logical_type(pa.json_())


def _is_named(kind: pa.DataType, name: str) -> bool:
    return isinstance(kind, LogicalType) and kind.name == name


def is_period(kind: pa.DataType) -> bool:
    return _is_named(kind, "pandas.period")


def frequency_of(period: pa.DataType) -> str:
    return str(json.loads(period.parameters)["freq"])


def is_utc_time(kind: pa.DataType) -> bool:
    return _is_named(kind, UTC_TIME_NAME)


def is_ordered(declared: pa.DataType) -> bool:
    """Tells whether it is the type of an ordered categorical."""
    return bool(pa.types.is_dictionary(declared) and declared.ordered)


def is_bytes(kind: pa.DataType) -> bool:
    """Tells whether the values are stored as text or as blobs."""
    return stored(kind) in (TEXT, BLOB)


def is_numeric(kind: pa.DataType) -> bool:
    """Tells whether it is a type of number, including the decimals that the engine carries but cannot compute with."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_comparable(kind: pa.DataType) -> bool:
    """Tells whether values of this type can be keys of a join, a group or a sort."""
    if pa.types.is_nested(kind) and not pa.types.is_union(kind):
        return all(is_comparable(kind.field(index).type) for index in range(kind.num_fields))
    return is_scalar_key(kind)


def is_scalar_key(kind: pa.DataType) -> bool:
    """Tells whether the type is comparable and not nested. Only these have statistics, buckets and Arrow's kernels."""
    if isinstance(kind, LogicalType):  # These types compare and sort exactly as their storage does.
        return kind == UUID or is_period(kind) or is_utc_time(kind)
    if pa.types.is_decimal(kind):
        return pa.types.is_decimal128(kind) and bool(0 <= kind.scale <= kind.precision)
    return not pa.types.is_nested(kind) and kind != INTERVAL


def field_index(struct: pa.DataType, name: str) -> int | None:
    """Returns the position of a struct's field. Its case matters only among fields that differ in nothing else."""
    names = [field.name for field in struct]
    return (
        names.index(name)
        if name in names
        else next((n for n, own in enumerate(names) if own.lower() == name.lower()), None)
    )


_SQL_NAMES = {
    NULL: "NULL",
    BOOLEAN: "BOOLEAN",
    pa.int8(): "TINYINT",
    pa.int16(): "SMALLINT",
    INTEGER: "INTEGER",
    BIGINT: "BIGINT",
    pa.uint8(): "UTINYINT",
    pa.uint16(): "USMALLINT",
    pa.uint32(): "UINTEGER",
    pa.uint64(): "UBIGINT",
    pa.float32(): "FLOAT",
    DOUBLE: "DOUBLE",
    TEXT: "VARCHAR",
    BLOB: "BLOB",
    DATE: "DATE",
    INTERVAL: "INTERVAL",
}
_LOGICAL_NAMES = {
    UUID.name: "UUID",
    JSON.name: "JSON",
    UTC_TIME_NAME: "TIMETZ",
    BSON_NAME: "BSON",
    VARIANT_NAME: "VARIANT",
    GEOMETRY_NAME: "GEOMETRY",
}
_SHOWN_PARAMETERS = 80  # Parameters are cut to this many characters, since a geometry's may be pages long.


def sql_name(kind: pa.DataType) -> str:
    """Returns the type's name as a user would write it in a CAST, or else as its library calls it."""
    if is_period(kind):
        return f"period[{frequency_of(kind)}]"
    if isinstance(kind, LogicalType):
        parameters = kind.parameters.decode(errors="replace")[:_SHOWN_PARAMETERS]
        return _LOGICAL_NAMES.get(kind.name, str(kind.name)) + ("" if parameters == "{}" else parameters)
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision}, {kind.scale})"
    if pa.types.is_timestamp(kind):
        return "TIMESTAMPTZ" if kind.tz else "TIMESTAMP"
    if pa.types.is_time(kind):
        return "TIME"
    if pa.types.is_duration(kind):
        return "INTERVAL"
    if pa.types.is_large_list(kind):
        return f"{sql_name(kind.value_type)}[]"
    if pa.types.is_struct(kind):
        return f"STRUCT({', '.join(f'{field.name} {sql_name(field.type)}' for field in kind)})"
    if pa.types.is_map(kind):
        return f"MAP({sql_name(kind.key_type)}, {sql_name(kind.item_type)})"
    return _SQL_NAMES.get(kind) or str(result_field("", kind).type)
