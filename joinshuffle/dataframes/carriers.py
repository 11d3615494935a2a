"""A carrier takes a pandas column through a join, and brings it back as it was.

A Dask DataFrame's dtypes are only a guess, and an object column may hold anything. So a column travels as two Arrow
columns: the values that the Arrow type of its dtype holds exactly, and the pickles of all others. Where the guess is
wider than a partition's own dtype, the name of that dtype comes before each pickle, or in its place.
"""

from __future__ import annotations

import contextlib
import datetime as dt
import pickle
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.pandas_io import CONVERSION_ERRORS, nullable, to_series
from joinshuffle.errors import Error
from joinshuffle.plan.types import BIGINT, BLOB, BOOLEAN, DATE, DOUBLE, INTEGER, NULL, TEXT, is_numeric, logical_type
from joinshuffle.sources.batching import CODE_BYTES

# An object of exactly one of these classes comes back from that Arrow type as it was.
_CLASSES: dict[pa.DataType, type] = {TEXT: str, BLOB: bytes, DATE: dt.date, BOOLEAN: bool, BIGINT: int, DOUBLE: float}
_LARGEST_EXACT_FLOAT = 2**53
_PICKLE_START = pickle.PROTO  # Every pickle starts with this byte, and no dtype's name holds it.


@dataclass(frozen=True)
class Carrier:
    """Converts a column that is expected to have `dtype` to Arrow and back."""

    dtype: Any
    type: pa.DataType  # It is NULL if Arrow has no type for the dtype, so that every value is pickled.
    is_shared: bool = False  # The column takes its values from keys of different dtypes, and maybe time zones.
    # pandas calls dtypes equal whose categories differ in order, but their codes differ.
    categories_id: int = field(default=0, repr=False)

    @staticmethod
    def of(dtype: Any, example: object = "", is_shared: bool = False) -> Carrier:
        """Return the carrier for a dtype. For objects, `example` is a value that chooses the Arrow type."""
        if isinstance(dtype, pd.CategoricalDtype):
            return Carrier(dtype, INTEGER, categories_id=id(dtype.categories))
        if _is_object(dtype):
            return Carrier(
                dtype, next((kind for kind, cls in _CLASSES.items() if type(example) is cls), TEXT), is_shared
            )
        return Carrier(dtype, _arrow_type(dtype), is_shared)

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

    def pickled(self, series: pd.Series) -> pa.Array:
        """Return the pickles of the values that `typed` leaves out, with NULL in the place of the others."""
        typed = self.typed(series)
        rows = np.flatnonzero(np.asarray(typed.is_null())) if typed.null_count else np.empty(0, np.intp)
        others = series.iloc[rows]
        if _is_object(series.dtype) and _is_object(self.dtype):  # NaN, NaT and pd.NA are objects like any other.
            is_present = np.fromiter((value is not None for value in others.to_numpy()), bool, len(rows))
        else:
            is_present = others.notna().to_numpy()
        positions, objects = _distinct_objects(others[is_present])
        codes = np.full(len(series), -1, np.int32)
        codes[rows[is_present]] = positions
        if name := self._narrower_name(series.dtype):
            codes[np.asarray(typed.is_valid())] = len(objects)
        try:
            entries = [name + cloudpickle.dumps(value) for value in objects]
        except (pickle.PicklingError, TypeError, AttributeError) as problem:
            raise Error(f"Column {series.name!r} holds an object that cannot be pickled: {problem}") from None
        # The engine keeps a dictionary, which is half the size, only if that has an entry.
        return expanded(pa.array([*entries, name], BLOB), codes)

    def _narrower_name(self, found: Any) -> bytes:
        """Return the name of a partition's dtype if the expected one would make floats or objects of its values.

        After `assign(t=dd.to_datetime(...))`, Dask expects floats for all integers and objects for all booleans.
        """
        kinds = {"f": "iu", "O": "biufmM"}.get(self.dtype.kind, "") if isinstance(self.dtype, np.dtype) else ""
        if not self.is_shared and found.kind in kinds:
            with contextlib.suppress(*CONVERSION_ERRORS, NotImplementedError):
                if pd.api.types.pandas_dtype(str(found)) == found:
                    return str(found).encode("ascii")
        return b""

    def restore(self, typed: pa.ChunkedArray, pickled: pa.ChunkedArray | None) -> pd.Series:
        """Rebuild the pandas column from its two Arrow columns.

        It gets the narrower dtype that all its rows had, or else `dtype`, or else one that holds its values.
        """
        if pickled is None or pickled.null_count == len(pickled):
            return self._from_typed(typed)
        is_named = np.asarray(pickled.is_valid())
        names, pickled = _without_names(pickled)
        if len(names) == 1 and (name := names.pop()) and is_named[np.asarray(typed.is_valid())].all():
            found = pd.api.types.pandas_dtype(name.decode())
            if is_named.all() or nullable(found) == found:
                own = Carrier.of(found)
                typed = typed.cast(own.type) if typed.null_count < len(typed) else pa.nulls(len(typed), own.type)
                return own._from_both(typed, pickled).astype(found)
        return self._from_both(typed, pickled)

    def _from_both(self, typed: pa.ChunkedArray, pickled: pa.ChunkedArray) -> pd.Series:
        if pickled.null_count == len(pickled):
            return self._from_typed(typed)
        is_pickled = np.asarray(pickled.is_valid())
        objects = np.full(len(typed), None, object)
        if typed.null_count < len(typed):
            is_typed = np.asarray(typed.is_valid())
            objects[is_typed] = self._from_typed(typed.drop_null()).to_numpy(object)
        objects[is_pickled] = _unpickled(pickled.drop_null())
        if _is_object(self.dtype):
            return pd.Series(objects, dtype=object)
        return self._as_categorical(objects) if isinstance(self.dtype, pd.CategoricalDtype) else self._inferred(objects)

    def _from_typed(self, typed: pa.ChunkedArray) -> pd.Series:
        dtype = self.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return pd.Series(pd.Categorical.from_codes(typed.fill_null(-1).to_numpy(), dtype=dtype))
        if _is_object(dtype):
            return pd.Series(typed.to_pandas(integer_object_nulls=True).to_numpy(object, na_value=None), dtype=object)
        if isinstance(dtype, pd.PeriodDtype):
            return pd.Series(pd.arrays.PeriodArray(typed.fill_null(pd.NaT.value).to_numpy().copy(), dtype=dtype))
        if self.type == NULL:
            return pd.Series([], dtype=nullable(dtype) if len(typed) else dtype).reindex(range(len(typed)))
        if typed.null_count and nullable(dtype) != dtype:
            return _with_holes(typed)
        return to_series(typed, dtype)

    def _as_categorical(self, objects: np.ndarray[Any, Any]) -> pd.Series:
        """Return the objects as a categorical, with the expected categories first and any others after them."""
        values, known = pd.Series(objects, dtype=object), self.dtype.categories
        categories = pd.concat([pd.Series(known, dtype=object), values.dropna()]).drop_duplicates()
        codes = pd.Index(categories, dtype=object, tupleize_cols=False).get_indexer(values)
        dtype = pd.CategoricalDtype(_preferably_as(known.dtype, categories), self.dtype.ordered)
        return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype))

    def _inferred(self, objects: np.ndarray[Any, Any]) -> pd.Series:
        present = pd.Series(objects, dtype=object).dropna()
        series = _preferably_as(self.dtype if self.type == NULL else None, present)
        if len(series) < len(objects):
            series = series.astype(nullable(series.dtype))
        return series.reindex(range(len(objects)))


