"""This module lists the types that a CAST may name, with DuckDB's meanings."""

import pyarrow as pa
from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from joinshuffle.errors import Error
from joinshuffle.plan import types
from joinshuffle.sql.parse.syntax import expect_only, unsupported

# Each key lists one type's names. The first is sqlglot's, for both the token and the type.
_NAMES = {
    "BOOLEAN, BOOL, LOGICAL": types.BOOLEAN,
    "TINYINT, INT1": pa.int8(),
    "SMALLINT, INT2, INT16, SHORT": pa.int16(),
    "INT, INTEGER, INT4, INT32, SIGNED": types.INTEGER,
    "BIGINT, INT8, INT64, LONG": types.BIGINT,
    "INT128, HUGEINT": types.HUGEINT,
    "UTINYINT, UINT8": pa.uint8(),
    "USMALLINT, UINT16": pa.uint16(),
    "UINT, UINTEGER, UINT32": pa.uint32(),
    "UBIGINT, UINT64": pa.uint64(),
    "FLOAT, REAL, FLOAT4": pa.float32(),
    "DOUBLE, DOUBLE PRECISION, FLOAT8": types.DOUBLE,
    "DECIMAL, NUMERIC, DEC": pa.decimal128(18, 3),
    "BIGDECIMAL, NUMBER": pa.decimal128(38, 0),  # NUMBER is Snowflake's name.
    "VARCHAR, TEXT, STRING, CHAR, CHARACTER, CHAR VARYING, CHARACTER VARYING, NVARCHAR, BPCHAR": types.TEXT,
    "VARBINARY, BLOB, BYTEA, BINARY": types.BLOB,
    "DATE": types.DATE,
    "TIME, TIME WITHOUT TIME ZONE": pa.time64("us"),
    "TIMESTAMP, DATETIME, TIMESTAMP_US, TIMESTAMP WITHOUT TIME ZONE": types.TIMESTAMP,
    "TIMESTAMP_S": pa.timestamp("s"),
    "TIMESTAMP_MS": pa.timestamp("ms"),
    "TIMESTAMP_NS": pa.timestamp("ns"),
    "TIMESTAMPTZ, TIMESTAMP WITH TIME ZONE": pa.timestamp("us", "UTC"),
    "INTERVAL": types.INTERVAL,
    "UUID": types.UUID,
}
_TYPES = {names.split(", ")[0]: kind for names, kind in _NAMES.items()}
TYPE_TOKENS = {name: TokenType[names.split(", ")[0]] for names in _NAMES for name in names.split(", ")}

_FLOAT_BITS = 24


def arrow_type(node: exp.DataType) -> pa.DataType:
    expect_only(node, "this", "expressions", "nested")
    if node.this is exp.DType.ARRAY:
        return pa.large_list(arrow_type(node.expressions[0]))
    if not isinstance(node.this, exp.DType) or node.this.name not in _TYPES:
        raise unsupported("this form of the type in a CAST")
    name = node.this.name
    kind = _TYPES[name]
    if not all(parameter.name.isdecimal() and not parameter.expression for parameter in node.expressions):
        raise Error(f"the parameters of {name} must be whole numbers")
    match name, [int(parameter.name) for parameter in node.expressions]:
        case (_, []) | ("VARCHAR", [_]):  # As in DuckDB, a length is not enforced.
            return kind
        case "DECIMAL" | "BIGDECIMAL", [precision]:
            return _decimal(precision, 0)
        case "DECIMAL" | "BIGDECIMAL", [precision, scale]:
            return _decimal(precision, scale)
        case "FLOAT", [bits]:
            return kind if bits <= _FLOAT_BITS else types.DOUBLE
    raise unsupported(f"the type {name}({', '.join(parameter.name for parameter in node.expressions)})")


def _decimal(precision: int, scale: int) -> pa.DataType:
    if not 1 <= precision <= types.MAX_PRECISION or scale > precision:
        raise Error(
            f"DECIMAL({precision}, {scale}) is not a type: "
            f"the precision must be from 1 to {types.MAX_PRECISION}, and no less than the scale"
        )
    return pa.decimal128(precision, scale)
