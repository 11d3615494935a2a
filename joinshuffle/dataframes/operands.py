"""An operand is one side of a merge. It gives a plan with the requested columns, in the requested encodings."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from distributed import Client

from joinshuffle.cluster.dask_internals.frame_metadata import known_length
from joinshuffle.dataframes.carriers import Carrier, Pickled
from joinshuffle.dataframes.key_families import family_of_dtype, family_of_values
from joinshuffle.errors import Error
from joinshuffle.plan.expressions import Column
from joinshuffle.plan.node_base import Node
from joinshuffle.plan.nodes import Scan
from joinshuffle.plan.types import logical_type
from joinshuffle.sources.dask.dask_survey import with_known_categories
from joinshuffle.sources.dask.dask_table import DaskTable, Encoding, FrameColumn
from joinshuffle.sources.memory_table import MemoryTable
from joinshuffle.sources.table import Table


class Request(NamedTuple):
    position: int  # Positions count a frame's index levels first, and then its columns.
    encoding: Encoding


class Planned(NamedTuple):
    plan: Node
    columns: Mapping[Request, Column]  # It lacks the pickles of a column that is known to have none.


class Operand(Protocol):
    @property
    def meta(self) -> pd.DataFrame:
        """Return an empty frame with the labels and the expected dtypes."""

    def is_known(self, position: int) -> bool:
        """Tell whether the column's values are on the client already, and not yet to be computed."""

    def carrier(self, position: int) -> Carrier: ...

    def family(self, position: int) -> str | None:
        """Return the column's key family, such as numbers or text, or None if that is not known."""

    def planned(self, requests: Collection[Request]) -> Planned: ...


def dtypes_of(meta: pd.DataFrame) -> list[Any]:
    """Return the dtypes of the index levels, and then of the columns."""
    return [*(meta.index.get_level_values(level).dtype for level in range(meta.index.nlevels)), *meta.dtypes]


def label_of(meta: pd.DataFrame, position: int) -> str:
    """Return the column's name for messages and plans."""
    levels = meta.index.nlevels
    return f"index level {position}" if position < levels else repr(_plain(meta.columns[position - levels]))


def _plain(label: Hashable) -> Hashable:
    return label.item() if hasattr(label, "item") else label


def operand_of(frame: Any, side: str, client: Client) -> Operand:
    if isinstance(frame, pd.DataFrame):
        return PandasOperand(frame, side)
    if isinstance(frame, dd.DataFrame):
        return DaskOperand(frame.copy(), side, with_known_categories(frame, client))
    raise Error(f"The {side} side must be a pandas or Dask DataFrame, not {type(frame).__name__}.")


class PandasOperand:
    def __init__(self, frame: pd.DataFrame, name: str) -> None:
        self._frame = frame.copy()  # The user may change theirs before the merge is computed.
        self._name = name
        self.meta = frame.iloc[:0].copy()
        self._arrays: dict[Request, pa.Array | pa.ChunkedArray] = {}
        self._tables: dict[tuple[Request, ...], Table] = {}  # The cluster is sent each table once.

    def _series(self, position: int) -> pd.Series:
        return FrameColumn.at(self.meta, position).of(self._frame)

    def is_known(self, position: int) -> bool:
        return True

    def carrier(self, position: int) -> Carrier:
        series = self._series(position)
        objects = series.to_numpy() if series.dtype == "object" else ()
        return Carrier.of(series.dtype, next((value for value in objects if pd.isna(value) is not True), ""))

    def family(self, position: int) -> str | None:
        return family_of_values(self._series(position))

    def planned(self, requests: Collection[Request]) -> Planned:
        for request in set(requests) - self._arrays.keys():
            self._arrays[request] = request.encoding(self._series(request.position))
        needed = tuple(
            request
            for request in requests
            if not isinstance(request.encoding, Pickled) or self._arrays[request].null_count < len(self._frame)
        )
        if needed not in self._tables:
            arrays = {str(at): self._arrays[request] for at, request in enumerate(needed)}
            self._tables[needed] = MemoryTable(pa.table(arrays or {"rows": pa.nulls(len(self._frame))}))
        return _scanned(self._name, self._tables[needed], self.meta, needed)


@dataclass(frozen=True)
class DaskOperand:
    frame: dd.DataFrame
    name: str
    meta: pd.DataFrame  # All its categories are known.

    def is_known(self, position: int) -> bool:
        return False

    def carrier(self, position: int) -> Carrier:
        return Carrier.of(dtypes_of(self.meta)[position])

    def family(self, position: int) -> str | None:
        return family_of_dtype(dtypes_of(self.meta)[position])

    def planned(self, requests: Collection[Request]) -> Planned:
        fields = {str(at): (FrameColumn.at(self.meta, r.position), r.encoding) for at, r in enumerate(requests)}
        return _scanned(self.name, DaskTable(self.frame, fields, known_length(self.frame)), self.meta, requests)


def _scanned(name: str, table: Table, meta: pd.DataFrame, requests: Collection[Request]) -> Planned:
    """Plan a scan of a table whose fields are the requests, numbered in order."""
    columns = {
        request: Column(label_of(meta, request.position), logical_type(kind := request.encoding.type), name, kind)
        for request in requests
    }
    fields = tuple((column, str(at)) for at, column in enumerate(columns.values()))
    return Planned(Scan(name, name, table, fields), columns)
