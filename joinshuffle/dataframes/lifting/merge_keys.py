"""Encode the keys of a merge so that the engine finds two equal in just the rows that pandas matches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from joinshuffle.dataframes.conversion.canonical_keys import Canonical
from joinshuffle.dataframes.conversion.key_families import family_of_dtype, mismatch
from joinshuffle.dataframes.lifting.lifter import Lifter
from joinshuffle.dataframes.lifting.procedures import applied
from joinshuffle.dataframes.lifting.values import Value, is_plain_number
from joinshuffle.plan.types import BLOB, DATE, TEXT


def comparable_keys(lifter: Lifter, pair: Sequence[Value], names: Sequence[str]) -> list[Value]:
    """Return each side's key as the engine must compare it. A missing key is NULL, and matches another."""
    check_families(lifter, pair, names)
    if are_compared_alike(*pair):
        return [replace(value, typed=value.present, has_nan=False, test=None) for value in pair]
    has_times = any(value.dtype.kind == "M" for value in pair)
    return [
        Value(
            applied(f"canonical {has_times}", "key", Canonical(name, has_times), [value], BLOB),
            value.carrier,
            may_lack=value.may_lack,
        )
        for value, name in zip(pair, names, strict=True)
    ]


def check_families(lifter: Lifter, pair: Sequence[Value], names: Sequence[str]) -> None:
    ours, theirs = (value.families for value in pair)
    # Two columns of objects may hold anything, so pandas refuses no values in them.
    is_checked = any(family_of_dtype(value.dtype) for value in pair)
    if is_checked and ours and theirs and None not in ours | theirs and ours.isdisjoint(theirs):
        both = " with ".join(f"{name} ({value.dtype})" for name, value in zip(names, pair, strict=True))
        lifter.problems.append(mismatch(both, min(map(str, ours)), min(map(str, theirs))))


def are_compared_alike(left: Value, right: Value) -> bool:
    """Tell whether the engine's own equality and order, which are faster, are pandas' for these two."""
    if not (left.sorts_as_in_pandas and right.sorts_as_in_pandas):
        return False
    if left.carrier.is_like(right.carrier):
        return True
    return _kind(left) is not None and _kind(left) == _kind(right)


def _kind(value: Value) -> str | None:
    kind = value.typed.type
    if value.carrier.is_categorical or isinstance(value.dtype, pd.PeriodDtype):
        return None
    if is_plain_number(value.carrier):
        return "number"
    if pa.types.is_timestamp(kind):
        return "zoned" if kind.tz else "naive"
    if pa.types.is_duration(kind) or pa.types.is_boolean(kind):
        return str(kind.id)
    return {TEXT: "text", DATE: "date"}.get(kind)
