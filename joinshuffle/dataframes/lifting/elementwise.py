"""Lift the steps that compute each row's value from that row alone."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from joinshuffle.cluster.dask_internals.frame_steps import Operation, Step
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.native import TRANSLATIONS
from joinshuffle.dataframes.lifting.procedures import Checked, applied, outcome_of
from joinshuffle.dataframes.lifting.rows import ONE_ROW, Lifted, Rows
from joinshuffle.dataframes.lifting.values import Gap, Refused, Value
from joinshuffle.expressions import call
from joinshuffle.plan.expressions import Expr
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Filter
from joinshuffle.plan.types import TEXT

_MOST_TERMS = 400  # A program that feeds a column to itself doubles its expression at each step.
_BY_COLUMN = {"AsType": "dtypes", "Fillna": "value", "Round": "decimals"}  # For a DataFrame, these may be dicts.
_TAKE_LISTS = ("Isin", "Replace", "AsType", "ToDatetime")


@dataclass(frozen=True)
class _Call:
    """Calls an operation, with a Series in each of its `slots`, or else a DataFrame of one column."""

    operation: Operation
    slots: Sequence[int]
    labels: pd.Index | None
    scalar_slots: Sequence[int]  # These take the one value that all rows have, since pandas casts a scalar otherwise.

    def __call__(self, *series: pd.Series) -> Any:
        arguments = list(self.operation.arguments)
        for slot, column in zip(self.slots, series, strict=True):
            if slot in self.scalar_slots:
                arguments[slot] = column.iloc[0]
            else:
                arguments[slot] = column if self.labels is None else column.to_frame().set_axis(self.labels, axis=1)
        result = self.operation.function(*arguments, **self.operation.options)
        if len(self.scalar_slots) == len(self.slots):
            return pd.Series(result, index=series[0].index)
        return result if self.labels is None else result.iloc[:, 0]


def elementwise(lifter: Lifter, step: Step) -> Lifted:
    operation = step.operation()
    inputs = [argument for argument in operation.arguments if isinstance(argument, Step)]
    lifted = [lifter.of(given) for given in inputs]
    if any(isinstance(each.meta, pd.Index) for each in (step, *inputs)):
        raise Refused("it computes from an index")
    frame = aligned([each for each in lifted if each.rows is not ONE_ROW] or lifted)
    if step.ndim == 2:
        if [given.ndim for given in inputs] != [2]:
            raise Refused("it combines whole DataFrames")
        return replace(frame, columns=tuple(_by_column(lifter, step, inputs[0], frame)))
    if any(given.ndim == 2 for given in inputs):
        raise Refused("it computes from a whole DataFrame")
    values = [
        spread(lifter, given) if given.ndim < step.ndim else each.columns[0]
        for given, each in zip(inputs, lifted, strict=True)
    ]
    return replace(frame, columns=(_computed(lifter, step, operation, values, frame.rows),))


def spread(lifter: Lifter, step: Step) -> Value:
    """Return a scalar as the value of every row. An integer that is reduced from no rows is NaN, and so a float."""
    (scalar,) = lifter.of(step).columns
    if not scalar.may_lack or scalar.carrier.numpy_kind not in ("i", "u", "b"):
        return scalar
    gap = Gap(step.name, functools.partial(_missing_rows, lifter, ONE_ROW, scalar.typed))
    return replace(scalar, gaps=scalar.gaps | {gap})


def aligned(inputs: Sequence[Lifted]) -> Lifted:
    """Return the first of some inputs that must have the same rows and the same index."""
    if any(each.rows is not inputs[0].rows or each.index != inputs[0].index for each in inputs):
        raise Refused("its inputs have different rows, which pandas aligns by their index")
    return inputs[0]


def _by_column(lifter: Lifter, step: Step, given: Step, frame: Lifted) -> list[Value]:
    labels, parameter = given.meta.columns, _BY_COLUMN.get(step.kind)
    if step.kind in ("Isin", "Replace") or not labels.equals(step.meta.columns):
        raise Refused("it is applied to a whole DataFrame")
    choices = step[parameter] if parameter and isinstance(step[parameter], Mapping) else None
    values = []
    for at, (label, value) in enumerate(zip(labels, frame.columns, strict=True)):
        if choices is not None and label not in choices:
            values.append(value)
            continue
        operation = step.operation({parameter: choices[label]} if parameter and choices else None)
        values.append(_computed(lifter, step, operation, [value], frame.rows, at, labels[at : at + 1]))
    return values


def _computed(
    lifter: Lifter,
    step: Step,
    operation: Operation,
    values: Sequence[Value],
    rows: Rows,
    position: int = 0,
    labels: pd.Index | None = None,
) -> Value:
    slots = [at for at, argument in enumerate(operation.arguments) if isinstance(argument, Step)]
    constants = [None if at in slots else argument for at, argument in enumerate(operation.arguments)]
    _check_constants(step, [*constants, *operation.options.values()], values)
    if (terms := 1 + sum(value.terms for value in values)) > _MOST_TERMS:
        raise Refused("its expression is too long")
    scalar_slots = [at for at in slots if operation.arguments[at].ndim == 0]
    function = _Call(replace(operation, arguments=constants), slots, labels, scalar_slots)
    if translate := TRANSLATIONS.get(step.kind):
        operands = [values[slots.index(at)] if at in slots else constant for at, constant in enumerate(constants)]
        result = functools.cache(lambda: outcome_of(function, values, is_uniform=True).carrier)
        if value := translate(operands, result):
            return value
    values = [lifter.settled(value) for value in values]
    outcome = outcome_of(function, values)
    carrier, name = outcome.carrier, f"{step.name} {position}"
    if carrier.is_categorical and not any(value.carrier.is_like(carrier) for value in values):
        raise Refused("its categories depend on the values")
    checked = Checked(step.name, function, outcome)
    typed = applied(name, step.label, checked, values, carrier.type)
    gaps = frozenset([Gap(name, functools.partial(_missing_rows, lifter, rows, typed))] if outcome.has_gaps else [])
    may_lack = outcome.has_gaps or carrier.numpy_kind not in ("i", "u", "b")
    return Value(typed, carrier, may_lack=may_lack, gaps=gaps, terms=terms)


def _missing_rows(lifter: Lifter, rows: Rows, typed: Expr) -> Node:
    node, conditions = lifter.attached(rows.node, [call("is_null", typed)])
    return Filter(node, tuple(conditions))


def _check_constants(step: Step, constants: Sequence[Any], values: Sequence[Value]) -> None:
    """Refuse the arguments that would make a row's value depend on its position, or on other rows."""
    if step.kind == "ToDatetime" and (values[0].typed.type == TEXT or values[0].carrier.is_categorical):
        raise Refused("pandas takes the format of dates from the first of them")
    if step.kind == "AsType" and values[0].dtype.kind in "mM" and any(map(_is_text_dtype, constants)):
        raise Refused("pandas chooses one format for all the times of a partition")
    if step.kind == "UFuncElemwise" and not isinstance(step["func"], np.ufunc):
        raise Refused("its function is not one of NumPy's ufuncs")
    if step.kind == "FunctionMap":
        constants = [*step["args"], *step["kwargs"].values()]
        if step["accessor"] == "dt" and any(isinstance(given, str) and given == "infer" for given in constants):
            raise Refused("pandas infers daylight saving time from other rows")
    if step.kind in ("FunctionMap", "PropertyMap") and step["accessor"] not in ("str", "dt"):
        raise Refused("it is neither a text nor a time method")
    if step.kind == "Replace":
        _check_replacements(step, values[0])
    if step.kind not in _TAKE_LISTS and not all(map(_is_plain, constants)):
        raise Refused("one of its arguments is a list, a function or a pandas object")


