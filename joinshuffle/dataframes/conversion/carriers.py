"""A carrier takes a pandas column through a join, and brings it back as it was.

Most columns travel as one Arrow array. But an object column may hold anything, and the partitions of a Dask DataFrame
may disagree on a dtype. Such a column travels as two: the values that its Arrow type holds exactly, and the pickles of
all others.
"""

from __future__ import annotations

import contextlib
import datetime as dt
import functools
import pickle
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.pandas_io import CONVERSION_ERRORS, nullable, to_series
from joinshuffle.errors import Error
from joinshuffle.plan.types import BIGINT, BLOB, BOOLEAN, DATE, DOUBLE, INTEGER, NULL, TEXT, is_numeric, logical_type

# An object of exactly one of these classes comes back from that Arrow type as it was.
_CLASSES: dict[pa.DataType, type] = {TEXT: str, BLOB: bytes, DATE: dt.date, BOOLEAN: bool, BIGINT: int, DOUBLE: float}
LARGEST_EXACT_FLOAT = 2**53


@dataclass(frozen=True)
class Carrier:
    """Converts a column that is expected to have `dtype` to Arrow and back."""

    dtype: Any
    type: pa.DataType  # It is NULL if Arrow has no type for the dtype, so that every value is pickled.
    is_shared: bool = False  # The column takes its values from keys of different dtypes, and maybe time zones.

    def __post_init__(self) -> None:
        # pandas 2 fills an index's hash table on first use, and a thread that finds it half full sees duplicates.
        if self.is_categorical:
            self.dtype.validate_categories(self.dtype.categories)

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle through the constructor, which runs before a worker's threads share the carrier."""
        return Carrier, (self.dtype, self.type, self.is_shared)

    @staticmethod
    def of(dtype: Any, example: object = "", is_shared: bool = False) -> Carrier:
        """Return the carrier for a dtype. For objects, `example` is a value that chooses the Arrow type."""
        if isinstance(dtype, pd.CategoricalDtype):
            return Carrier(dtype, INTEGER)
        if _is_object(dtype):
            kind = next((kind for kind, cls in _CLASSES.items() if type(example) is cls), TEXT)
            return Carrier(dtype, kind, is_shared)
        return Carrier(dtype, _arrow_type(dtype), is_shared)

    @staticmethod
    def for_values(series: pd.Series) -> Carrier:
        objects = series.to_numpy() if _is_object(series.dtype) else ()
        return Carrier.of(series.dtype, next((value for value in objects if pd.isna(value) is not True), ""))

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.dtype, pd.CategoricalDtype)

    @property
    def is_object(self) -> bool:
        return _is_object(self.dtype)

    @property
    def numpy_kind(self) -> str | None:
        """Return the dtype's kind, such as "f", or None for an extension dtype."""
        return self.dtype.kind if isinstance(self.dtype, np.dtype) else None

    def is_like(self, other: Carrier) -> bool:
        """Tell whether the two encode values alike. pandas calls dtypes equal whose categories differ in order."""
        if self.type != other.type or type(self.dtype) is not type(other.dtype) or self.dtype != other.dtype:
            return False
        return not self.is_categorical or bool(self.dtype.categories.equals(other.dtype.categories))

    def holds(self, series: pd.Series, typed: pa.Array | pa.ChunkedArray) -> bool:
        """Tell whether `typed`, the series' own, has all of its values, so that none needs a pickle."""
        return not len(self._left_out(series, typed))

    def typed(self, series: pd.Series) -> pa.Array | pa.ChunkedArray:
        """Return the values that `type` holds exactly, with NULL in the place of the others."""
        if isinstance(series.dtype, pd.CategoricalDtype):
            return self._typed_categories(series)
        if self.type != NULL and not isinstance(self.dtype, pd.CategoricalDtype):
            with contextlib.suppress(*CONVERSION_ERRORS):
                return self._typed_objects(series) if _is_object(series.dtype) else self._typed_column(series)
        return pa.nulls(len(series), self.type)

    def _typed_categories(self, series: pd.Series) -> pa.Array:
        categories, codes = series.cat.categories, series.cat.codes.to_numpy()
        if not isinstance(self.dtype, pd.CategoricalDtype):
            return expanded(self.typed(pd.Series(categories)), codes)
        positions = np.arange(len(categories))
        if not categories.equals(self.dtype.categories):
            positions = self.dtype.categories.astype(object).get_indexer(categories.astype(object))
        return expanded(pa.array(positions, INTEGER, mask=positions < 0), codes)

    def _typed_objects(self, series: pd.Series) -> pa.Array | pa.ChunkedArray:
        objects = series.to_numpy()
        wanted = None if isinstance(self.dtype, pd.PeriodDtype) else _CLASSES.get(self.type)
        fits = np.fromiter((type(value) is wanted for value in objects), bool, len(objects))
        return pa.array(np.where(fits, objects, np.array(None)), self.type)

    def _typed_column(self, series: pd.Series) -> pa.Array | pa.ChunkedArray:
        if isinstance(self.dtype, pd.PeriodDtype) or isinstance(series.dtype, pd.PeriodDtype):
            if series.dtype != self.dtype:
                return pa.nulls(len(series), self.type)
            return pa.array(series.array.asi8, mask=series.isna().to_numpy())
        array = _to_arrow(series)
        if array.type == self.type:
            return array
        found = logical_type(array.type)
        if found == logical_type(self.type):  # The scan converts every layout of a type to the engine's.
            return array
        if not _is_object(self.dtype) and self._has_same_meaning(found):
            converted = array.cast(self.type)
            if converted.cast(array.type).equals(array):
                return converted
        return pa.nulls(len(series), self.type)

    def _has_same_meaning(self, found: pa.DataType) -> bool:
        if pa.types.is_timestamp(found) and pa.types.is_timestamp(self.type):
            return bool(found.tz == self.type.tz or (self.is_shared and found.tz and self.type.tz))
        pair = (found, self.type)
        is_number = all(is_numeric(kind) and not pa.types.is_decimal(kind) for kind in pair)
        return is_number or all(map(pa.types.is_duration, pair))

    def pickled(self, series: pd.Series, typed: pa.Array | pa.ChunkedArray) -> pa.Array:
        """Return the pickles of the values that `typed` leaves out, with NULL in the place of the others."""
        rows = self._left_out(series, typed)
        positions, objects = _distinct_objects(series.iloc[rows])
        codes = np.full(len(series), -1, np.int32)
        codes[rows] = positions
        try:
            entries = [cloudpickle.dumps(value) for value in objects]
        except (pickle.PicklingError, TypeError, AttributeError) as problem:
            raise Error(f"Column {series.name!r} holds an object that cannot be pickled: {problem}") from None
        # The engine keeps a dictionary, which is half the size, only if that has an entry.
        return expanded(pa.array([*entries, b""], BLOB), codes)

    def _left_out(self, series: pd.Series, typed: pa.Array | pa.ChunkedArray) -> np.ndarray[Any, Any]:
        """Return the numbers of the rows whose values `typed` lacks."""
        if not typed.null_count:
            return np.empty(0, np.intp)
        rows = np.flatnonzero(np.asarray(typed.is_null()))
        others = series.iloc[rows]
        if _is_object(series.dtype) and self.is_object:  # NaN, NaT and pd.NA are objects like any other.
            return np.extract([value is not None for value in others.to_numpy()], rows)
        return np.extract(others.notna(), rows)

    def restore(self, typed: pa.ChunkedArray, pickled: pa.ChunkedArray | None = None) -> pd.Series:
        """Rebuild the pandas column from its Arrow columns. It gets `dtype`, or else one that holds its values."""
        if pickled is None or pickled.null_count == len(pickled):
            return self._from_typed(typed)
        objects = np.full(len(typed), None, object)
        if typed.null_count < len(typed):
            objects[np.asarray(typed.is_valid())] = self._from_typed(typed.drop_null()).to_numpy(object)
        objects[np.asarray(pickled.is_valid())] = _unpickled(pickled.drop_null())
        return pd.Series(objects, dtype=object) if self.is_object else self._inferred(objects)

    def _from_typed(self, typed: pa.ChunkedArray) -> pd.Series:
        dtype = self.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return pd.Series(pd.Categorical.from_codes(typed.fill_null(-1).to_numpy(), dtype=dtype))
        if _is_object(dtype):
            return pd.Series(typed.to_pandas(integer_object_nulls=True).to_numpy(object, na_value=None), dtype=object)
        if isinstance(dtype, pd.PeriodDtype):
            return pd.Series(pd.arrays.PeriodArray(typed.fill_null(pd.NaT.value).to_numpy().copy(), dtype=dtype))
        if isinstance(dtype, pd.Float32Dtype | pd.Float64Dtype):  # In pandas 2, they hold NaN apart from NA.
            return pd.Series(dtype.__from_arrow__(typed))
        if self.type == NULL:
            return pd.Series([], dtype=nullable(dtype) if len(typed) else dtype).reindex(range(len(typed)))
        if typed.null_count and nullable(dtype) != dtype:
            return _with_holes(typed)
        return to_series(typed, dtype)

    def _inferred(self, objects: np.ndarray[Any, Any]) -> pd.Series:
        present = pd.Series(objects, dtype=object).dropna()
        series = _preferably_as(self.dtype if self.type == NULL else None, present)
        if len(series) < len(objects):
            series = series.astype(nullable(series.dtype))
        return series.reindex(range(len(objects)))


