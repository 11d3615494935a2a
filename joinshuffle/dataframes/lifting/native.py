"""Translate the commonest operations into the engine's own, which it computes faster and can prune files by.

Each function returns None unless the two agree for these dtypes. pandas then computes the step.
"""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinshuffle.dataframes.conversion.carriers import LARGEST_EXACT_FLOAT, Carrier
from joinshuffle.dataframes.lifting.values import COUNTS, FLOATS, TRUTHS, Value, is_plain_number
from joinshuffle.expressions import call, cast, literal
from joinshuffle.plan.expressions import FALSE, Expr, Literal
from joinshuffle.plan.types import BOOLEAN, DATE, DOUBLE, TEXT

# It is given the operands, each a Value or a constant, and a function that returns the carrier of pandas' result.
Translation = Callable[[Sequence[Any], Callable[[], Carrier]], Value | None]
_MOST_LISTED = 200  # pandas hashes a longer list for `isin` faster than the planner handles it.


def _terms(operands: Sequence[Any]) -> int:
    return 1 + sum(operand.terms if isinstance(operand, Value) else 1 for operand in operands)


def _family(value: Value) -> str | None:
    """Return a name that two values share if the engine compares them as pandas does."""
    carrier, kind = value.carrier, value.typed.type
    if value.pickled or carrier.is_object or isinstance(carrier.dtype, pd.SparseDtype):
        return None
    if is_plain_number(carrier):
        return "number" if pa.types.is_integer(kind) or carrier.is_like(FLOATS) else None
    if pa.types.is_timestamp(kind):
        return "zoned" if kind.tz else "naive"
    return {TEXT: "text", DATE: "date"}.get(kind)


def _constant(constant: Any, family: str) -> Literal | None:
    """Return a constant that compares with that family as it does in pandas, or None."""
    if family == "number" and isinstance(constant, int | float | np.integer | np.float64):
        number = constant.item() if isinstance(constant, np.generic) else constant
        is_exact = not isinstance(number, bool) and (math.isinf(number) or abs(number) < LARGEST_EXACT_FLOAT)
        return literal(number) if is_exact else None
    if family == "text" and type(constant) in (str, np.str_) and constant.isprintable():
        return literal(str(constant))
    if family == "date" and type(constant) is dt.date:
        return literal(constant)
    if family in ("naive", "zoned") and isinstance(constant, dt.datetime | np.datetime64 | str):
        return _time(constant, is_zoned=family == "zoned")
    return None


def _time(constant: Any, is_zoned: bool) -> Literal | None:
    if isinstance(constant, str) and constant in ("now", "today"):
        return None
    try:
        time = pd.Timestamp(constant)
    except ValueError:
        return None
    if time is pd.NaT or (time.tzinfo is not None) != is_zoned:
        return None
    return literal(pa.scalar(int(time.asm8.view(np.int64)), pa.timestamp(time.unit, "UTC" if is_zoned else None)))


def _mixes_na_and_nan(operands: Sequence[Any]) -> bool:
    """Tell whether a nullable dtype meets NaN or NaT, which some versions of pandas take for NA and others do not."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    others = [value for value in values if getattr(value.dtype, "na_value", None) is not pd.NA]
    return len(others) < len(values) and any(value.may_lack for value in others)


def _compared(operator: str, left: Any, right: Any) -> Expr | None:
    """Return the comparison, which is NULL where an operand is missing."""
    families = {_family(operand) for operand in (left, right) if isinstance(operand, Value)}
    family = families.pop() if len(families) == 1 else None
    if family is None or _mixes_na_and_nan([left, right]):
        return None
    first, second = (o.present if isinstance(o, Value) else _constant(o, family) for o in (left, right))
    if first is None or second is None:
        return None
    # The engine's NaN is above every number, so it fails these tests as it is, and the scan can prune by them.
    if operator in ("<", "<=", "=") and not isinstance(right, Value):
        return call(operator, left.typed, second)
    return call(operator, first, second)


def _is_numpy(value: Value) -> bool:
    return value.carrier.numpy_kind is not None


def _truth(test: Expr, operands: Sequence[Any], carrier: Carrier) -> Value | None:
    """Return the value of a test that is NULL where an operand is missing, which NumPy's booleans call False."""
    may_lack = any(isinstance(operand, Value) and operand.may_lack for operand in operands)
    if carrier.is_like(TRUTHS):
        return Value.of_test(test, may_lack, _terms(operands))
    return Value(test, carrier, may_lack=may_lack, terms=_terms(operands)) if test.type == carrier.type else None


def comparison(operator: str) -> Translation:
    def translate(operands: Sequence[Any], result: Callable[[], Carrier]) -> Value | None:
        if (test := _compared(operator, *operands)) is None:
            return None
        if operator != "<>" or not result().is_like(TRUTHS):
            return _truth(test, operands, result())
        absences = [call("is_null", o.present) for o in operands if isinstance(o, Value) and o.may_lack]
        return Value.of_test(call("or", test, *absences), False, 2 * _terms(operands))

    return translate


