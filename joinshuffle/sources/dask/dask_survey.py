"""Learn a Dask DataFrame's types from all its partitions, since its meta is only a guess."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa
from dask.delayed import delayed
from distributed import Client

from joinshuffle.cluster.dask_internals.frame_metadata import has_unknown_categories, meta_of
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.cluster.dask_internals.scheduler_calls import waited_for
from joinshuffle.cluster.errands import results_of
from joinshuffle.columns.boundary import categories_of
from joinshuffle.columns.pandas_io import CONVERSION_ERRORS, named_positions, to_arrow
from joinshuffle.columns.python_objects import united_type
from joinshuffle.errors import Error
from joinshuffle.plan.types import logical_type
from joinshuffle.sources.dask.dask_pages import page_checks
from joinshuffle.sources.dask.dask_table import DaskTable, FrameColumn
from joinshuffle.sources.schemas import checked_schema

_Found = TypeVar("_Found")


def open_dask_frame(frame: Any, partitions: int | None, client: Client) -> DaskTable:
    """Open the frame as a table. It is computed once on the cluster, for its types, categories and row count."""
    frame = frame.copy() if partitions is None else frame.repartition(npartitions=partitions)
    meta = meta_of(frame)
    named = named_positions(meta)
    checked_schema(pa.schema([(name, pa.null()) for name, _ in named]), "the DataFrame")
    columns = {name: FrameColumn.at(meta, position) for name, position in named}
    expected = {name: _expected(name, column.of(meta)) for name, column in columns.items()}
    for refusal in filter(None, results_of(client, page_checks(Step.of(frame)), "page_check")):
        raise refusal
    surveys = _of_each_partition(frame, functools.partial(_survey, columns, expected), client)
    fields, categories = {}, {}
    for name, column in columns.items():
        examples = [found[name] for _, found in surveys if name in found] or [expected[name]]
        fields[name] = column, _AsType(name, _united(name, [example.type for example in examples]))
        if pa.types.is_dictionary(kind := fields[name][1].type):
            categories[name] = categories_of([example.cast(kind) for example in examples])
    return DaskTable(frame, fields, sum(rows for rows, _ in surveys), categories)


def _expected(name: str, empty: pd.Series) -> pa.Array:
    """Return an empty array of the type that the meta promises."""
    return pa.nulls(0) if has_unknown_categories(empty.dtype) else _emptied(to_arrow(name, empty))


def _of_each_partition(frame: Any, function: Callable[[pd.DataFrame], _Found], client: Client) -> list[_Found]:
    def attempt(partition: pd.DataFrame) -> _Found | Error:
        try:
            return function(partition)
        except Error as problem:  # Dask would log it on the worker, as if something were broken.
            return problem

    try:
        futures = client.compute(list(map(delayed(attempt), frame.to_delayed())))
        found: list[Any] = waited_for(client, lambda: client.gather(futures))
    except CancelledError as problem:
        raise Error(
            "cannot compute the Dask DataFrame: the session's cluster does not have all of its partitions. "
            "They were persisted on another cluster, or have been lost or cancelled."
        ) from problem
    except Exception as problem:  # The user's own functions may raise anything.
        raise Error(f"cannot compute the Dask DataFrame: {type(problem).__name__}: {problem}") from problem
    if failures := [failure for failure in found if isinstance(failure, Error)]:
        raise failures[0]
    return found


def _survey(
    columns: Mapping[str, FrameColumn], expected: Mapping[str, pa.Array], frame: pd.DataFrame
) -> tuple[int, dict[str, pa.Array]]:
    """Return a partition's number of rows, and an empty array for each column that has values."""
    found = {}
    for name, column in columns.items() if len(frame) else ():
        array = to_arrow(name, column.of(frame))
        if pa.types.is_floating(array.type) and pa.types.is_integer(promised := expected[name].type):
            with contextlib.suppress(pa.ArrowInvalid):  # pandas makes floats of integers when some are missing.
                array = array.cast(promised)
        if array.null_count < len(array):
            found[name] = _emptied(array)
    return len(frame), found


def _emptied(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return an empty array with the same type and categories."""
    if isinstance(array, pa.DictionaryArray):
        return pa.DictionaryArray.from_arrays(pa.array([], pa.int32()), array.dictionary, ordered=array.type.ordered)
    return pa.nulls(0, array.type)


def _united(name: str, kinds: Sequence[pa.DataType]) -> pa.DataType:
    united = kinds[0]
    for kind in kinds[1:]:
        if (wider := united_type(united, kind)) is None:
            raise Error(f"column {name} of the Dask DataFrame is {united} in one partition and {kind} in another")
        united = wider
    return united


@dataclass(frozen=True)
class _AsType:
    name: str
    type: pa.DataType

    def __call__(self, series: pd.Series) -> pa.Array | pa.ChunkedArray:
        """Convert a partition's column to `type`. It is checked each time, since each query recomputes the frame."""
        array = to_arrow(self.name, series)
        if array.null_count == len(array):
            return pa.nulls(len(array))
        if logical_type(array.type) == logical_type(self.type):
            return array
        is_whole_float = pa.types.is_floating(array.type) and pa.types.is_integer(self.type)
        try:
            if is_whole_float or united_type(self.type, array.type) == self.type:
                is_coded = pa.types.is_dictionary(self.type)
                return to_arrow(self.name, series, self.type.value_type if is_coded else self.type)
            problem = f"it is {array.type}. Register the frame again if it has changed"
        except (Error, *CONVERSION_ERRORS) as failure:
            problem = str(failure)
        raise Error(f"column {self.name} of a partition of the Dask DataFrame does not fit {self.type}: {problem}")
