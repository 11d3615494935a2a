"""Implements AND, OR, NOT and IS NULL, in three-valued logic."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.expressions.casts.coercion import as_condition
from joinshuffle.expressions.values.vectors import Scope, Value, is_true
from joinshuffle.plan.expressions import FALSE, TRUE, Call, Expr, Literal
from joinshuffle.plan.types import BOOLEAN


def bind_connective(name: str, args: Sequence[Expr]) -> Expr:
    decisive, neutral = (FALSE, TRUE) if name == "and" else (TRUE, FALSE)
    parts: list[Expr] = []
    for arg in map(as_condition, args):
        if isinstance(arg, Call) and arg.name == name:
            parts.extend(arg.args)
        elif not isinstance(arg, Literal) or not arg.scalar.is_valid:
            parts.append(arg)
        elif arg == decisive:
            return decisive
    if len(parts) > 1:
        return Call(name, tuple(parts), BOOLEAN)
    return parts[0] if parts else neutral


def run_connective(call: Call, scope: Scope) -> Value:
    is_and = call.name == "and"
    result = scope.evaluate(call.args[0])
    for arg in call.args[1:]:
        undecided = pc.invert(is_true(pc.invert(result) if is_and else result))
        if not undecided.true_count:
            break
        result = (pc.and_kleene if is_and else pc.or_kleene)(result, scope.where(arg, undecided))
    return result


def bind_not(name: str, args: Sequence[Expr]) -> Expr:
    condition = as_condition(args[0])
    if isinstance(condition, Call) and condition.name == name:
        return condition.args[0]
    return Call(name, (condition,), BOOLEAN)


def run_not(call: Call, args: Sequence[Value]) -> pa.Array:
    return pc.invert(args[0])


def bind_is_null(name: str, args: Sequence[Expr]) -> Expr:
    return Call(name, tuple(args), BOOLEAN)


def run_is_null(call: Call, scope: Scope) -> Value:
    return pc.is_null(scope.value(call.args[0]))
