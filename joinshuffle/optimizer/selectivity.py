"""What share of rows a condition keeps, and how many values an expression takes, from column statistics."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import pyarrow as pa

from joinshuffle.expressions import without_widening
from joinshuffle.plan.estimate import ColumnEstimate
from joinshuffle.plan.expressions import Call, Column, Expr, Literal
from joinshuffle.plan.types import UNIT_DIGITS, is_bytes

Columns = Mapping[Column, ColumnEstimate]

_UNKNOWN = 1 / 3
_PATTERN = 0.1
_TEXT_WIDTH = 24.0
_FEW_VALUES = {"year": 10, "month": 12, "day": 31, "date_part": 31}


def as_number(scalar: pa.Scalar | None) -> float | None:
    """A position on the number line; times are in seconds."""
    if scalar is None or not scalar.is_valid:
        return None
    kind = scalar.type
    if pa.types.is_date(kind):
        return float(scalar.value) * 86_400
    if getattr(kind, "unit", None) in UNIT_DIGITS:
        return float(scalar.value) / 10.0 ** UNIT_DIGITS[kind.unit]
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        number = float(scalar.as_py())
        return number if math.isfinite(number) else None
    return None


def describe(expression: Expr, columns: Columns) -> ColumnEstimate:
    """A function of columns is taken to keep them apart, unless it is known to have few values."""
    expression = without_widening(expression)
    if isinstance(expression, Column):
        return columns[expression]
    inputs = [columns[column] for column in sorted(expression.columns, key=lambda column: column.id)]
    width = _width(expression, inputs)
    if not inputs or not isinstance(expression, Call):
        return ColumnEstimate(width, 1, 1, -1)
    widest = max(inputs, key=lambda column: column.domain)
    domain = min(math.prod(column.domain for column in inputs), max(column.table_rows for column in inputs))
    return replace(widest, width=width, domain=max(min(domain, _most_values(expression)), 1), low=None, high=None)


def _width(expression: Expr, inputs: list[ColumnEstimate]) -> float:
    if is_bytes(expression.type) or pa.types.is_nested(expression.type):
        return max(sum(column.width for column in inputs), _TEXT_WIDTH)
    return 8.0


def _most_values(call: Call) -> float:
    if pa.types.is_boolean(call.type):
        return 2
    if call.name in ("%", "mod") and isinstance(call.args[1], Literal):
        return abs(as_number(call.args[1].scalar) or math.inf)
    return _FEW_VALUES.get(call.name, math.inf)


def selectivity(conditions: Iterable[Expr], columns: Columns) -> float:
    """Conditions count as independent, except for bounds on the same value."""
    share = 1.0
    below: defaultdict[Expr, float] = defaultdict(lambda: 1.0)
    above: defaultdict[Expr, float] = defaultdict(float)
    for condition in conditions:
        if bound := _bound(condition, columns):
            subject, is_upper, position = bound
            below[subject] = min(below[subject], position if is_upper else 1.0)
            above[subject] = max(above[subject], 0.0 if is_upper else position)
        else:
            share *= _share(condition, columns)
    for subject in below:
        share *= max(below[subject] - above[subject], 1 / describe(subject, columns).domain)
    return share


def _bound(condition: Expr, columns: Columns) -> tuple[Expr, bool, float] | None:
    """For `value < literal` and the like: the value, whether the bound is upper, and the share of rows below it."""
    if not isinstance(condition, Call) or condition.name not in ("<", "<=", ">", ">="):
        return None
    (subject, limit), is_upper = condition.args, "<" in condition.name
    if isinstance(subject, Literal):
        subject, limit, is_upper = limit, subject, not is_upper
    known = describe(subject, columns)
    value = as_number(limit.scalar) if isinstance(limit, Literal) else None
    if value is None or known.low is None or known.high is None or known.high <= known.low:
        return None
    return subject, is_upper, min(max((value - known.low) / (known.high - known.low), 0.0), 1.0)


def _share(condition: Expr, columns: Columns) -> float:
    if not isinstance(condition, Call):
        return 0.5
    args = condition.args
    match condition.name:
        case "and":
            return selectivity(args, columns)
        case "or":
            return 1 - math.prod(1 - selectivity([arg], columns) for arg in args)
        case "not":
            return max(1 - selectivity(args, columns), 0.01)
        case "is_null":
            return max(describe(args[0], columns).null_fraction, 0.01)
        case "=" | "<=>":
            return 1 / max(describe(arg, columns).domain for arg in args)
        case "<>":
            return max(1 - 1 / max(describe(arg, columns).domain for arg in args), 0.1)
        case "in":
            return min((len(args) - 1) / describe(args[0], columns).domain, 1.0)
        case "like" | "ilike":
            return _PATTERN
    return _UNKNOWN
