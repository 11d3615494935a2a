"""Have pandas itself compute a step inside the plan, a batch at a time, so that the meaning is pandas' own.

The dtype of the result is learned from samples, and checked for every batch. If it differs, or pandas raises, the step
is left to Dask after all.
"""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.columns.batch import Batch
from joinshuffle.columns.boundary import to_table
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.lifting.facts import StepRefused
from joinshuffle.dataframes.lifting.values import FLOATS, Refused, Value
from joinshuffle.errors import Error
from joinshuffle.expressions import procedure_call
from joinshuffle.plan.expressions import Column, Expr, Procedure
from joinshuffle.plan.types import BIGINT, BLOB, BOOLEAN, DATE, INTEGER, NULL, TEXT, logical_type

Function = Callable[..., Any]  # It takes a pandas Series for each value.
# These are the rows of a sample. An unusual value is one such as zero or empty text.
_USUAL, _UNUSUAL, _LEAST, _GREATEST, _MISSING = range(5)


def applied(name: str, label: str, function: Function, values: Sequence[Value], kind: pa.DataType) -> Expr:
    """Return a call of a function that gives an Arrow array. Two with the same `name` must compute the same."""
    code = _OnSeries(function, tuple((value.carrier, bool(value.pickled)) for value in values))
    arguments = [expression for value in values for expression in value.expressions]
    dtypes = " ".join(str(value.dtype) for value in values)
    procedure = Procedure(pa.scalar(f"{name} {dtypes}", TEXT), code=code, label=label)
    return procedure_call(procedure, arguments, logical_type(kind))


@dataclass(frozen=True)
class _OnSeries:
    function: Function
    carriers: tuple[tuple[Carrier, bool], ...]  # each with whether it has pickles

    def __call__(self, arrays: Sequence[pa.Array]) -> pa.Array:
        given, series = iter(arrays), []
        for carrier, has_pickles in self.carriers:
            typed = _declared(next(given), carrier.type)
            series.append(carrier.restore(typed, _declared(next(given), BLOB) if has_pickles else None))
        return self.function(*series)


def _declared(array: pa.Array, kind: pa.DataType) -> pa.ChunkedArray:
    if array.type == kind:
        return pa.chunked_array([array])
    column = Column("", logical_type(kind), declared=kind)
    return to_table(Batch({column.id: array}, len(array)), [("", column)]).column(0)


def checked_key(step: Step, value: Value, use: str) -> Expr:
    """Return the values for the engine to sort, group or compare, with NULL wherever one is missing."""
    if not value.sorts_as_in_pandas:
        raise Refused(f"only pandas can {use} {value.description}")
    if isinstance(value.dtype, pd.ArrowDtype) and pa.types.is_floating(value.typed.type):
        return _guarded(step, checked_presence(step, value), _is_negative_zero, "Arrow keeps -0.0 apart from 0.0")
    return checked_presence(step, value)


def checked_presence(step: Step, value: Value) -> Expr:
    """Return the values, with NULL wherever one is missing.

    Nullable floats may have NaN besides NA. Whether it is missing, and where it sorts, varies among pandas' methods.
    """
    if value.carrier.numpy_kind or not pa.types.is_floating(value.typed.type):
        return value.present
    return _guarded(step, value.typed, np.isnan, "a column of nullable floats has NaN")


def _is_negative_zero(floats: np.ndarray[Any, Any]) -> Any:
    return (floats == 0) & np.signbit(floats)


def _guarded(step: Step, floats: Expr, is_odd: Function, reason: str) -> Expr:
    """Return the same floats. If any of them turns out to be odd, the step is left to Dask for that reason."""
    guard = _Guard(step.name, is_odd, reason)
    procedure = Procedure(pa.scalar(f"{step.name} {reason}", TEXT), code=guard, label="checked")
    return procedure_call(procedure, [floats], floats.type)


@dataclass(frozen=True)
class _Guard:
    step_name: str
    is_odd: Function
    reason: str

    def __call__(self, arrays: Sequence[pa.Array]) -> pa.Array:
        if self.is_odd(arrays[0].drop_null().to_numpy()).any():
            raise StepRefused(self.step_name, self.reason)
        return arrays[0]


@dataclass(frozen=True)
class Outcome:
    """This describes the result of a function."""

    carrier: Carrier
    has_gaps: bool  # Its integers are floats wherever one is missing.


@dataclass(frozen=True)
class Checked:
    """Computes a step, and converts the result if it is what the samples promised."""

    step_name: str
    function: Function
    outcome: Outcome

    def __call__(self, *series: pd.Series) -> pa.Array:
        carrier = self.outcome.carrier
        if series[0].empty:
            return pa.nulls(0, carrier.type)
        try:
            result = self.function(*series)
        except Error:
            raise
        except Exception as problem:  # Dask raises it again, unless only rows that it never sees are to blame.
            raise StepRefused(self.step_name, f"pandas raised {type(problem).__name__}") from None
        typed = carrier.typed(result)
        is_gapped = self.outcome.has_gaps and result.dtype == np.float64 and typed.null_count
        if not (is_gapped or _has_dtype_of(carrier, result)) or not carrier.holds(result, typed):
            raise StepRefused(self.step_name, f"it gives {result.dtype} or {carrier.dtype}, depending on the values")
        return typed