def expanded(entries: pa.Array | pa.ChunkedArray, codes: np.ndarray[Any, Any]) -> pa.Array:
    """Return the entry for each code, and NULL for a negative code. Text and bytes stay dictionary-encoded."""
    entries = entries.combine_chunks() if isinstance(entries, pa.ChunkedArray) else entries
    indices = pa.array(codes, INTEGER, mask=codes < 0)
    if entries.type in (TEXT, BLOB) and not entries.null_count:
        return pa.DictionaryArray.from_arrays(indices, entries)
    return entries.take(indices)


def _is_object(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind == "O"


@functools.lru_cache(maxsize=256, typed=True)
def _arrow_type(dtype: Any) -> pa.DataType:
    if isinstance(dtype, pd.StringDtype):
        return TEXT
    if isinstance(dtype, pd.PeriodDtype):
        return BIGINT
    try:
        kind = _to_arrow(pd.Series([], dtype=dtype)).type
    except CONVERSION_ERRORS:
        return NULL
    # Only its own library could rebuild an extension dtype from Arrow, if it can at all.
    return NULL if isinstance(kind, pa.BaseExtensionType) and not isinstance(dtype, pd.ArrowDtype) else kind


def _to_arrow(series: pd.Series) -> pa.Array | pa.ChunkedArray:
    dense = series.sparse.to_dense() if isinstance(series.dtype, pd.SparseDtype) else series
    return pa.array(dense, from_pandas=True)


def _with_holes(typed: pa.ChunkedArray) -> pd.Series:
    """Convert integers or booleans that have NULLs, which their dtype cannot hold.

    They become what they are in plain Dask, unless floats would round them.
    """
    if pa.types.is_integer(typed.type):
        bounds = pc.min_max(typed).values()
        if any(bound.is_valid and abs(bound.as_py()) > LARGEST_EXACT_FLOAT for bound in bounds):
            return to_series(typed)
    return typed.to_pandas()


def _preferably_as(dtype: Any, objects: pd.Series) -> pd.Series:
    """Convert the objects to the first dtype that changes none of them: `dtype`, the inferred one, or object."""
    for convert in (lambda: objects.astype(dtype), objects.infer_objects)[dtype is None :]:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if list(converted := convert()) == list(objects):
                return converted
    return objects


def _distinct_objects(series: pd.Series) -> tuple[np.ndarray[Any, Any], list[Any]]:
    """Return each row's position in a list of distinct objects, and that list, so that each is pickled once."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        positions, used = pd.factorize(series.array)
        return positions, list(used)
    # Objects are told apart by identity, since equal ones such as 1 and 1.0 may still differ.
    objects = series.to_numpy(object)
    identities = np.fromiter(map(id, objects), np.int64, len(objects))
    _, first, positions = np.unique(identities, return_index=True, return_inverse=True)
    return positions, list(objects[first])


def _unpickled(pickles: pa.ChunkedArray) -> np.ndarray[Any, Any]:
    coded = pickles.cast(BLOB).combine_chunks().dictionary_encode()
    entries = coded.dictionary.to_pylist()
    shared = [value if pd.api.types.is_scalar(value := pickle.loads(entry)) else None for entry in entries]
    # Each row gets its own copy of a value that could be changed in place.
    values = (pickle.loads(entries[at]) if shared[at] is None else shared[at] for at in coded.indices.to_pylist())
    return np.fromiter(values, object, len(coded))
