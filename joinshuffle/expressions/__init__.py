"""Types, computes, prints and analyses scalar expressions.

`functions.function_table` lists the functions. `call` builds expressions from it, and `Evaluator` runs them on batches.
Answers are DuckDB's, with UTC as the time zone. It may import `keys`, `columns` and the layers below.
"""

from joinshuffle.expressions.analysis import can_fail, rejects_nulls, without_widening
from joinshuffle.expressions.building import call, fold, interval, user_call
from joinshuffle.expressions.casts.coercion import common_type, unify
from joinshuffle.expressions.casts.conversion import cast, to_hugeint
from joinshuffle.expressions.evaluator import Evaluator, evaluate, evaluate_all, mask
from joinshuffle.expressions.failures import needs_guard
from joinshuffle.expressions.functions.internal import procedure_call
from joinshuffle.expressions.rendering import render
from joinshuffle.expressions.values.literals import literal, number

__all__ = [
    "Evaluator",
    "call",
    "can_fail",
    "cast",
    "common_type",
    "evaluate",
    "evaluate_all",
    "fold",
    "interval",
    "literal",
    "mask",
    "needs_guard",
    "number",
    "procedure_call",
    "rejects_nulls",
    "render",
    "to_hugeint",
    "unify",
    "user_call",
    "without_widening",
]
