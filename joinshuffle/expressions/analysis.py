"""Tells the optimizer and the evaluator what they may assume about an expression."""

from collections.abc import Collection, Iterator

import pyarrow as pa

from joinshuffle.expressions.functions.function_table import FUNCTIONS
from joinshuffle.expressions.values.domains import covers, is_counted, is_decimal, is_exact, is_instant, tick
from joinshuffle.expressions.values.vectors import per_call
from joinshuffle.plan.expressions import Call, Column, Expr, Literal
from joinshuffle.plan.types import BOOLEAN, DOUBLE, TEXT


def can_fail(expression: Expr) -> bool:
    """Tells whether some row could make the expression raise an error."""
    return isinstance(expression, Call) and _can_fail(expression)


def is_costly(expression: Expr) -> bool:
    """Tells whether it pays to drop rows before computing the expression."""
    return isinstance(expression, Call) and _is_costly(expression)


@per_call
def _can_fail(root: Call) -> bool:
    return any(FUNCTIONS[call.name].can_fail(call) for call in _calls(root))


@per_call
def _is_costly(root: Call) -> bool:
    return any(FUNCTIONS[call.name].costly or _converts_text(call) for call in _calls(root))


def _converts_text(call: Call) -> bool:
    return call.name in ("cast", "try_cast") and TEXT in (call.type, call.args[0].type)


def _calls(root: Call) -> Iterator[Call]:
    pending, seen = [root], set()
    while pending:
        call = pending.pop()
        if id(call) not in seen:
            seen.add(id(call))
            yield call
            pending.extend(arg for arg in call.args if isinstance(arg, Call))


def rejects_nulls(predicate: Expr, columns: Collection[Column]) -> bool:
    """Tells whether the predicate is never true when all of these columns are NULL."""
    return True not in _outcomes(predicate, columns)


_ANYTHING = frozenset((True, False, None))
_ONLY_NULL: frozenset[bool | None] = frozenset((None,))


def _outcomes(expression: Expr, nulls: Collection[Column]) -> frozenset[bool | None]:
    """Returns the values that the expression may take when the columns in `nulls` are NULL.

    None stands for NULL. For a type other than BOOLEAN, True and False both stand for any other value.
    """
    if isinstance(expression, Column):
        return _ONLY_NULL if expression in nulls else _ANYTHING
    if isinstance(expression, Literal):
        if expression.type == BOOLEAN or not expression.scalar.is_valid:
            return frozenset((expression.scalar.as_py(),))
        return _ANYTHING - _ONLY_NULL
    name = expression.name
    args = [_outcomes(arg, nulls) for arg in (expression.args[:1] if name == "in" else expression.args)]
    match name:
        case "not":
            return frozenset(None if outcome is None else not outcome for outcome in args[0])
        case "is_null":
            return frozenset(outcome is None for outcome in args[0])
        case "and" | "or":
            neutral = name == "and"
            possible = frozenset().union(*args)
            return possible if all(neutral in arg for arg in args) else possible - {neutral}
        case "coalesce":
            return frozenset().union(*args)
        case "case":
            reached = (result for condition, result in zip(args[:-1:2], args[1::2], strict=True) if True in condition)
            return args[-1].union(*reached)
        case "<=>" if _ONLY_NULL in args and any(None not in arg for arg in args):
            return frozenset((False,))
    return _ONLY_NULL if (FUNCTIONS[name].strict or name == "in") and _ONLY_NULL in args else _ANYTHING


def without_widening(expression: Expr) -> Expr:
    """Strips the casts that change neither a value nor, therefore, its placement hash."""
    while isinstance(expression, Call) and expression.name in ("cast", "try_cast") and _widens(expression):
        expression = expression.args[0]
    return expression


def with_safe_widening(expression: Expr) -> Expr:
    """Makes the casts that `without_widening` strips give NULL for a value that is out of range, and not an error."""
    if not isinstance(expression, Call) or without_widening(expression) is expression or not can_fail(expression):
        return expression
    return Call("try_cast", (with_safe_widening(expression.args[0]), *expression.args[1:]), expression.type)


def _widens(cast: Call) -> bool:
    source, target = cast.args[0].type, cast.type
    if not (is_counted(source) and is_counted(target)):
        return bool(source == pa.float32() and target == DOUBLE)
    numbers = is_exact(source) and is_exact(target)
    instants = is_instant(source) and (is_instant(target) or is_decimal(target))
    # Out of range, CAST raises an error, but TRY_CAST changes the value to NULL.
    return (numbers or instants) and tick(target) <= tick(source) and (cast.name == "cast" or covers(target, source))
