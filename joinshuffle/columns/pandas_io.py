"""pandas at the edges. It is imported on first use, since workers can do without it."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from joinshuffle.columns.boundary import to_plain
from joinshuffle.errors import Error
from joinshuffle.plan.types import BIGINT, HUGEINT, engine_type

if TYPE_CHECKING:
    import pandas as pd

_UNKNOWN_CATEGORIES = "__UNKNOWN_CATEGORIES__"  # as Dask marks them


def from_pandas(frame: pd.DataFrame, copy: bool = True) -> pa.Table:
    """The frame's named index levels, then its columns. NaN in a NumPy-backed column is NULL."""
    columns = [(str(label), series) for label, series in frame.items()]
    levels = [
        (str(name), frame.index.get_level_values(position).to_series())
        for position, name in enumerate(frame.index.names)
        if name is not None
    ]
    # set_index(drop=False) leaves the same values in both places.
    levels = [
        (name, level)
        for name, level in levels
        if not any(name == label and level.array.equals(series.array) for label, series in columns)
    ]
    named = levels + columns
    return pa.Table.from_arrays([_to_arrow(name, series, copy) for name, series in named], [name for name, _ in named])


def has_unknown_categories(dtype: Any) -> bool:
    return bool(dtype == "category" and list(dtype.categories[:1]) == [_UNKNOWN_CATEGORIES])


def _to_arrow(name: str, series: pd.Series, copy: bool) -> pa.Array | pa.ChunkedArray:
    import pandas as pd

    if isinstance(series.dtype, pd.CategoricalDtype) and series.dtype.categories.empty:
        return pa.nulls(len(series))  # the type of no categories is arbitrary
    # Arrow would share NumPy's memory, which the user may write to later.
    own = series.sparse.to_dense() if isinstance(series.dtype, pd.SparseDtype) else series.copy(deep=copy)
    try:
        return pa.array(own, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise Error(f"cannot convert column {name} ({series.dtype}) of the DataFrame to one type: {error}") from None


def to_pandas(table: pa.Table) -> pd.DataFrame:
    """Integers and booleans with NULLs get pandas' nullable dtypes, and sums of integers are integers if they fit."""
    import pandas as pd

    frame = pd.DataFrame(dict(enumerate(map(to_series, table.columns))), index=pd.RangeIndex(table.num_rows))
    frame.columns = table.column_names
    return frame


def to_partition(table: pa.Table) -> pd.DataFrame:
    """With dtypes that depend on the schema alone, as every partition of a Dask DataFrame must have the same."""
    import pandas as pd

    def dtype(kind: pa.DataType) -> Any:
        is_whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
        return nullable(pd.api.types.pandas_dtype(kind.to_pandas_dtype())) if is_whole else None

    series = [
        pd.Series(pd.arrays.ArrowExtensionArray(c)) if c.type == HUGEINT else to_series(c, dtype(c.type))
        for c in table.columns
    ]
    frame = pd.DataFrame(dict(enumerate(series)), index=pd.RangeIndex(table.num_rows))
    frame.columns = table.column_names
    return frame


def nullable(dtype: Any) -> Any:
    """pandas' counterpart of a dtype that cannot hold a missing value; any other dtype as it is."""
    import pandas as pd

    if isinstance(dtype, pd.IntervalDtype) and dtype.subtype.kind in "iu":
        return pd.IntervalDtype("float64", dtype.closed)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iub":
        return dtype
    name = "boolean" if dtype.kind == "b" else f"{'U' * (dtype.kind == 'u')}Int{8 * dtype.itemsize}"
    return pd.api.types.pandas_dtype(name)


def to_series(column: pa.ChunkedArray, dtype: Any = None) -> pd.Series:
    import pandas as pd

    if isinstance(dtype, pd.ArrowDtype):
        return pd.Series(pd.arrays.ArrowExtensionArray(column.cast(dtype.pyarrow_dtype)))
    if has_unknown_categories(dtype):
        dtype = pd.CategoricalDtype(ordered=dtype.ordered)
    values = getattr(getattr(dtype, "categories", None), "dtype", dtype)
    is_composed = isinstance(values, pd.PeriodDtype | pd.IntervalDtype) and column.type != pa.null()
    series = _periods_or_intervals(column, values) if is_composed else _natural_series(column)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.categories is not None:
        return series.astype("category").cat.set_categories(dtype.categories, ordered=dtype.ordered)
    return series if dtype is None else series.astype(dtype)


def _periods_or_intervals(column: pa.ChunkedArray, dtype: Any) -> pd.Series:
    """From their storage: an expression drops the extension type, and pandas reads a NULL interval as (0, 0]."""
    import pandas as pd

    kind = engine_type(column.type)
    column = pa.chunked_array([to_plain(chunk, kind) for chunk in column.chunks], kind)
    if isinstance(dtype, pd.PeriodDtype):
        return pd.Series(pd.arrays.PeriodArray(column.fill_null(pd.NaT.value).to_numpy().copy(), dtype=dtype))
    left, right = (pc.struct_field(column, end).to_pandas() for end in ("left", "right"))
    return pd.Series(pd.arrays.IntervalArray.from_arrays(left, right, closed=dtype.closed))


def _natural_series(column: pa.ChunkedArray) -> pd.Series:
    import pandas as pd

    column = _simplified(column)
    kind = column.type
    if column.null_count and getattr(kind, "extension_name", None) == "pandas.interval":
        return _periods_or_intervals(column, kind.to_pandas_dtype())
    if column.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        dtype = nullable(np.dtype(kind.to_pandas_dtype()))
        return column.to_pandas(types_mapper=lambda _: dtype)
    try:
        return column.to_pandas(integer_object_nulls=True)  # or integers inside lists would become floats
    except (pa.ArrowException, OverflowError, ValueError):  # such as a union, or a date after the year 9999
        return pd.Series(pd.arrays.ArrowExtensionArray(column))


def _simplified(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_run_end_encoded(column.type):
        kind = engine_type(column.type)
        column = pa.chunked_array([to_plain(chunk, kind) for chunk in column.chunks], kind)
    if pa.types.is_dictionary(column.type) and column.num_chunks > 1:
        # Together the chunks may have more categories than narrow codes can count.
        return column.cast(pa.dictionary(pa.int32(), column.type.value_type, column.type.ordered))
    if column.type == HUGEINT:
        for integer in (BIGINT, pa.uint64()):
            with suppress(pa.ArrowInvalid):
                return column.cast(integer)
    return column
