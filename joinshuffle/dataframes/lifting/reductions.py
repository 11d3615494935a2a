"""Compute pandas' reductions from the engine's measures, for groups and for whole columns alike."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.lifting.facts import StepRefused
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.procedures import checked_key, checked_presence, usual_example
from joinshuffle.dataframes.lifting.values import COUNTS, FLOATS, Refused, Value
from joinshuffle.expressions import call, cast, literal, procedure_call
from joinshuffle.expressions.aggregates.summing import summand
from joinshuffle.plan.expressions import Column, Expr, Procedure
from joinshuffle.plan.types import BIGINT, BOOLEAN, DOUBLE, TEXT

# It is given a measure's function, its argument, its type and whether it is DISTINCT, and returns its column.
Measuring = Callable[[str, Expr | None, pa.DataType, bool], Expr]
FUNCTIONS = ("sum", "mean", "min", "max", "count", "size", "nunique")
ANY_VALUE = Value(Column("", DOUBLE), COUNTS)  # This is the argument of a size, which reads none.


def reduced(lifter: Lifter, step: Step, function: str, value: Value, measure: Measuring, is_grouped: bool) -> Value:
    if function in ("size", "count", "nunique"):
        return _count(step, function, value, measure, is_grouped)
    if value.typed.type == BOOLEAN or function == "sum":  # Their gaps would change the dtype of the result.
        value = lifter.settled(value)
    if function in ("min", "max"):
        return _extreme(step, function, value, measure, is_grouped)
    return _total(step, function, value, measure, is_grouped)


def _count(step: Step, function: str, value: Value, measure: Measuring, is_grouped: bool) -> Value:
    counted = None if function == "size" else checked_key(step, value, "count")
    follows_dtype = is_grouped and function != "nunique" and not value.pickled
    carrier = _carrier_of(function, value.carrier) if follows_dtype else COUNTS
    return Value(measure("count", counted, BIGINT, function == "nunique"), carrier, may_lack=False)


def _extreme(step: Step, function: str, value: Value, measure: Measuring, is_grouped: bool) -> Value:
    if value.carrier.is_categorical or value.carrier.is_object:
        raise Refused(f"only pandas can compare {value.description}")
    extreme = measure(function, checked_key(step, value, "compare"), value.typed.type, False)
    if is_grouped:
        return Value(extreme, value.carrier, may_lack=value.may_lack, gaps=value.gaps)
    is_nullable_number = value.dtype.kind in "biuf" and not value.carrier.numpy_kind
    if not is_nullable_number:
        return Value(extreme, value.carrier, gaps=value.gaps)
    carrier = Carrier.of(pd.Series([usual_example(value.carrier).max()]).dtype)  # A scalar is never nullable.
    if not np.can_cast(value.dtype.numpy_dtype, carrier.dtype):
        raise Refused(f"the type of its result depends on the values of {value.description}")
    return Value(cast(extreme, carrier.type), carrier)


def _total(step: Step, function: str, value: Value, measure: Measuring, is_grouped: bool) -> Value:
    kind = value.typed.type
    is_number = kind in (DOUBLE, BOOLEAN) or pa.types.is_integer(kind)  # pandas sums narrow floats less exactly.
    if value.pickled or not is_number or value.dtype.kind not in "biuf" or isinstance(value.dtype, pd.SparseDtype):
        raise Refused(f"only pandas can add up {value.description}")
    present = checked_presence(step, value)
    argument, total_type = summand(function, present)
    total = measure("sum", argument, total_type, False)
    if function == "mean":
        count = cast(measure("count", present, BIGINT, False), DOUBLE)
        mean = call("case", call(">", count, literal(0)), call("/", cast(total, DOUBLE), count))
        carrier = _carrier_of(function, value.carrier) if is_grouped else FLOATS
        return Value(mean, carrier, has_nan=True, terms=8)
    carrier = _carrier_of(function, value.carrier) if is_grouped else _scalar_sum(kind)
    total = call("coalesce", total, cast(literal(0), total_type))
    if total_type == DOUBLE:
        return Value(total, carrier, has_nan=True, terms=3)
    code = _Narrowing(step.name, carrier.type)
    procedure = Procedure(pa.scalar(f"{step.name} as {carrier.type}", TEXT), code=code, label=str(carrier.type))
    return Value(procedure_call(procedure, [total], carrier.type), carrier, may_lack=False, terms=4)


def _scalar_sum(kind: pa.DataType) -> Carrier:
    if pa.types.is_unsigned_integer(kind):
        return Carrier.of(np.dtype(np.uint64))
    return FLOATS if kind == DOUBLE else COUNTS


@dataclass(frozen=True)
class _Narrowing:
    """Converts exact sums to pandas' integers. Where they do not fit, pandas wraps or widens them as only it knows."""

    step_name: str
    type: pa.DataType

    def __call__(self, arrays: Sequence[pa.Array]) -> pa.Array:
        try:
            return arrays[0].cast(self.type)
        except pa.ArrowInvalid:
            raise StepRefused(self.step_name, f"a sum does not fit {self.type}") from None


def _carrier_of(function: str, carrier: Carrier) -> Carrier:
    """Return the carrier of a reduction by groups, as pandas shows it for a sample."""
    if (carrier.numpy_kind and function in ("count", "size")) or carrier.is_categorical:
        return COUNTS
    return _sampled_carrier(function, carrier)


@functools.lru_cache(maxsize=256)
def _sampled_carrier(function: str, carrier: Carrier) -> Carrier:
    with warnings.catch_warnings(action="ignore"):
        return Carrier.of(getattr(usual_example(carrier).groupby([0]), function)().dtype)
