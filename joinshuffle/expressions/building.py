"""Building calls from the table of functions."""

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.encodings import plain
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.expressions.casts import cast
from joinshuffle.expressions.evaluator import evaluate
from joinshuffle.expressions.functions import FUNCTIONS, MANY
from joinshuffle.expressions.literals import TypedLiteral, is_null, literal
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.types import INTERVAL


def call(name: str, *args: Expr) -> Expr:
    """Apply a function, with its arguments checked and cast, and constants folded."""
    name = name.lower()
    function = FUNCTIONS.get(name)
    if function is None:
        raise UnsupportedError(f"The function {name.upper()} is not supported")
    least, most = function.arity
    if not least <= len(args) <= most:
        expected = least if least == most else f"at least {least}" if most == MANY else f"{least} to {most}"
        raise Error(f"Wrong number of arguments to {name.upper()}: it takes {expected}, not {len(args)}")
    return fold(function.bind(name, args))


def fold(expression: Expr) -> Expr:
    """The value of a call that does not depend on the row. One that fails stays a call, since a CASE may guard it."""
    if not isinstance(expression, Call):
        return expression
    if FUNCTIONS[expression.name].strict and any(map(is_null, expression.args)):
        return TypedLiteral(literal(None, expression.type).scalar)
    if any(arg.columns for arg in expression.args):
        return expression
    try:
        return TypedLiteral(plain(evaluate(expression, Batch({}, 1)), expression.type)[0])
    except Error:
        return expression


def interval(amount: Expr, unit: str | None = None) -> Expr:
    """`INTERVAL amount unit`. With no unit, the amount is text such as '1 year 2 days'."""
    return cast(amount, INTERVAL) if unit is None else call("interval", amount, literal(unit))
