"""Implements functions of numbers. Outside its domain a function of DOUBLEs gives NaN or infinity, never an error."""

import contextlib
import math
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.encodings import from_values, plain
from joinshuffle.columns.library_versions import if_else
from joinshuffle.columns.views import values
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions.casts.coercion import implicit_cast
from joinshuffle.expressions.casts.conversion import cast
from joinshuffle.expressions.functions.signatures import converted
from joinshuffle.expressions.values.domains import is_instant, is_number
from joinshuffle.expressions.values.literals import literal
from joinshuffle.expressions.values.vectors import Value, null_where_any, wrong_types
from joinshuffle.plan.expressions import Call, Expr, Literal
from joinshuffle.plan.types import BIGINT, BOOLEAN, DOUBLE, MAX_PRECISION, NULL

_TINYINT = pa.int8()

OF_ONE_DOUBLE: dict[str, Callable[[pa.Array], pa.Array]] = {
    "sqrt": pc.sqrt,
    "cbrt": lambda array: from_values(np.cbrt(values(array.fill_null(0), np.float64)), DOUBLE, array),
    "exp": pc.exp,
    "ln": pc.ln,
    "log2": pc.log2,
    "log10": pc.log10,
    "sin": pc.sin,
    "cos": pc.cos,
    "tan": pc.tan,
    "asin": pc.asin,
    "acos": pc.acos,
    "atan": pc.atan,
}
TESTS = {"isnan": pc.is_nan, "isinf": pc.is_inf, "isfinite": pc.is_finite}


def run_of_one_double(call: Call, args: Sequence[Value]) -> pa.Array:
    return OF_ONE_DOUBLE[call.name](args[0])


def run_log(call: Call, args: Sequence[Value]) -> pa.Array:
    logarithm = pc.log10(args[-1])
    return logarithm if len(args) == 1 else pc.divide(logarithm, pc.log10(args[0]))


def run_div0(call: Call, args: Sequence[Value]) -> pa.Array:
    is_zero = pc.equal(args[1], 0.0)
    quotient = pc.divide(args[0], if_else(is_zero, 1.0, args[1]))
    return null_where_any(args, if_else(is_zero, 0.0, quotient))


def bind_to_number(name: str, args: Sequence[Expr]) -> Expr:
    given = [arg.scalar.as_py() if isinstance(arg, Literal) else None for arg in args[1:]]
    precision, scale = given[0] if given else MAX_PRECISION, given[1] if len(given) > 1 else 0
    if type(precision) is not int or type(scale) is not int:
        raise UnsupportedError("TO_NUMBER takes a precision and a scale as whole constants, and no format")
    if not 1 <= precision <= MAX_PRECISION or not 0 <= scale <= precision:
        raise Error(f"The precision of TO_NUMBER must be from 1 to {MAX_PRECISION}, and its scale from 0 to that")
    return cast(args[0], pa.decimal128(precision, scale))


def bind_pi(name: str, args: Sequence[Expr]) -> Expr:
    return literal(math.pi)


def bind_test(name: str, args: Sequence[Expr]) -> Expr:
    if name != "isnan" and is_instant(args[0].type):
        return Call(name, tuple(args), BOOLEAN)
    return Call(name, converted(name, args, [DOUBLE]), BOOLEAN)


def run_test(call: Call, args: Sequence[Value]) -> pa.Array:
    if is_instant(args[0].type):  # Arrow has no infinite dates.
        return null_where_any(args, pa.repeat(call.name == "isfinite", len(args[0])))
    return TESTS[call.name](args[0])


def number_argument(name: str, args: Sequence[Expr]) -> Expr:
    """Returns the first argument, which must be a number of any type. An untyped NULL becomes a BIGINT."""
    if args[0].type != NULL and not is_number(args[0].type):
        raise wrong_types(name, args)
    return implicit_cast(args[0], BIGINT) if args[0].type == NULL else args[0]


def bind_abs(name: str, args: Sequence[Expr]) -> Expr:
    number = number_argument(name, args)
    return Call(name, (number,), number.type)


def abs_can_fail(call: Call) -> bool:
    return bool(pa.types.is_signed_integer(call.type))


def run_abs(call: Call, args: Sequence[Value]) -> pa.Array:
    if not pa.types.is_decimal(call.type):
        return pc.abs_checked(args[0])
    with contextlib.suppress(pa.ArrowInvalid):
        return pc.abs_checked(args[0])
    return pc.abs(plain(args[0], call.type))


def bind_sign(name: str, args: Sequence[Expr]) -> Expr:
    return Call(name, (number_argument(name, args),), _TINYINT)


def run_sign(call: Call, args: Sequence[Value]) -> pa.Array:
    zero = pa.scalar(0, args[0].type)
    return pc.subtract(pc.greater(args[0], zero).cast(_TINYINT), pc.less(args[0], zero).cast(_TINYINT))
