"""Implements GREATEST and LEAST, which skip NULLs."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.library_versions import if_else
from joinshuffle.errors import UnsupportedError
from joinshuffle.expressions.casts.coercion import unify
from joinshuffle.expressions.functions.logical.comparison import compare
from joinshuffle.expressions.values import decimals
from joinshuffle.expressions.values.domains import is_decimal
from joinshuffle.expressions.values.vectors import Value, as_arrays, is_true
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.types import NULL, is_comparable, sql_name


def bind(name: str, args: Sequence[Expr]) -> Expr:
    args = unify(args)
    kind = args[0].type
    if not is_comparable(kind):
        raise UnsupportedError(f"{name.upper()} of values of type {sql_name(kind)} is not supported")
    return args[0] if kind == NULL else Call(name, tuple(args), kind)


def run(call: Call, args: Sequence[Value]) -> pa.Array:
    best, *others = as_arrays(decimals.aligned(args, call.type) if is_decimal(call.type) else args)
    for other in others:
        better = is_true(compare(">" if call.name == "greatest" else "<", other, best, call.type))
        best = if_else(pc.or_(better, best.is_null()), other, best)
    return best
