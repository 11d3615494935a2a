"""pandas at the edges. It is imported on first use, since workers can do without it."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import pyarrow as pa

from joinshuffle.columns.boundary import to_plain
from joinshuffle.errors import Error
from joinshuffle.plan.types import BIGINT, HUGEINT, engine_type

if TYPE_CHECKING:
    import pandas as pd


def from_pandas(frame: pd.DataFrame) -> pa.Table:
    """A copy of the frame: its named index levels, then its columns. NaN in a NumPy-backed column is NULL."""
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
    return pa.Table.from_arrays([_to_arrow(name, series) for name, series in named], [name for name, _ in named])


def _to_arrow(name: str, series: pd.Series) -> pa.Array | pa.ChunkedArray:
    import pandas as pd

    # Arrow would share NumPy's memory, which the user may write to later.
    own = series.sparse.to_dense() if isinstance(series.dtype, pd.SparseDtype) else series.copy(deep=True)
    try:
        return pa.array(own, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise Error(f"cannot convert column {name} ({series.dtype}) of the DataFrame to one type: {error}") from None


def to_pandas(table: pa.Table) -> pd.DataFrame:
    """Integers and booleans with NULLs get pandas' nullable dtypes, and sums of integers are integers if they fit."""
    import pandas as pd

    frame = pd.DataFrame(dict(enumerate(map(_to_series, table.columns))), index=pd.RangeIndex(table.num_rows))
    frame.columns = table.column_names
    return frame


def _to_series(column: pa.ChunkedArray) -> pd.Series:
    import pandas as pd

    column = _simplified(column)
    kind = column.type
    if column.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        sign = "U" if pa.types.is_unsigned_integer(kind) else ""
        dtype = pd.api.types.pandas_dtype("boolean" if pa.types.is_boolean(kind) else f"{sign}Int{kind.bit_width}")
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
