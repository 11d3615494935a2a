"""Converts between pandas and Arrow. It imports pandas on first use, since workers can do without it."""

from __future__ import annotations

import uuid
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.boundary import to_plain
from joinshuffle.columns.library_versions import dask_text_dtype
from joinshuffle.columns.python_objects import dates_as_midnights, type_of_objects
from joinshuffle.errors import Error
from joinshuffle.plan.types import BIGINT, HUGEINT, TEXT, engine_type

if TYPE_CHECKING:
    import pandas as pd

CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def from_pandas(frame: pd.DataFrame) -> pa.Table:
    """Converts the frame's named index levels, then its columns. NaN in a NumPy-backed column becomes NULL."""
    levels = frame.index.nlevels
    names, arrays = [], []
    for name, at in named_positions(frame):
        series = frame.index.get_level_values(at).to_series() if at < levels else frame.iloc[:, at - levels]
        names.append(name)
        arrays.append(to_arrow(name, series.copy()))  # Arrow would share memory that the user may write to later.
    return pa.Table.from_arrays(arrays, names)


def named_positions(frame: pd.DataFrame) -> list[tuple[str, int]]:
    """Returns the name and position of each column of the frame's table. Positions count the index levels first."""
    index = frame.index
    columns = [(str(label), index.nlevels + at) for at, label in enumerate(frame.columns)]

    def is_copied(name: str, level: int) -> bool:
        """Tells whether a column repeats this index level, as it does after `set_index(drop=False)`."""
        values = index.get_level_values(level).array
        return any(label == name and values.equals(frame.iloc[:, at - index.nlevels].array) for label, at in columns)

    levels = [(str(name), at) for at, name in enumerate(index.names) if name is not None]
    return [level for level in levels if not is_copied(*level)] + columns


def to_arrow(name: str, series: pd.Series, kind: pa.DataType | None = None) -> pa.Array | pa.ChunkedArray:
    """Converts the column to `kind`, or else to the one type that holds all its values with their meaning."""
    try:
        return _converted(series, kind)
    except CONVERSION_ERRORS as error:
        raise Error(f"cannot convert column {name} ({series.dtype}) of the DataFrame to one type: {error}") from None


def _converted(series: pd.Series, kind: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    import pandas as pd

    if isinstance(series.dtype, pd.CategoricalDtype):
        if series.dtype.categories.empty:
            return pa.nulls(len(series), kind)  # The type of no categories is arbitrary.
        entries = _converted(pd.Series(series.dtype.categories), kind)
        entries = entries.combine_chunks() if isinstance(entries, pa.ChunkedArray) else entries
        codes = series.cat.codes.to_numpy()
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), entries, ordered=series.dtype.ordered)
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if series.dtype == "object" and pd.api.types.infer_dtype(series, skipna=True) in ("period", "interval"):
        series = series.infer_objects()
    if series.dtype != "object" or pd.api.types.infer_dtype(series, skipna=True) == "string":
        array = pa.array(series, from_pandas=True)
        return array if kind is None else array.cast(kind)
    objects = series.to_numpy(na_value=None)
    kind = type_of_objects(objects) if kind is None else kind
    if kind == pa.uuid():  # pyarrow 20 takes only their bytes.
        objects = [value.bytes if isinstance(value, uuid.UUID) else value for value in objects]
    return pa.array(dates_as_midnights(objects) if pa.types.is_timestamp(kind) else objects, kind, from_pandas=True)


def to_pandas(table: pa.Table) -> pd.DataFrame:
    """Converts a result to a pandas DataFrame.

    Integers and booleans with NULLs get pandas' nullable dtypes, and sums of integers are integers if they fit.
    """
    import pandas as pd

    frame = pd.DataFrame(dict(enumerate(map(to_series, table.columns))), index=pd.RangeIndex(table.num_rows))
    frame.columns = table.column_names
    return frame


def to_partition(table: pa.Table) -> pd.DataFrame:
    """Converts a table to a Dask DataFrame partition. Dtypes depend on the schema alone, so all partitions agree."""
    import pandas as pd

    series = [to_series(column, _partition_dtype(column.type)) for column in table.columns]
    frame = pd.DataFrame(dict(enumerate(series)), index=pd.RangeIndex(table.num_rows))
    frame.columns = table.column_names
    return frame


