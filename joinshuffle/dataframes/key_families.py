"""Keys of different families, such as text and numbers, never match. Merging them is refused, as in pandas."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
from distributed import get_worker

from joinshuffle.cluster.scheduler_plugin import first_value
from joinshuffle.dataframes.canonical_keys import Canonical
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


@dataclass(frozen=True)
class CheckedCanonical:
    """Encodes a key of a Dask DataFrame, whose family shows only when its partitions are computed."""

    encode: Canonical
    keys: str  # both keys, for errors
    expected: str | None  # the other side's family, if that is known
    token: str  # Otherwise the first partition of either side leaves its family on the scheduler, under this name.

    @property
    def type(self) -> pa.DataType:
        return self.encode.type

    def __call__(self, series: pd.Series) -> pa.Array | pa.ChunkedArray:
        if (found := family_of_values(series)) and found != (expected := self.expected or self._first(found)):
            raise mismatch(self.keys, found, expected)
        return self.encode(series)

    def _first(self, family: str) -> str:
        try:
            worker = get_worker()
        except ValueError:  # In a chain of merges, some of a key's values may come from a pandas DataFrame.
            return family
        return first_value(worker, self.token, family.encode()).decode()
