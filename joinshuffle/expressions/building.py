"""Builds calls from the table of functions."""

from difflib import get_close_matches

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import plain
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions.casts.conversion import cast
from joinshuffle.expressions.evaluator import evaluate
from joinshuffle.expressions.functions.function_table import ALIASES, FUNCTIONS, INTERNAL_NAMES, MANY, PUBLIC_NAMES
from joinshuffle.expressions.values.literals import TypedLiteral, is_null, literal, null
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.types import INTERVAL

_NOT_REPEATABLE = (
    *("random", "rand", "setseed", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "nextval", "currval"),
    *("now", "today", "current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"),
    *("get_current_time", "get_current_timestamp", "transaction_timestamp"),
)


def call(name: str, *args: Expr) -> Expr:
    """Builds a call of a function, with its arguments checked and cast, and constants folded."""
    known_as = ALIASES.get(name.lower(), name.lower())
    function = FUNCTIONS.get(known_as)
    if function is None:
        raise _unknown(name.lower())
    least, most = function.arity
    if not least <= len(args) <= most:
        expected = least if least == most else f"at least {least}" if most == MANY else f"{least} to {most}"
        raise Error(f"Wrong number of arguments to {name.upper()}: it takes {expected}, not {len(args)}")
    return fold(function.bind(known_as, args))


def user_call(name: str, *args: Expr) -> Expr:
    """Does what `call` does for a name written in a query, where the planner's internal functions are unknown."""
    if name.lower() in INTERNAL_NAMES:
        raise _unknown(name.lower())
    return call(name, *args)


def _unknown(name: str) -> UnsupportedError:
    refusal = f"The function {name.upper()} is not supported"
    if name in _NOT_REPEATABLE:
        return UnsupportedError(f"{refusal}: a task may run twice and must give the same rows, so pass in the value")
    nearest = get_close_matches(name, PUBLIC_NAMES, n=1, cutoff=0.7)
    return UnsupportedError(f"{refusal}; did you mean {nearest[0].upper()}?" if nearest else refusal)


def fold(expression: Expr) -> Expr:
    """Replaces a call that does not depend on the row with its value. A failing one stays, as a CASE may guard it."""
    if not isinstance(expression, Call):
        return expression
    if FUNCTIONS[expression.name].strict and any(map(is_null, expression.args)):
        return TypedLiteral.of(null(expression.type).scalar, expression.type)
    if any(arg.columns for arg in expression.args):
        return expression
    try:
        return TypedLiteral.of(plain(evaluate(expression, Batch({}, 1)), expression.type)[0], expression.type)
    except Error:
        return expression


def interval(amount: Expr, unit: str | None = None) -> Expr:
    """Builds `INTERVAL amount unit`. With no unit, the amount is text such as '1 year 2 days'."""
    return cast(amount, INTERVAL) if unit is None else call("interval", amount, literal(unit))
