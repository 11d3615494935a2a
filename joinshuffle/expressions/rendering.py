"""Renders expressions as text, in the manner of Apache Doris's plans."""

import math

import pyarrow as pa

from joinshuffle.common.quoting import quoted_text
from joinshuffle.errors import UnsupportedError
from joinshuffle.expressions.casts import to_text
from joinshuffle.expressions.values.domains import exact_value, is_number
from joinshuffle.plan.expressions import Column, Expr, Literal, Procedure
from joinshuffle.plan.types import BOOLEAN, TEXT, sql_name

_OPERATORS = frozenset(("=", "<>", "<", "<=", ">", ">=", "<=>", "and", "or", "+", "-", "*", "/", "//", "%", "||"))
_SHOWN_ITEMS = 20


def render(expression: Expr) -> str:
    if isinstance(expression, Column):
        return expression.name if expression.table is None else f"{expression.table}.{expression.name}"
    if isinstance(expression, Procedure):
        return expression.label
    if isinstance(expression, Literal):
        return _constant(expression.scalar, expression.type)
    name = expression.name
    args = list(map(render, expression.args))
    match name:
        case _ if name in _OPERATORS:
            return "(" + f" {name.upper()} ".join(args) + ")"
        case "not":
            return f"(NOT {args[0]})"
        case "negate":
            return f"(- {args[0]})"
        case "is_null":
            return f"({args[0]} IS NULL)"
        case "in":
            return f"({args[0]} IN ({', '.join(args[1:])}))"
        case "like" | "ilike":
            return f"({args[0]} {name.upper()} {' ESCAPE '.join(args[1:])})"
        case "cast" | "try_cast":
            return f"{name}({args[0]} as {sql_name(expression.type)})"
        case "by_value":
            return f"cast({args[0]} as {sql_name(expression.type)})"
        case "case":
            branches = (f"WHEN {when} THEN {then}" for when, then in zip(args[:-1:2], args[1::2], strict=True))
            return f"CASE {' '.join(branches)} ELSE {args[-1]} END"
        case "single_row" | "nan_to_null":
            return args[0]
        case "procedure":
            return f"{args[0]}({', '.join(args[1:])})"
        case "category_position" | "category_at":
            return f"{name}({args[0]})"
        case "struct_extract":
            return f"{args[0]}.{args[1][1:-1]}"
        case "list_extract" | "map_extract_value":
            return f"{args[0]}[{args[1]}]"
        case "list_value":
            return f"[{', '.join(args)}]"
        case "struct_pack":
            return "{" + ", ".join(f"{key}: {value}" for key, value in zip(args[::2], args[1::2], strict=True)) + "}"
        case "strict_list_concat":
            return f"({' || '.join(args)})"
        case "interval":
            return f"INTERVAL ({args[0]}) {args[1][1:-1].upper()}"
    return f"{name}({', '.join(args)})"


def _constant(scalar: pa.Scalar, kind: pa.DataType) -> str:
    if not scalar.is_valid:
        return "NULL"
    if kind == TEXT:
        return quoted_text(str(scalar.as_py()))
    if pa.types.is_decimal(kind):
        return f"{scalar.as_py():f}"
    if pa.types.is_large_list(kind):
        shown = [_constant(item, kind.value_type) for item in scalar.values[:_SHOWN_ITEMS]]
        return f"[{', '.join(shown)}{', ...' if len(scalar) > _SHOWN_ITEMS else ''}]"
    if pa.types.is_struct(kind):
        fields = (f"{quoted_text(field.name)}: {_constant(scalar[at], field.type)}" for at, field in enumerate(kind))
        return "{" + ", ".join(fields) + "}"
    if kind == BOOLEAN:
        return str(scalar.as_py()).upper()
    if not to_text.can_spell(kind) or (is_number(kind) and math.isfinite(scalar.as_py())):
        return str(scalar.as_py())
    try:
        return f"{sql_name(kind)} '{to_text.spell(pa.repeat(scalar, 1), kind)[0]}'"
    except UnsupportedError:
        return f"({sql_name(kind)} '1970-01-01' + INTERVAL {math.floor(exact_value(scalar))} SECOND)"
