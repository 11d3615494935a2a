"""Implements the functions that only the planner calls."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.boundary import to_engine
from joinshuffle.columns.encodings import plain
from joinshuffle.errors import Error
from joinshuffle.expressions.functions.signatures import converted
from joinshuffle.expressions.values.vectors import Scope, Value, as_arrays, only_where
from joinshuffle.plan.expressions import Call, Expr, Procedure
from joinshuffle.plan.types import BIGINT


def bind_single_row(name: str, args: Sequence[Expr]) -> Expr:
    """Binds a scalar subquery's value and row count to a call that fails if there was more than one row."""
    value, count = args
    return Call(name, (value, *converted(name, [count], [BIGINT])), value.type)


def run_single_row(call: Call, scope: Scope) -> Value:
    value, count = call.args
    if pc.greater(scope.evaluate(count), 1).true_count:
        raise Error("a scalar subquery returned more than one row")
    return scope.value(value)


def bind_procedure(name: str, args: Sequence[Expr]) -> Expr:
    raise TypeError("A call of a procedure has no type of its own; build it with `procedure_call`")


def procedure_call(procedure: Procedure, args: Sequence[Expr], kind: pa.DataType) -> Call:
    return Call("procedure", (procedure, *args), kind)


def run_procedure(call: Call, args: Sequence[Value]) -> pa.Array:
    procedure, *given = call.args
    assert isinstance(procedure, Procedure)
    arrays = [plain(array, arg.type) for array, arg in zip(as_arrays(args)[1:], given, strict=True)]
    return to_engine(procedure.code(arrays), call.type)


def bind_nan_to_null(name: str, args: Sequence[Expr]) -> Expr:
    return Call(name, tuple(args), args[0].type) if pa.types.is_floating(args[0].type) else args[0]


def run_nan_to_null(call: Call, args: Sequence[Value]) -> pa.Array:
    is_nan = pc.is_nan(args[0])
    return only_where(pc.invert(is_nan), args[0]) if is_nan.true_count else args[0]


def run_squared_deviations(call: Call, args: Sequence[Value]) -> pa.Array:
    return pc.struct_field(args[0], "squared_deviations")
