"""Sort the conditions of an ASOF join by the part that each plays in the search."""

import pyarrow as pa

from joinshuffle.expressions import without_widening
from joinshuffle.expressions.values.literals import null
from joinshuffle.optimizer.join_keys import bounds_in, keys_and_residual
from joinshuffle.plan.asof_terms import AsofTerms
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.join_terms import Bound
from joinshuffle.plan.nodes import Join
from joinshuffle.plan.types import INTERVAL


def asof_terms(join: Join) -> AsofTerms:
    keys, (*further, inequality) = keys_and_residual(join.conditions, join.left.columns)
    (bound,) = bounds_in([inequality], join.left.columns)
    tolerances = tuple(condition for condition in further if _is_tolerance(condition, bound, join))
    return AsofTerms(keys, bound, tolerances, tuple(condition for condition in further if condition not in tolerances))


def _is_tolerance(condition: Expr, bound: Bound, join: Join) -> bool:
    """Tells whether the condition limits the distance between the times, or bounds the right time from afar."""
    if not isinstance(condition, Call) or condition.name not in ("<", "<=", ">", ">="):
        return False
    smaller, greater = condition.args if "<" in condition.name else condition.args[::-1]
    return any(
        _growth(value, bound) == sign and limit.columns <= join.left.column_set
        for value, limit, sign in ((smaller, greater, 1), (greater, smaller, -1))
    )


def _growth(value: Expr, bound: Bound) -> int:
    """Returns 1 if the value grows as the right row gets further away, -1 if it shrinks, and 0 if that is unknown."""
    value, ours, theirs = without_widening(value), _bare(bound.probe), _bare(bound.build)
    away = -1 if bound.is_upper else 1
    if value == theirs:
        return away
    if not isinstance(value, Call):
        return 0
    args = tuple(map(without_widening, value.args))
    if value.name == "-":
        return away if args == (theirs, ours) else -away if args == (ours, theirs) else 0
    if value.name == "abs" and args[0] != theirs:
        return abs(_growth(args[0], bound)) if isinstance(args[0], Call) and args[0].name == "-" else 0
    # Intervals are compared as numbers of seconds.
    if value.name == "cast" and args[0].type == INTERVAL and pa.types.is_decimal(value.type):
        return _growth(args[0], bound)
    return 0


def _bare(time: Expr) -> Expr:
    """Returns the time without widening, and without the CASE that hides it in rows that fail a condition."""
    time = without_widening(time)
    if isinstance(time, Call) and time.name == "case" and len(time.args) == 3 and time.args[2] == null(time.type):
        return _bare(time.args[1])
    return time
