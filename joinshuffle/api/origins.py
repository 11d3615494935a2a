"""Remember which object a table was copied from, so that a notebook can tell when the copy is out of date."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from dask.tokenize import tokenize

from joinshuffle.api.frame import Frame
from joinshuffle.columns.pandas_io import to_series
from joinshuffle.errors import Error
from joinshuffle.sources import open_table
from joinshuffle.sources.memory_table import MemoryTable
from joinshuffle.sources.table import Table


class Origin:
    """An origin keeps neither the source nor its copy alive."""

    def __init__(self, name: str, source: object, opened: Table, namespace: Mapping[str, Any]) -> None:
        self.name = name
        self.had_variable = bool(variables_named(name, namespace))
        self._opened = weakref.ref(opened)
        self._dask_token = tokenize(source) if _is_dask_frame(type(source)) else None
        self._source: weakref.ref[object] | None = None
        with contextlib.suppress(TypeError):  # Some classes allow no weak reference.
            self._source = weakref.ref(source)

    @property
    def source(self) -> object:
        """Returns the object that was registered, or None if it is gone."""
        return self._source and self._source()

    def matches(self, value: object) -> bool:
        """Tells whether registering this value now is sure to give the same rows."""
        kind = type(value)
        if _is_dask_frame(kind):
            return bool(tokenize(value) == self._dask_token)
        # A DataFrame can change in place. A stream cannot, and must not be read twice.
        if hasattr(kind, "__setitem__") or (issubclass(kind, pa.Table) and value is not self.source):
            try:
                return _have_same_rows(self._opened(), open_table(value))
            except Error:
                return False
        return value is self.source


_origins: weakref.WeakKeyDictionary[object, Origin] = weakref.WeakKeyDictionary()


def note_origin(table: Table, name: str, source: object, opened: Table) -> None:
    """Notes, under IPython, that `table` was registered from `source`. `opened` is the table before any bucketing."""
    ipython = sys.modules.get("IPython")
    if ipython and (shell := ipython.get_ipython()) and is_table(type(source)):
        _origins[table] = Origin(name, source, opened, shell.user_ns)


def origin_of(table: object) -> Origin | None:
    return _origins.get(table)


def variables_named(name: str, namespace: Mapping[str, Any]) -> list[str]:
    """Returns the variables that hold a table and have this name, in any letter case."""
    return [key for key, value in list(namespace.items()) if key.lower() == name.lower() and is_table(type(value))]


def is_table(kind: type) -> bool:
    """Tells whether objects of this class can be tables.

    It looks only at the class, since asking an unknown object for an attribute may run its code.
    """
    return _is_dask_frame(kind) or hasattr(kind, "__arrow_c_stream__") or issubclass(kind, Frame)


def _is_dask_frame(kind: type) -> bool:
    return hasattr(kind, "__dask_graph__") and hasattr(kind, "columns")


def _have_same_rows(one: Table | None, other: Table) -> bool:
    if not (isinstance(one, MemoryTable) and isinstance(other, MemoryTable) and one.schema == other.schema):
        return False
    pairs = zip(one.data.columns, other.data.columns, strict=True)
    return all(a.equals(b) or _differ_only_in_nan(a, b) for a, b in pairs)


def _differ_only_in_nan(one: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    """Arrow takes no NaN for equal to another, and pandas takes a NaN for equal to a NULL."""
    return bool(one.is_null().equals(other.is_null()) and to_series(one).equals(to_series(other)))