def _partition_dtype(kind: pa.DataType) -> Any:
    """Returns a partition's dtype for this type, or None to keep the one that the conversion gives.

    Values that would become objects stay in Arrow, since Dask takes a column of objects for text.
    """
    import pandas as pd

    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return nullable(np.dtype(kind.to_pandas_dtype()))
    if engine_type(kind) == TEXT and not pa.types.is_dictionary(kind):
        return dask_text_dtype()
    is_object = kind == HUGEINT or _natural_series(pa.chunked_array([], kind)).dtype == "object"
    return pd.ArrowDtype(kind) if is_object else None


def nullable(dtype: Any) -> Any:
    """Returns the nullable counterpart of a dtype that cannot hold a missing value, and any other dtype as it is."""
    import pandas as pd

    if isinstance(dtype, pd.IntervalDtype) and dtype.subtype.kind in "iu":
        return pd.IntervalDtype("float64", dtype.closed)
    if isinstance(dtype, pd.SparseDtype) and dtype.kind in "iub":
        return nullable(dtype.subtype)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iub":
        return dtype
    name = "boolean" if dtype.kind == "b" else f"{'U' * (dtype.kind == 'u')}Int{8 * dtype.itemsize}"
    return pd.api.types.pandas_dtype(name)


def to_series(column: pa.ChunkedArray, dtype: Any = None) -> pd.Series:
    import pandas as pd

    if isinstance(dtype, pd.ArrowDtype):
        return pd.Series(pd.arrays.ArrowExtensionArray(column.cast(dtype.pyarrow_dtype)))
    if isinstance(dtype, pd.StringDtype) and engine_type(column.type) == TEXT:  # pandas 2 would make objects first.
        return pd.Series(dtype.__from_arrow__(pa.chunked_array([to_plain(c, TEXT) for c in column.chunks], TEXT)))
    series = _natural_series(column)
    return series if dtype is None else series.astype(dtype)


def _natural_series(column: pa.ChunkedArray) -> pd.Series:
    import pandas as pd

    column = _simplified(column)
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _categorical(column)
    if kind == pa.uuid():  # pyarrow 20 would give their bytes.
        return pd.Series(column.to_pylist(), dtype=object)
    if column.null_count and getattr(kind, "extension_name", None) == "pandas.interval":
        return _intervals(column)
    if column.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        dtype = nullable(np.dtype(kind.to_pandas_dtype()))
        return column.to_pandas(types_mapper=lambda _: dtype)
    try:
        return column.to_pandas(integer_object_nulls=True)  # Otherwise integers inside lists would become floats.
    # pandas has no dtype for a union, or for a date after the year 9999.
    except (pa.ArrowException, OverflowError, ValueError):
        return pd.Series(pd.arrays.ArrowExtensionArray(column))


def _categorical(column: pa.ChunkedArray) -> pd.Series:
    """Converts a dictionary column. Arrow's own conversion drops the categories' time zone or extension type."""
    import pandas as pd

    kind = column.type
    if pa.types.is_nested(kind.value_type):  # pandas cannot hash these.
        return _natural_series(
            pa.chunked_array([chunk.dictionary_decode() for chunk in column.chunks], kind.value_type)
        )
    entries = pa.chunked_array([chunk.dictionary for chunk in column.chunks], kind.value_type)
    positions = np.full(len(entries) + 1, -1)  # A NULL row takes the last one.
    positions[np.flatnonzero(entries.is_valid())], categories = pd.factorize(_natural_series(entries.drop_null()))
    codes, start = [np.empty(0, np.intp)], 0
    for chunk in column.chunks:
        indices = pc.add(chunk.indices.cast(BIGINT), start).fill_null(-1)
        codes.append(positions[indices.to_numpy()])
        start += len(chunk.dictionary)
    return pd.Series(pd.Categorical.from_codes(np.concatenate(codes), categories, kind.ordered))


def _intervals(column: pa.ChunkedArray) -> pd.Series:
    """Converts a column of pandas intervals that has NULLs. pandas itself reads a NULL interval as (0, 0]."""
    import pandas as pd

    ends = pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)
    left, right = (pc.struct_field(ends, end).to_pandas() for end in ("left", "right"))
    return pd.Series(pd.arrays.IntervalArray.from_arrays(left, right, closed=column.type.closed))


def _simplified(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_run_end_encoded(column.type):
        kind = engine_type(column.type)
        column = pa.chunked_array([to_plain(chunk, kind) for chunk in column.chunks], kind)
    if column.type == HUGEINT:
        for integer in (BIGINT, pa.uint64()):
            with suppress(pa.ArrowInvalid):
                return column.cast(integer)
    return column
