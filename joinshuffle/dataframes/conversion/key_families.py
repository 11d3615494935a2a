"""Keys of different families, such as text and numbers, never match. Merging them is refused, as in pandas."""

from __future__ import annotations

from typing import Any

import pandas as pd
import pyarrow as pa

from joinshuffle.errors import Error

NUMBERS, TEXTS, NAIVE_TIMES, ZONED_TIMES = "numbers", "text", "times without a zone", "times with a zone"

_OF_KIND = dict.fromkeys("biufc", NUMBERS) | {"m": "durations", "U": TEXTS, "S": "bytes"}
_OF_INFERRED = dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal", "boolean"], NUMBERS)
_OF_INFERRED |= {"string": TEXTS, "bytes": "bytes", "timedelta": "durations"}


def family_of_dtype(dtype: Any) -> str | None:
    """Return the family of a dtype's values, or None if the dtype does not tell."""
    if isinstance(dtype, pd.CategoricalDtype):
        return family_of_values(pd.Series(dtype.categories))
    if isinstance(dtype, pd.StringDtype):
        return TEXTS
    if isinstance(dtype, pd.PeriodDtype):
        return f"values of {dtype}"
    if isinstance(dtype, pd.IntervalDtype):
        return "intervals"
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_decimal(dtype.pyarrow_dtype):
        return NUMBERS
    if dtype.kind == "M":
        return ZONED_TIMES if getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None) else NAIVE_TIMES
    return _OF_KIND.get(dtype.kind)


def family_of_values(series: pd.Series) -> str | None:
    """Return the family of a column's values, or None if it has no values or mixed ones."""
    if series.isna().all():
        return None
    if family := family_of_dtype(series.dtype):
        return family
    inferred = pd.api.types.infer_dtype(series, skipna=True)
    if inferred not in ("date", "datetime"):
        return _OF_INFERRED.get(inferred)
    families = {ZONED_TIMES if getattr(time, "tzinfo", None) else NAIVE_TIMES for time in series.dropna().unique()}
    return families.pop() if len(families) == 1 else None


def mismatch(keys: str, first: str, second: str) -> Error:
    return Error(f"Cannot merge {keys}: {first} never equal {second}. Convert them to one dtype first, as with astype.")
