"""The engine's types: Arrow types, less the differences that are only storage."""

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


def engine_type(declared: pa.DataType) -> pa.DataType:
    """The type that the engine computes with for a column that a table declares as `declared`."""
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
    if kind.is_struct(declared):
        return pa.struct([_engine_field(field) for field in declared])
    if kind.is_map(declared):
        return pa.map_(engine_type(declared.key_type), engine_type(declared.item_type))
    if kind.is_union(declared):
        return pa.union([_engine_field(field) for field in declared], declared.mode, declared.type_codes)
    if kind.is_nested(declared) and hasattr(declared, "value_field"):
        return pa.large_list(_engine_field(declared.value_field))
    return declared


def _engine_field(field: pa.Field) -> pa.Field:
    return pa.field(field.name, engine_type(field.type))


def is_bytes(kind: pa.DataType) -> bool:
    return kind in (TEXT, BLOB)


def is_numeric(kind: pa.DataType) -> bool:
    """Also the decimals that the engine only carries."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_comparable(kind: pa.DataType) -> bool:
    """Whether values of this engine type can be keys: of a join, a group or a sort."""
    if pa.types.is_decimal(kind):
        return pa.types.is_decimal128(kind) and bool(0 <= kind.scale <= kind.precision)
    return not pa.types.is_nested(kind) and kind != INTERVAL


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


def sql_name(kind: pa.DataType) -> str:
    """The type as a user would write it in a CAST."""
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision}, {kind.scale})"
    if pa.types.is_timestamp(kind):
        return "TIMESTAMPTZ" if kind.tz else "TIMESTAMP"
    if pa.types.is_time(kind):
        return "TIME"
    if pa.types.is_duration(kind):
        return "INTERVAL"
    return _SQL_NAMES.get(kind, str(kind))
