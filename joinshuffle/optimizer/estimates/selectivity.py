"""Estimate from column statistics what share of rows a condition keeps, and how many values an expression takes."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import pyarrow as pa

from joinshuffle.expressions import without_widening
from joinshuffle.plan.estimate import ColumnEstimate
from joinshuffle.plan.expressions import Call, Column, Expr, Literal, conjuncts
from joinshuffle.plan.types import UNIT_DIGITS, is_bytes

Columns = Mapping[Column, ColumnEstimate]

_UNKNOWN = 1 / 3
_PATTERN = 0.1
_TEXT_WIDTH = 24.0
_YEAR_SECONDS = 365.25 * 86_400
_DATE_PARTS = {"quarter": 4, "month": 12, "week": 53, "day": 31, "hour": 24, "minute": 60, "second": 60}


def as_number(scalar: pa.Scalar | None) -> float | None:
    """Returns the value as a finite float, with times in seconds, or None if it is not such a number or time."""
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
    """Returns the estimate for an expression's values.

    A function is assumed to give distinct results for distinct arguments, unless it is known to have few values.
    """
    expression = without_widening(expression)
    if isinstance(expression, Column):
        return columns[expression]
    inputs = [columns[column] for column in sorted(expression.columns, key=lambda column: column.id)]
    width = _width(expression, inputs)
    if not inputs or not isinstance(expression, Call):
        return ColumnEstimate(width, lambda: 1, 1, -1)
    largest, call = max(inputs, key=lambda column: column.table_rows), expression

    def count_domain() -> float:
        return min(math.prod(column.domain for column in inputs), largest.table_rows, _most_values(call, largest))

    return replace(largest, width=width, count_domain=count_domain, steps=())


def _width(expression: Expr, inputs: list[ColumnEstimate]) -> float:
    if is_bytes(expression.type) or pa.types.is_nested(expression.type):
        return max(sum(column.width for column in inputs), _TEXT_WIDTH)
    return 8.0


def _most_values(call: Call, source: ColumnEstimate) -> float:
    if pa.types.is_boolean(call.type):
        return 2
    if call.name in ("%", "mod") and isinstance(call.args[1], Literal):
        return abs(as_number(call.args[1].scalar) or math.inf)
    if call.name == "case" and not any(result.columns for result in (*call.args[1::2], call.args[-1])):
        return len(call.args) // 2 + 1
    span = source.steps[-1][0] - source.steps[0][0] if source.steps else None
    if call.name == "//" and span and isinstance(call.args[0], Column) and isinstance(call.args[1], Literal):
        return span / abs(as_number(call.args[1].scalar) or 1) + 1
    part = call.name
    if part == "date_part" and isinstance(call.args[0], Literal):
        part = str(call.args[0].scalar.as_py()).lower()
    if part == "year":
        return 10 if span is None else span / _YEAR_SECONDS + 1
    return _DATE_PARTS.get(part, math.inf)


def selectivity(conditions: Iterable[Expr], columns: Columns) -> float:
    """Returns the share of rows that pass all conditions. They count as independent, except bounds on one value."""
    share = 1.0
    below: defaultdict[Expr, float] = defaultdict(lambda: 1.0)
    above: defaultdict[Expr, float] = defaultdict(float)
    for condition in conditions:
        if bound := bound_of(condition, columns):
            subject, is_upper, position = bound
            below[subject] = min(below[subject], position if is_upper else 1.0)
            above[subject] = max(above[subject], 0.0 if is_upper else position)
        else:
            share *= _share(condition, columns)
    for subject in below:
        share *= max(below[subject] - above[subject], 1 / describe(subject, columns).domain)
    return share


def bound_of(condition: Expr, columns: Columns) -> tuple[Expr, bool, float] | None:
    """Returns the value that a condition such as `value < literal` bounds, whether the bound is upper, and its rank.

    The rank is the share of rows below the bound. It returns None for other conditions, or without a histogram.
    """
    if not isinstance(condition, Call) or condition.name not in ("<", "<=", ">", ">="):
        return None
    (subject, limit), is_upper = condition.args, "<" in condition.name
    if isinstance(subject, Literal):
        subject, limit, is_upper = limit, subject, not is_upper
    steps = describe(subject, columns).steps
    value = as_number(limit.scalar) if isinstance(limit, Literal) else None
    if value is None or not steps:
        return None
    after = bisect.bisect_left(steps, value, key=lambda step: step[0])
    if after in (0, len(steps)):
        return subject, is_upper, float(after > 0)
    (low, low_share), (high, high_share) = steps[after - 1 : after + 1]
    return subject, is_upper, low_share + (high_share - low_share) * (value / 2 - low / 2) / (high / 2 - low / 2 or 1)


def _share(condition: Expr, columns: Columns) -> float:
    if not isinstance(condition, Call):
        return 0.5
    args = condition.args
    match condition.name:
        case "and":
            return selectivity(args, columns)
        case "or":
            return _share_of_or(condition, columns)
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


def _share_of_or(condition: Call, columns: Columns) -> float:
    """Returns the share of rows that pass an OR.

    If the OR reads several tables, `factor_ors` has derived filters on single tables from it. The result is then a
    share of the rows that those filters leave.
    """

    def any_of(branches: Iterable[Iterable[Expr]]) -> float:
        return 1 - math.prod(1 - selectivity(branch, columns) for branch in branches)

    def tables_of(part: Expr) -> set[int]:
        return {columns[column].table_id for column in part.columns}

    branches = [conjuncts(arg) for arg in condition.args]
    share, tables = any_of(branches), sorted(tables_of(condition))
    for table in tables if len(tables) > 1 else ():
        share /= any_of([part for part in branch if tables_of(part) == {table}] for branch in branches) or 1
    return min(share, 1.0)
