"""Implements + - * / // % and negation. Integers and decimals never wrap: overflow is an error."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.errors import Error
from joinshuffle.expressions.casts.coercion import FLOAT, adapt_literals, cast_all, common_type, implicit_cast
from joinshuffle.expressions.functions.temporal import time_arithmetic
from joinshuffle.expressions.values import decimals
from joinshuffle.expressions.values.domains import is_decimal, is_number, is_span, is_whole, scale, whole_digits
from joinshuffle.expressions.values.literals import literal, null, written_integer
from joinshuffle.expressions.values.remainders import remainder
from joinshuffle.expressions.values.vectors import Value, wrong_types
from joinshuffle.plan.expressions import Call, Expr, Literal
from joinshuffle.plan.types import BIGINT, DOUBLE, HUGEINT, INTERVAL, MAX_PRECISION, NULL

_INTEGER_KERNELS = {
    "+": pc.add_checked,
    "-": pc.subtract_checked,
    "*": pc.multiply_checked,
    "//": pc.divide_checked,
    "%": remainder,
}
_FLOAT_KERNELS = {"+": pc.add, "-": pc.subtract, "*": pc.multiply, "/": pc.divide, "//": pc.divide, "%": remainder}


def bind(name: str, args: Sequence[Expr]) -> Expr:
    types = [arg.type for arg in args]
    if any(pa.types.is_temporal(kind) for kind in types):
        return time_arithmetic.bind(name, args)
    if not all(kind == NULL or is_number(kind) for kind in types):
        raise wrong_types(name, args)
    if not any(is_decimal(kind) and kind != HUGEINT for kind in types):
        args = adapt_literals(args)
        types = [arg.type for arg in args]
    kind = common_type(*types)
    if name == "/" or (name == "//" and not is_whole(kind)):
        kind = FLOAT if kind == FLOAT else DOUBLE
    elif NULL in types:
        return null(BIGINT if kind == NULL else kind)
    elif is_decimal(kind) and name != "//":
        return _bind_decimal(name, args)
    elif pa.types.is_integer(kind) and kind not in types:
        kind = BIGINT  # One operand is signed and the other unsigned.
    return Call(name, tuple(cast_all(args, kind)), kind)


def _bind_decimal(name: str, args: Sequence[Expr]) -> Expr:
    wholes = [_whole_digits(arg) for arg in args]
    scales = [scale(arg.type) for arg in args]
    if name == "*":
        if sum(scales) > MAX_PRECISION:
            raise Error(f"Overflow: the product needs {sum(scales)} decimal places; cast a factor to DOUBLE")
        kind = _decimal(sum(wholes), sum(scales))
    else:
        scales = [max(scales)] * 2
        kind = _decimal(max(wholes) + (name != "%"), scales[0])
    if all(is_whole(arg.type) for arg in args):
        kind = HUGEINT
    operands = map(implicit_cast, args, map(_decimal, wholes, scales))
    return Call(name, tuple(operands), kind)


def _whole_digits(operand: Expr) -> int:
    integer = written_integer(operand)
    return whole_digits(operand.type) if integer is None else len(str(abs(integer)))


def _decimal(whole: int, places: int) -> pa.DataType:
    return pa.decimal128(min(whole + places, MAX_PRECISION), places)


def run(call: Call, args: Sequence[Value]) -> pa.Array:
    left, right = args
    if any(pa.types.is_temporal(arg.type) for arg in args):
        return time_arithmetic.run(call, args)
    if _refuses_zero(call):
        zero = pc.equal(right, pa.scalar(0, right.type))
        if pc.and_(zero, pc.is_valid(left)).true_count:
            raise ZeroDivisionError
    if pa.types.is_floating(call.type):
        return _FLOAT_KERNELS[call.name](left, right)
    if pa.types.is_decimal(call.type):
        return decimals.combine(call.name, left, right, call.type)
    return _INTEGER_KERNELS[call.name](left, right)


def _refuses_zero(call: Call) -> bool:
    return call.name == "//" or (call.name == "%" and not pa.types.is_floating(call.type))


def can_fail(call: Call) -> bool:
    if _refuses_zero(call):
        divisor = call.args[1]
        return not isinstance(divisor, Literal) or divisor.scalar.as_py() in (0, -1)
    if pa.types.is_decimal(call.type):
        return bool(call.type.precision == MAX_PRECISION)
    return not pa.types.is_floating(call.type)


def bind_negate(name: str, args: Sequence[Expr]) -> Expr:
    (operand,) = args
    if operand.type == NULL:
        return null(BIGINT)
    if (integer := written_integer(operand)) is not None:
        return literal(-integer)
    if is_span(operand.type):
        operand = implicit_cast(operand, INTERVAL)
    elif not is_number(operand.type):
        raise wrong_types("-", args)
    return Call(name, (operand,), operand.type)


def run_negate(call: Call, args: Sequence[Value]) -> pa.Array:
    (operand,) = args
    if call.type == INTERVAL:
        return time_arithmetic.multiplied(operand, pa.scalar(-1, BIGINT))
    if pa.types.is_decimal(call.type):
        return decimals.negated(operand, call.type)
    if pa.types.is_floating(call.type):
        return pc.negate(operand)
    return pc.subtract_checked(pa.scalar(0, call.type), operand)
