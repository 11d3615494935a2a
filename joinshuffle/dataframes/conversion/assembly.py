"""Make a pandas object of the Arrow columns of a result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from joinshuffle.dataframes.conversion.carriers import Carrier


@dataclass(frozen=True, eq=False)
class Part:
    """A part is an index level or a column, with the names of the Arrow columns that it travels in."""

    carrier: Carrier
    typed: str
    pickled: str | None
    has_gaps: bool  # Its integers become floats if any is missing, as in pandas.

    def restored(self, columns: Mapping[str, pa.ChunkedArray]) -> pd.Series:
        series = self.carrier.restore(columns[self.typed], columns[self.pickled] if self.pickled else None)
        return series.astype(np.float64) if self.has_gaps and series.dtype != self.carrier.dtype else series


@dataclass(frozen=True)
class Assembly:
    """An assembly makes a DataFrame, a Series, an Index or a scalar, whichever `meta` is, with the labels of `meta`."""

    meta: Any
    index: Sequence[Part]  # There are none if the rows are just numbered.
    columns: Sequence[Part]
    sorts_index: bool = False
    is_length: bool = False  # Dask gives lengths, and whole numbers that are computed from them, as Python's integers.

    def __call__(self, series: Mapping[Part, pd.Series], rows: int) -> Any:
        meta, columns = self.meta, [series[part] for part in self.columns]
        if not isinstance(meta, pd.DataFrame | pd.Series | pd.Index):
            scalar = columns[0].iloc[0]
            return np.nan if scalar is None else int(scalar) if self.is_length else scalar
        names = (meta if isinstance(meta, pd.Index) else meta.index).names
        index = index_of([series[part] for part in self.index], names, rows)
        if isinstance(meta, pd.Index):
            made = index
        elif isinstance(meta, pd.Series):
            made = columns[0].copy().set_axis(index).rename(meta.name)
        else:
            made = frame_of(columns, meta.columns, index)
        if not self.sorts_index:
            return made
        return made.sort_values() if made is index else made.sort_index(kind="stable")


def index_of(levels: Sequence[pd.Series], names: Sequence[Any], rows: int) -> pd.Index:
    indexes = [pd.Index(level, dtype=level.dtype, tupleize_cols=False) for level in levels]
    if len(indexes) > 1:
        return pd.MultiIndex.from_arrays(indexes, names=names)
    return (indexes[0] if indexes else pd.RangeIndex(rows)).set_names(names)


def frame_of(columns: Sequence[pd.Series], labels: pd.Index, index: pd.Index) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(columns)), index=pd.RangeIndex(len(index)))
    # Each frame gets labels of its own, since pandas 2 lets no two threads look into a new index at once.
    frame.columns, frame.index = labels.copy(deep=True), index
    return frame


def assembled(assemblies: Sequence[Assembly], columns: dict[str, pa.ChunkedArray], rows: int) -> list[Any]:
    """Return what each assembly makes. `columns` is emptied on the way, so that the rows are held only twice."""
    parts = dict.fromkeys(part for assembly in assemblies for part in (*assembly.index, *assembly.columns))
    last_readers = {name: part for part in parts for name in (part.typed, part.pickled) if name}
    series = {}
    for part in parts:
        series[part] = part.restored(columns)
        for name in (part.typed, part.pickled):
            if name and last_readers[name] is part:
                del columns[name]
    columns.clear()
    return [assembly(series, rows) for assembly in assemblies]
