"""Compute pandas' reductions from the engine's measures, for groups and for whole columns alike."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.conversion.carriers import Carrier
from joinshuffle.dataframes.lifting.facts import StepRefused
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.procedures import sample_of
from joinshuffle.dataframes.lifting.values import COUNTS, FLOATS, Refused, Value
from joinshuffle.expressions import call, cast, literal, procedure_call
from joinshuffle.expressions.aggregates.summing import summand
from joinshuffle.plan.expressions import Expr, Procedure
from joinshuffle.plan.types import BIGINT, BOOLEAN, DOUBLE, TEXT

# It is given a measure's function, its argument, its type and whether it is DISTINCT, and returns its column.
Measuring = Callable[[str, Expr | None, pa.DataType, bool], Expr]
FUNCTIONS = ("sum", "mean", "min", "max", "count", "size", "nunique")


def reduced(lifter: Lifter, step: Step, function: str, value: Value, measure: Measuring, is_grouped: bool) -> Value:
    if function == "size":
        carrier = _carrier_of(function, value.carrier) if is_grouped and not value.pickled else COUNTS
        return Value(measure("count", None, BIGINT, False), carrier, may_lack=False)
    if function in ("count", "nunique"):
        counted = value.checked_key("count")
        carrier = _carrier_of(function, value.carrier) if is_grouped and function == "count" else COUNTS
        return Value(measure("count", counted, BIGINT, function == "nunique"), carrier, may_lack=False)
    if function in ("min", "max"):
        return _extreme(lifter, function, value, measure, is_grouped)
    return _total(
        step,
        function,
        value if function == "mean" and value.dtype.kind != "b" else lifter.settled(value),
        measure,
        is_grouped,
    )


def _extreme(lifter: Lifter, function: str, value: Value, measure: Measuring, is_grouped: bool) -> Value:
    if value.carrier.is_categorical or value.carrier.is_object:
        raise Refused(f"only pandas can compare {value.description}")
    value = lifter.settled(value) if value.typed.type == BOOLEAN else value
    extreme = measure(function, value.checked_key("compare"), value.typed.type, False)
    return Value(extreme, value.carrier, may_lack=value.may_lack or not is_grouped, gaps=value.gaps)


def _total(step: Step, function: str, value: Value, measure: Measuring, is_grouped: bool) -> Value:
    kind = value.typed.type
    is_number = kind in (DOUBLE, BOOLEAN) or pa.types.is_integer(kind)  # pandas sums narrow floats less exactly.
    if value.pickled or not is_number or value.dtype.kind not in "biuf" or isinstance(value.dtype, pd.SparseDtype):
        raise Refused(f"only pandas can add up {value.description}")
    argument, total_type = summand(function, value.present)
    total = measure("sum", argument, total_type, False)
    if function == "mean":
        count = cast(measure("count", value.present, BIGINT, False), DOUBLE)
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
    return (
        FLOATS if kind == DOUBLE else Carrier.of(np.dtype("uint64")) if pa.types.is_unsigned_integer(kind) else COUNTS
    )


@dataclass(frozen=True)
class _Narrowing:
    """Converts exact sums to pandas' integers. Where they do not fit, pandas wraps or widens them as only it knows."""

    step_name: str
    type: pa.DataType

    def __call__(self, arrays: Any) -> pa.Array:
        try:
            return arrays[0].cast(self.type)
        except pa.ArrowInvalid:
            raise StepRefused(self.step_name, f"a sum does not fit {self.type}") from None


_carriers: dict[tuple[str, str, pa.DataType], Carrier] = {}


def _carrier_of(function: str, carrier: Carrier) -> Carrier:
    """Return the carrier of a reduction by groups, as pandas shows it for a sample."""
    if (carrier.numpy_kind and function in ("count", "size")) or carrier.is_categorical:
        return COUNTS
    key = function, repr(carrier.dtype), carrier.type
    if key not in _carriers:
        with warnings.catch_warnings(action="ignore"):
            _carriers[key] = Carrier.of(getattr(sample_of(carrier)[0].groupby([0]), function)().dtype)
    return _carriers[key]
