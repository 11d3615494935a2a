"""Finds the expressions that must not see the rows that another condition drops."""

from collections.abc import Iterable

import pyarrow as pa

from joinshuffle.expressions.analysis import can_fail
from joinshuffle.expressions.functions.function_table import FUNCTIONS
from joinshuffle.plan.expressions import Call, Expr
from joinshuffle.plan.types import BLOB, TEXT

_PARTIAL = ("//", "%", "strptime", "single_row")


def needs_guard(values: Iterable[Expr]) -> bool:
    """Tells whether ordinary data can make one of the expressions fail.

    Overflow does not count, or any arithmetic would rule out the best plan.
    """
    pending = [value for value in values if can_fail(value)]
    while pending:
        if isinstance(part := pending.pop(), Call):
            reads_text = part.name == "cast" and _has_text(part.args[0].type)
            if (reads_text or part.name in _PARTIAL) and FUNCTIONS[part.name].can_fail(part):
                return True
            pending += part.args
    return False


def _has_text(kind: pa.DataType) -> bool:
    return kind in (TEXT, BLOB) or any(_has_text(kind.field(index).type) for index in range(kind.num_fields))