@dataclass(frozen=True)
class Typed:
    """Encodes the first of a carrier's two columns: the values that its Arrow type holds."""

    carrier: Carrier

    @property
    def type(self) -> pa.DataType:
        return self.carrier.type

    def __call__(self, series: pd.Series) -> pa.Array | pa.ChunkedArray:
        return self.carrier.typed(series)


@dataclass(frozen=True)
class Pickled:
    """Encodes the second of a carrier's two columns: the pickles of all other values."""

    carrier: Carrier

    @property
    def width(self) -> float | None:
        """Return the expected bytes per row: a dictionary code's if no pickles are expected, and otherwise None."""
        return None if _is_object(self.carrier.dtype) or self.carrier.type == NULL else CODE_BYTES

    @property
    def type(self) -> pa.DataType:
        return BLOB

    def __call__(self, series: pd.Series) -> pa.Array:
        return self.carrier.pickled(series)


def expanded(entries: pa.Array | pa.ChunkedArray, codes: np.ndarray[Any, Any]) -> pa.Array:
    """Return the entry for each code, and NULL for a negative code. Text and bytes stay dictionary-encoded."""
    entries = entries.combine_chunks() if isinstance(entries, pa.ChunkedArray) else entries
    indices = pa.array(codes, INTEGER, mask=codes < 0)
    if entries.type in (TEXT, BLOB) and not entries.null_count:
        return pa.DictionaryArray.from_arrays(indices, entries)
    return entries.take(indices)


def _is_object(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind == "O"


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
        if any(bound.is_valid and abs(bound.as_py()) > _LARGEST_EXACT_FLOAT for bound in bounds):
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


def _without_names(pickles: pa.ChunkedArray) -> tuple[set[bytes], pa.ChunkedArray]:
    """Return the dtype names that the rows start with, and what is left of each row."""
    coded = pickles.cast(BLOB).combine_chunks().dictionary_encode()
    parts = [entry.partition(_PICKLE_START) for entry in coded.dictionary.to_pylist()]
    rests = pa.array([start + rest or None for _, start, rest in parts], BLOB)
    return {name for name, _, _ in parts}, pa.chunked_array([rests.take(coded.indices)])


def _unpickled(pickles: pa.ChunkedArray) -> np.ndarray[Any, Any]:
    coded = pickles.cast(BLOB).combine_chunks().dictionary_encode()
    entries = coded.dictionary.to_pylist()
    shared = [value if pd.api.types.is_scalar(value := pickle.loads(entry)) else None for entry in entries]
    # Each row gets its own copy of a value that could be changed in place.
    values = (pickle.loads(entries[at]) if shared[at] is None else shared[at] for at in coded.indices.to_pylist())
    return np.fromiter(values, object, len(coded))