def _has_dtype_of(carrier: Carrier, series: pd.Series) -> bool:
    return Carrier(series.dtype, carrier.type).is_like(carrier)


def outcome_of(function: Function, values: Sequence[Value], is_uniform: bool = False) -> Outcome:
    """Try the function on samples. If `is_uniform`, its dtype is known not to depend on the values.

    The check of each batch is not enough, since a row that changes the dtype may be filtered out before it is computed.
    """
    for value in values:
        if value.pickled:
            raise Refused(f"it computes from {value.description}")

    def result_for(trial: Sequence[Sequence[int]]) -> pd.Series:
        given = [_sample(value.carrier, rows) for value, rows in zip(values, trial, strict=True)]
        try:
            with warnings.catch_warnings(action="ignore"):
                result = function(*given)
        except Exception:
            dtypes = " and ".join(str(value.dtype) for value in values)
            raise Refused(f"pandas cannot do it to a sample of {dtypes}") from None
        if not isinstance(result, pd.Series) or len(result) != len(given[0]):
            raise Refused("it does not give one value for each row")
        return result

    results = [result_for([[_USUAL]] * len(values))]
    for trial in () if is_uniform else _further_trials(values):
        with contextlib.suppress(Refused):  # Real values may never be like these.
            results.append(result_for(trial))
    return _common_outcome(results)


def _further_trials(values: Sequence[Value]) -> Iterator[list[Sequence[int]]]:
    """Yield the rows to take from each value's sample: one odd value at a time, and then all combinations at once."""
    for odd, value in enumerate(values):
        for row in (_UNUSUAL, _MISSING) if value.may_lack else (_UNUSUAL,):
            yield [[row if at == odd else _USUAL] for at in range(len(values))]
    yield list(zip(*itertools.product(range(_MISSING), repeat=len(values)), strict=True))


def _common_outcome(results: Sequence[pd.Series]) -> Outcome:
    complete = [result for result in results if result.notna().all()] or results
    carrier = Carrier.for_values(complete[0])
    others = [result for result in results if not _has_dtype_of(carrier, result)]
    are_gapped = all(result.dtype == FLOATS.dtype and _has_only_gaps(result) for result in others)
    if others and carrier.numpy_kind in ("i", "u") and are_gapped:
        return Outcome(carrier, has_gaps=True)
    if others:
        raise Refused(f"it gives {carrier.dtype} or {others[0].dtype}, depending on the values")
    if carrier.type == NULL or not all(carrier.holds(result, carrier.typed(result)) for result in results):
        raise Refused(f"it gives {carrier.dtype} values that Arrow does not hold")
    return Outcome(carrier, has_gaps=False)


def _has_only_gaps(floats: pd.Series) -> bool:
    """Tell whether missing values are the only reason why these are not integers."""
    present = floats.dropna()
    return len(present) < len(floats) and bool((present % 1 == 0).all())


def usual_example(carrier: Carrier) -> pd.Series:
    """Return a Series of one value."""
    return _sample(carrier, [_USUAL])


def _sample(carrier: Carrier, rows: Sequence[int]) -> pd.Series:
    positions = pa.array([None if row == _MISSING else row for row in rows], INTEGER)
    return carrier.restore(pa.chunked_array([_examples(carrier).take(positions)]))


def _examples(carrier: Carrier) -> pa.Array:
    """Return the rows of a sample that are not missing."""
    kind = logical_type(carrier.type)
    if carrier.is_categorical:
        if not len(carrier.dtype.categories):
            raise Refused("the categories of its column are not known")
        return pa.array([0, len(carrier.dtype.categories) - 1] * 2, INTEGER)
    if kind == BOOLEAN:
        examples = pa.array([True, False] * 2)
    elif kind in (TEXT, BLOB):
        examples = pa.array(["1", ""] * 2)
    elif pa.types.is_decimal(kind):
        examples = pa.array([Decimal(1).scaleb(-kind.scale), Decimal(0)] * 2, kind)
    elif pa.types.is_integer(kind):
        limits = np.iinfo(kind.to_pandas_dtype())
        examples = pa.array([2, 0, limits.min, limits.max], kind)
    elif pa.types.is_floating(kind):
        examples = pa.array([2, 0, -0.1, 1e300]).cast(kind)
    elif pa.types.is_timestamp(kind) or pa.types.is_duration(kind) or kind == DATE:
        examples = pa.array([2, 0] * 2, INTEGER if kind == DATE else BIGINT).cast(kind)
    else:
        raise Refused(f"it computes from a column of {carrier.dtype}")
    return examples.cast(carrier.type)
