"""The sides of a merge, and its result, as plans whose columns are known by position."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from joinshuffle.columns.pandas_io import to_series
from joinshuffle.engine import Engine
from joinshuffle.errors import Error
from joinshuffle.merging.layout import dtypes_of
from joinshuffle.plan.nodes import Query
from joinshuffle.sources import open_table
from joinshuffle.sources.dask_table import DaskTable
from joinshuffle.tables import whole_table

_MARK = "_joinshuffle_operand"


@dataclass(frozen=True)
class Operand:
    meta: pd.DataFrame
    bind: Callable[[], Query]  # its outputs are named by `Slot.position`
    engine: Engine
    has_index: bool = True  # among its outputs

    @property
    def dtypes(self) -> list[Any]:
        return dtypes_of(self.meta)

    def described(self, position: int) -> str:
        return f"{_field_names(self.meta)[position]} ({self.dtypes[position]})"

    def remember_in(self, frame: dd.DataFrame) -> None:
        """So that merging `frame` again continues this plan, unless the frame has been changed in place."""
        object.__setattr__(frame, _MARK, (frame._name, self))


def meta_of(frame: Any, side: str) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame | dd.DataFrame):
        raise Error(f"The {side} side must be a pandas or Dask DataFrame, not {type(frame).__name__}.")
    return frame.iloc[:0] if isinstance(frame, pd.DataFrame) else frame._meta


def operand(engine: Engine, frame: Any, name: str, needs_index: bool) -> Operand:
    meta = meta_of(frame, name)
    mark: tuple[str | None, Operand | None] = vars(frame).get(_MARK, (None, None))
    made_as, earlier = mark
    if earlier and made_as == frame._name and earlier.engine is engine and (earlier.has_index or not needs_index):
        return replace(earlier, meta=meta)
    if isinstance(frame, pd.DataFrame):
        table = open_table(_flattened(frame, needs_index))
    elif needs_index:
        flat = frame.map_partitions(_flattened, True, meta=_flattened(meta, True)).clear_divisions()
        table = DaskTable(flat, None, engine.client)
    else:  # a plain renaming, through which Dask can still choose columns and count rows
        flat = frame.copy()
        flat.columns = list(_flattened(meta, False).columns)
        table = DaskTable(
            flat.rename_axis(index=None) if meta.index.name in flat.columns else flat, None, engine.client
        )
    positions = {field: str(at) for at, field in enumerate(_field_names(meta))}

    def bind() -> Query:
        query = whole_table(name, table)
        return replace(query, outputs=tuple((positions[field], c) for field, c in query.outputs if field in positions))

    return Operand(meta, bind, engine, needs_index)


def _field_names(frame: pd.DataFrame) -> list[str]:
    """Of the index levels and the columns: unique in any case, and fit for an error message."""
    names = [*(f"index level {level}" for level in range(frame.index.nlevels)), *map(repr, frame.columns)]
    counts = Counter(name.lower() for name in names)
    return [
        name if counts[name.lower()] == 1 else f"{name} #{at - frame.index.nlevels}" for at, name in enumerate(names)
    ]


def _flattened(frame: pd.DataFrame, with_index: bool) -> pd.DataFrame:
    levels, names = frame.index.nlevels, _field_names(frame)
    flat = frame.set_axis(names[levels:], axis=1).reset_index(drop=True)
    return flat.assign(**{names[at]: frame.index.get_level_values(at) for at in range(levels * with_index)})


@dataclass(frozen=True)
class Assembly:
    """Makes each partition of the result. A dtype of None is left as Arrow gives it."""

    index_names: Sequence[Hashable]
    labels: pd.Index
    dtypes: Sequence[Any]

    def __call__(self, table: pa.Table) -> pd.DataFrame:
        series = [to_series(column, dtype) for column, dtype in zip(table.columns, self.dtypes, strict=True)]
        levels = len(self.index_names)
        frame = pd.DataFrame(dict(enumerate(series[levels:])), index=pd.RangeIndex(len(table)))
        frame.columns = self.labels
        if levels > 1:
            frame.index = pd.MultiIndex.from_arrays(series[:levels], names=self.index_names)
        elif levels:
            frame.index = pd.Index(series[0]).rename(self.index_names[0])
        return frame