def between(operands: Sequence[Any], result: Callable[[], Carrier]) -> Value | None:
    value, low, high, inclusive = operands
    above = _compared(">=" if inclusive in ("both", "left") else ">", value, low)
    below = _compared("<=" if inclusive in ("both", "right") else "<", value, high)
    if above is None or below is None or _mixes_na_and_nan(operands):
        return None
    return _truth(call("and", above, below), [value, *operands], result())


def is_in(operands: Sequence[Any], result: Callable[[], Carrier]) -> Value | None:
    value, listed = operands
    family = _family(value)
    if family not in ("text", "number") or not isinstance(listed, list | tuple | set | np.ndarray):
        return None
    if not 0 < len(listed) <= _MOST_LISTED:
        return None
    members = [_constant(item, family) for item in sorted(listed, key=repr)]
    if None in members:
        return None
    test = call("in", value.typed, *filter(None, members))
    if result().is_like(TRUTHS):
        return Value.of_test(test, value.may_lack, _terms(operands))
    return Value(call("coalesce", test, FALSE), result(), may_lack=False, terms=_terms(operands))


def _is_truth(operand: Any) -> bool:
    if not isinstance(operand, Value) or operand.pickled or operand.gaps:
        return False
    return operand.typed.type == BOOLEAN and operand.dtype.kind == "b" and not isinstance(operand.dtype, pd.SparseDtype)


def connective(name: str) -> Translation:
    def translate(operands: Sequence[Any], result: Callable[[], Carrier]) -> Value | None:
        if not all(map(_is_truth, operands)):
            return None
        if all(operand.carrier.is_like(TRUTHS) for operand in operands):
            test = call(name, *(operand.condition for operand in operands))
            return Value.of_test(test, any(operand.test for operand in operands), _terms(operands))
        # pandas' nullable booleans have SQL's three values.
        return _truth(call(name, *(operand.typed for operand in operands)), operands, result())

    return translate


def inverse(operands: Sequence[Any], result: Callable[[], Carrier]) -> Value | None:
    (value,) = operands
    if not _is_truth(value):
        return None
    return Value(call("not", value.typed), value.carrier, may_lack=value.may_lack, terms=_terms(operands))


def absence(is_wanted: bool) -> Translation:
    def translate(operands: Sequence[Any], result: Callable[[], Carrier]) -> Value | None:
        (value,) = operands
        if value.pickled or isinstance(value.dtype, pd.SparseDtype) or (value.has_nan and not _is_numpy(value)):
            return None
        test = call("is_null", value.present)
        return Value.of_test(test if is_wanted else call("not", test), False, _terms(operands) + 1)

    return translate


def arithmetic(operator: str) -> Translation:
    """Translate an operation of which one operand, and so the result, is a NumPy float64."""

    def translate(operands: Sequence[Any], result: Callable[[], Carrier]) -> Value | None:
        values = [operand for operand in operands if isinstance(operand, Value)]
        if not all(_family(value) == "number" and _is_numpy(value) for value in values):
            return None
        if not any(o.carrier.is_like(FLOATS) if isinstance(o, Value) else type(o) is float for o in operands):
            return None
        sides = [o.typed if isinstance(o, Value) else _constant(o, "number") for o in operands]
        if None in sides:
            return None
        typed = call(operator, *(cast(side, DOUBLE) for side in filter(None, sides)))
        return Value(typed, FLOATS, has_nan=True, terms=_terms(operands))

    return translate


def filled_gaps(operands: Sequence[Any], result: Callable[[], Carrier]) -> Value | None:
    """Translate `fillna` of integers that may have become floats, without having to find out whether they have."""
    value, filling = operands
    if not value.gaps or not value.carrier.is_like(COUNTS) or type(filling) is not int:
        return None
    if abs(filling) > LARGEST_EXACT_FLOAT:
        return None
    gaps = frozenset(replace(gap, name=("filled", gap.name)) for gap in value.gaps)  # No result shows them any more.
    return Value(
        call("coalesce", value.typed, literal(filling)), COUNTS, may_lack=False, gaps=gaps, terms=_terms(operands)
    )


def whole_again(operands: Sequence[Any], result: Callable[[], Carrier]) -> Value | None:
    """Translate the `astype(int)` that usually follows, after which it does not matter."""
    value, _ = operands
    is_filled = value.gaps and not value.may_lack and value.carrier.is_like(COUNTS)
    return replace(value, gaps=frozenset()) if is_filled and result().is_like(COUNTS) else None


_COMPARISONS = {"EQ": "=", "NE": "<>", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
TRANSLATIONS: dict[str, Translation] = {
    **{kind: comparison(operator) for kind, operator in _COMPARISONS.items()},
    **{kind: arithmetic(operator) for kind, operator in {"Add": "+", "Sub": "-", "Mul": "*"}.items()},
    "And": connective("and"),
    "Or": connective("or"),
    "Invert": inverse,
    "Between": between,
    "Isin": is_in,
    "Fillna": filled_gaps,
    "AsType": whole_again,
    "IsNa": absence(True),
    "NotNull": absence(False),
}
