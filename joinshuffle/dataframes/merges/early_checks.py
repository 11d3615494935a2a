"""Refuse at once a merge that cannot work, where that shows without computing anything."""

from __future__ import annotations

import datetime as dt
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.conversion.key_families import family_of_dtype, family_of_values, mismatch
from joinshuffle.dataframes.merges.merge_dtypes import key_name
from joinshuffle.dataframes.merges.merge_layout import Layout, Slot
from joinshuffle.dataframes.merges.merge_spec import Nearness
from joinshuffle.errors import Error
from joinshuffle.sources.dask.dask_table import FrameColumn

_DIRECTIONS = ("backward", "forward", "nearest")


def check_keys(inputs: Sequence[Step], layout: Layout) -> None:
    metas = [side.meta for side in inputs]
    for pair in layout.keys:
        dtypes = [_empty(inputs, slot).dtype for slot in pair]
        expected = [family_of_dtype(dtype) for dtype in dtypes]
        if expected[0] == expected[1]:  # Two columns of objects may hold anything, so pandas refuses no values in them.
            continue
        first, second = (_family(inputs, slot) for slot in pair)
        if first and second and first != second:
            both = (f"{key_name(metas, slot)} ({dtype})" for slot, dtype in zip(pair, dtypes, strict=True))
            raise mismatch(" with ".join(both), first, second)


def _empty(inputs: Sequence[Step], slot: Slot) -> pd.Series:
    meta = inputs[slot.side].meta
    return FrameColumn.at(meta, slot.position).of(meta)


def _family(inputs: Sequence[Step], slot: Slot) -> str | None:
    """Return a key's family if its data or its files vouch for it. Any other meta is a guess."""
    side = inputs[slot.side]
    if side.kind == "FromPandas":
        return family_of_values(FrameColumn.at(side.meta, slot.position).of(side.pandas_data))
    return family_of_dtype(_empty(inputs, slot).dtype) if side.kind == "ReadParquetFSSpec" else None


def checked_nearness(
    inputs: Sequence[Step], layout: Layout, direction: Any, tolerance: Any, allow_exact_matches: Any
) -> Nearness:
    if not isinstance(direction, str) or direction not in _DIRECTIONS:
        raise Error(f"direction must be one of {', '.join(_DIRECTIONS)}, not {direction!r}.")
    if not isinstance(allow_exact_matches, bool | np.bool_):
        raise Error(f"allow_exact_matches must be True or False, not {allow_exact_matches!r}.")
    if tolerance is not None:
        dtype = _empty(inputs, layout.keys[-1][0]).dtype
        is_span = isinstance(tolerance, dt.timedelta | np.timedelta64)
        if not (is_span or isinstance(tolerance, numbers.Real)) or (
            dtype.kind in "iufmM" and is_span != (dtype.kind in "mM")
        ):
            wanted = "a Timedelta" if dtype.kind in "mM" else "a number"
            raise Error(f"tolerance must be {wanted} for a key of {dtype}, not {tolerance!r}.")
        if not tolerance >= (pd.Timedelta(0) if is_span else 0):
            raise Error(f"tolerance cannot be {tolerance!r}: it must be zero or more.")
    return Nearness(direction, tolerance, bool(allow_exact_matches))
