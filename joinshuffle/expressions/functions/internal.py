"""Implements the functions that only the planner calls."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.errors import Error
from joinshuffle.expressions.functions.signatures import converted
from joinshuffle.expressions.values.vectors import Scope, Value
from joinshuffle.plan.expressions import Call, Expr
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


def run_squared_deviations(call: Call, args: Sequence[Value]) -> pa.Array:
    return pc.struct_field(args[0], "squared_deviations")
