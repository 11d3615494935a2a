"""Have pandas itself compute a step inside the plan, a batch at a time, so that the meaning is pandas' own.

The dtype of the result is learned from samples, and checked for every batch. If it differs, or pandas raises, the step
is left to Dask after all.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinshuffle.columns.batch import Batch
from joinshuffle.columns.boundary import to_table
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.lifting.facts import StepRefused
from joinshuffle.dataframes.lifting.values import FLOATS, Refused, Value
from joinshuffle.errors import Error
from joinshuffle.expressions import procedure_call
from joinshuffle.plan.expressions import Column, Expr, Procedure
from joinshuffle.plan.types import BIGINT, BLOB, BOOLEAN, DATE, INTEGER, NULL, TEXT, is_numeric, logical_type

Function = Callable[..., Any]  # It takes a pandas Series for each value.
_USUAL, _UNUSUAL, _MISSING = range(3)  # These are the rows of a sample.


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
        try:
            result = self.function(*series)
        except Error:
            raise
        except Exception as problem:  # Dask raises it again, unless only rows that it never sees are to blame.
            raise StepRefused(self.step_name, f"pandas raised {type(problem).__name__}") from None
        typed = carrier.typed(result)
        is_gapped = self.outcome.has_gaps and result.dtype == np.float64 and typed.null_count
        if not (is_gapped or Carrier(result.dtype, carrier.type).is_like(carrier)) or not carrier.holds(result, typed):
            raise StepRefused(self.step_name, f"it gives {result.dtype} or {carrier.dtype}, depending on the values")
        return typed


def outcome_of(function: Function, values: Sequence[Value], is_uniform: bool = False) -> Outcome:
    """Try the function on samples. If `is_uniform`, its dtype is known not to depend on the values."""
    for value in values:
        if value.pickled:
            raise Refused(f"it computes from {value.description}")
    samples = [sample_of(value.carrier) for value in values]
    trials = [[_USUAL] * len(values)]
    for at, value in enumerate(() if is_uniform else values):
        trials += [[*trials[0][:at], row, *trials[0][at + 1 :]] for row in (_UNUSUAL, _MISSING)[: 1 + value.may_lack]]
    results = []
    with warnings.catch_warnings(action="ignore"):
        for trial in trials:
            with contextlib.suppress(Exception):  # Real values may never be like these.
                results.append(function(*(sample[row].copy() for sample, row in zip(samples, trial, strict=True))))
            if not results:
                raise Refused(f"pandas cannot do it to a sample of {' and '.join(str(v.dtype) for v in values)}")
    if not all(isinstance(result, pd.Series) and len(result) == 1 for result in results):
        raise Refused("it does not give one value for each row")
    return _common_outcome(results)


def _common_outcome(results: Sequence[pd.Series]) -> Outcome:
    present = [result for result in results if result.notna().all()] or results
    carrier = Carrier.for_values(present[0])
    others = [r for r in results if not Carrier(r.dtype, carrier.type).is_like(carrier)]
    if carrier.numpy_kind in ("i", "u") and others and all(r.dtype == FLOATS.dtype and r.isna().all() for r in others):
        return Outcome(carrier, has_gaps=True)
    if others:
        raise Refused(f"it gives {carrier.dtype} or {others[0].dtype}, depending on the values")
    if carrier.type == NULL or not all(carrier.holds(result, carrier.typed(result)) for result in results):
        raise Refused(f"it gives {carrier.dtype} values that Arrow does not hold")
    return Outcome(carrier, has_gaps=False)


_samples: dict[tuple[str, pa.DataType], list[pd.Series]] = {}


def sample_of(carrier: Carrier) -> list[pd.Series]:
    """Return three Series of one row: a usual value, one such as zero or empty text, and a missing one."""
    key = repr(carrier.dtype) + getattr(carrier.dtype, "storage", ""), carrier.type
    if key in _samples:
        return _samples[key]
    both = _examples(carrier)
    arrays = [both.slice(0, 1), both.slice(1), pa.nulls(1, both.type)]
    sample = [carrier.restore(pa.chunked_array([array])) for array in arrays]
    return sample if carrier.is_categorical else _samples.setdefault(key, sample)


def _examples(carrier: Carrier) -> pa.Array:
    kind = logical_type(carrier.type)
    if carrier.is_categorical:
        if not len(carrier.dtype.categories):
            raise Refused("the categories of its column are not known")
        return pa.array([0, len(carrier.dtype.categories) - 1], INTEGER)
    if kind == BOOLEAN:
        examples = pa.array([True, False])
    elif kind in (TEXT, BLOB):
        examples = pa.array(["1", ""])
    elif pa.types.is_decimal(kind):
        examples = pa.array([Decimal(1).scaleb(-kind.scale), Decimal(0)], kind)
    elif is_numeric(kind) or pa.types.is_timestamp(kind) or pa.types.is_duration(kind) or kind == DATE:
        examples = pa.array([2, 0], INTEGER if kind == DATE else BIGINT).cast(kind)
    else:
        raise Refused(f"it computes from a column of {carrier.dtype}")
    return examples.cast(carrier.type)
