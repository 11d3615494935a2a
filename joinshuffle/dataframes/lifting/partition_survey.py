"""Learn what a column of a Dask DataFrame holds from its partitions, since its meta is only a guess."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinshuffle.cluster.dask_internals.frame_metadata import has_unknown_categories
from joinshuffle.dataframes.conversion.carriers import LARGEST_EXACT_FLOAT, Carrier
from joinshuffle.dataframes.conversion.key_families import family_of_values
from joinshuffle.dataframes.lifting.facts import Found
from joinshuffle.dataframes.lifting.values import FLOATS
from joinshuffle.errors import Error
from joinshuffle.plan.source import ColumnStatistics
from joinshuffle.plan.types import NULL
from joinshuffle.sources.dask.dask_table import FrameColumn

_PICKLE_BYTES = 64


@dataclass(frozen=True)
class Seen:
    """This describes one column of one partition."""

    carrier: Carrier
    rows: int
    missing: int
    is_exact: bool  # It needs no pickles.
    family: str | None
    nbytes: int
    bounds: tuple[int, int] | None  # of NumPy integers


def as_frame(partition: Any) -> pd.DataFrame:
    return partition if isinstance(partition, pd.DataFrame) else partition.to_frame()


def looked_at(columns: Mapping[int, FrameColumn], partition: Any) -> tuple[int, dict[int, Seen]]:
    """Return the partition's number of rows, and what each of the columns holds."""
    frame = as_frame(partition)
    if len(frame):
        return len(frame), {at: _seen(column.of(frame)) for at, column in columns.items()}
    # Without rows, only its categories are worth knowing.
    with contextlib.suppress(Error):
        empty = {at: column.of(frame) for at, column in columns.items()}
        return 0, {at: _seen(series) for at, series in empty.items() if _has_known_categories(series.dtype)}
    return 0, {}


def _has_known_categories(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and not has_unknown_categories(dtype)


def _seen(series: pd.Series) -> Seen:
    carrier, missing = Carrier.for_values(series), int(series.isna().sum())
    is_exact, nbytes = carrier.type != NULL, series.array.nbytes
    if carrier.is_object or not is_exact or getattr(series.dtype, "storage", None) == "python":
        typed = carrier.typed(series)
        is_exact = carrier.holds(series, typed) and is_exact
        nbytes = typed.nbytes + (not is_exact) * _PICKLE_BYTES * typed.null_count
    bounds = (int(series.min()), int(series.max())) if carrier.numpy_kind in ("i", "u") else None
    family = family_of_values(series) if missing < len(series) else None
    return Seen(carrier, len(series), missing, is_exact, family, nbytes, bounds)


def guessed(position: int, dtype: Any) -> Found:
    """Describe a column by its expected dtype alone."""
    if has_unknown_categories(dtype):
        dtype = pd.CategoricalDtype(dtype.categories[:0], dtype.ordered)
    carrier = Carrier.of(dtype)
    pickles = f"{position} pickled" if carrier.type == NULL else None
    return Found(str(position), carrier, pickles, may_lack=carrier.numpy_kind not in ("i", "u", "b"))


def united(position: int, expected: Any, parts: Sequence[Seen]) -> Found:
    """Describe a column by its partitions that have rows."""
    families = frozenset(part.family for part in parts if part.missing < part.rows)
    guess = replace(guessed(position, expected), families=families)
    if not parts:
        return guess
    may_lack = any(part.missing for part in parts)
    if carrier := _exact_carrier(parts):
        return Found(guess.field, carrier, may_lack=may_lack, families=families)
    if all(part.carrier.dtype == parts[0].carrier.dtype for part in parts):
        carrier = parts[0].carrier
    elif {part.carrier.dtype.kind for part in parts} in ({"i"}, {"f"}):  # pandas takes the widest.
        carrier = Carrier.of(pd.concat([pd.Series([0], dtype=part.carrier.dtype) for part in parts]).dtype)
    else:
        carrier = Carrier.of(np.dtype(object)) if guess.carrier.is_categorical else guess.carrier
    return Found(guess.field, carrier, f"{position} pickled", may_lack, families=families)


def _exact_carrier(parts: Sequence[Seen]) -> Carrier | None:
    """Return a carrier that holds every partition without pickles, in the dtype that they would have together."""
    carriers = [part.carrier for part in parts]
    if not all(part.is_exact for part in parts):
        return None
    if all(carrier.is_like(carriers[0]) for carrier in carriers):
        return carriers[0]
    if all(carrier.is_categorical for carrier in carriers):
        first, *others = [c.dtype.categories for c in carriers if len(c.dtype.categories)] or [pd.Index([])]
        if all(categories.dtype == first.dtype for categories in others):
            return Carrier.of(pd.CategoricalDtype(first.append(others).unique(), carriers[0].dtype.ordered))
    # pandas makes floats of the partitions in which an integer is missing.
    integers = [part for part in parts if not part.carrier.is_like(FLOATS)]
    fit = all(part.bounds and max(map(abs, part.bounds)) <= LARGEST_EXACT_FLOAT for part in integers)
    return FLOATS if fit and len(integers) < len(parts) else None


def statistics_of(found: Found, parts: Sequence[Seen]) -> ColumnStatistics:
    rows = max(sum(part.rows for part in parts), 1)
    width, missing = sum(part.nbytes for part in parts) / rows, sum(part.missing for part in parts) / rows
    if found.carrier.is_categorical:
        return ColumnStatistics(4, len(found.carrier.dtype.categories), missing)
    bounds = [bound for part in parts for bound in part.bounds or (math.inf,)]
    if found.pickles or not bounds or math.inf in bounds:
        return ColumnStatistics(width, None, missing)
    low, high = (pa.scalar(bound, found.carrier.type) for bound in (min(bounds), max(bounds)))
    return ColumnStatistics(width, min(max(bounds) - min(bounds) + 1, rows), missing, low, high)
