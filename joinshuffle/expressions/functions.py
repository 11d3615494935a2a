"""The table of functions and operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from joinshuffle.expressions import (
    arithmetic,
    casts,
    comparison,
    conditionals,
    date_parts,
    internal,
    logic,
    mathematics,
    substrings,
    temporal,
    text,
)
from joinshuffle.expressions.signatures import takes
from joinshuffle.expressions.values import Scope, Value
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.types import BIGINT, DOUBLE, MOMENTS, TEXT

MANY = 2**31


@dataclass(frozen=True)
class Function:
    """`bind` checks and casts the arguments. It may answer with another function, and then needs no implementation.

    `run` gets the arguments' values, none a dictionary and at least one an array with rows; if the function is strict,
    no constant among them is NULL. It may raise OverflowError and ZeroDivisionError. A function that must not
    compute every argument for every row has `steer` instead.
    """

    arity: tuple[int, int]  # least and most
    bind: Callable[[str, Sequence[Expr]], Expr]
    run: Callable[[Call, Sequence[Value]], pa.Array] | None = None
    steer: Callable[[Call, Scope], Value] | None = None
    strict: bool = True  # NULL if any argument is NULL
    can_fail: Callable[[Call], bool] = lambda call: False
    costly: bool = False  # dearer than copying its arguments


_COMPARISON = Function((2, 2), comparison.bind, comparison.run)
_CONNECTIVE = Function((0, MANY), logic.bind_connective, steer=logic.run_connective, strict=False)
_ARITHMETIC = Function((2, 2), arithmetic.bind, arithmetic.run, can_fail=arithmetic.can_fail)
_LIKE = Function((2, 3), text.bind_like, text.run_like, can_fail=text.like_can_fail, costly=True)

FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(("=", "<>", "<", "<=", ">", ">="), _COMPARISON),
    "<=>": Function((2, 2), comparison.bind, comparison.run_null_safe, strict=False),
    "in": Function((1, MANY), comparison.bind_in, steer=comparison.run_in, strict=False),
    **dict.fromkeys(("and", "or"), _CONNECTIVE),
    "not": Function((1, 1), logic.bind_not, logic.run_not),
    "is_null": Function((1, 1), logic.bind_is_null, steer=logic.run_is_null, strict=False),
    "case": Function((2, MANY), conditionals.bind_case, steer=conditionals.run_case, strict=False),
    "coalesce": Function((1, MANY), conditionals.bind_coalesce, steer=conditionals.run_coalesce, strict=False),
    "nullif": Function((2, 2), conditionals.bind_nullif),
    **dict.fromkeys(("+", "-", "*", "/", "//", "%"), _ARITHMETIC),
    "negate": Function((1, 1), arithmetic.bind_negate, arithmetic.run_negate, can_fail=arithmetic.can_fail),
    **dict.fromkeys(("cast", "try_cast"), Function((0, MANY), casts.bind, casts.run, can_fail=casts.can_fail)),
    "||": Function((2, MANY), text.bind_concat, text.run_concat, costly=True),
    **dict.fromkeys(("like", "ilike"), _LIKE),
    "interval": Function((2, 2), temporal.bind_interval, temporal.run_interval, can_fail=lambda call: True),
    "date_part": Function((2, 2), date_parts.bind, date_parts.run),
    **dict.fromkeys(("year", "month", "day"), Function((1, 1), date_parts.bind, date_parts.run)),
    "power": Function((2, 2), takes(DOUBLE, DOUBLE, gives=DOUBLE), mathematics.run),
    "substring": Function((2, 3), takes(TEXT, BIGINT, BIGINT, gives=TEXT), substrings.run_substring, costly=True),
    "single_row": Function(
        (2, 2), internal.bind_single_row, steer=internal.run_single_row, strict=False, can_fail=lambda call: True
    ),
    "squared_deviations": Function((1, 1), takes(MOMENTS, gives=DOUBLE), internal.run_squared_deviations),
}