def _is_text_dtype(constant: Any) -> bool:
    return constant is not None and pd.api.types.is_string_dtype(constant)


def _check_replacements(step: Step, value: Value) -> None:
    """Refuse a new value that changes the dtype, but only of a column that has the old value, as no sample does."""
    old, new = step["to_replace"], step["value"]
    if new is None and not isinstance(old, Mapping):
        raise Refused("pandas may fill the values from other rows")
    given = old if new is None else new
    listed = given.values() if isinstance(given, Mapping) else given if pd.api.types.is_list_like(given) else [given]
    for replacement in listed:
        outcome = outcome_of(functools.partial(_all_replaced, replacement), [value], is_uniform=True)
        if not outcome.carrier.is_like(value.carrier):
            raise Refused(f"it gives {value.dtype} or {outcome.carrier.dtype}, depending on the values")


def _all_replaced(replacement: Any, series: pd.Series) -> pd.Series:
    return series.replace(series.iloc[0], replacement)


def _is_plain(constant: Any) -> bool:
    if isinstance(constant, tuple):  # This is for `startswith`.
        return all(isinstance(item, str) for item in constant)
    is_zone = hasattr(constant, "utcoffset")
    is_scalar = isinstance(constant, Hashable) and pd.api.types.is_scalar(constant)
    return is_zone or is_scalar or isinstance(constant, re.Pattern | slice | pd.DateOffset)
