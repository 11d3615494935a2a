"""`js.merge` and `js.merge_asof` check their arguments, and return a step that is planned only when it is computed."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import dask.dataframe as dd
import pandas as pd

from joinshuffle.cluster.dask_internals.frame_expressions import step_of, token_of
from joinshuffle.cluster.dask_internals.frame_steps import Step
from joinshuffle.dataframes.merges.early_checks import check_keys, checked_nearness
from joinshuffle.dataframes.merges.merge_dtypes import merged_meta
from joinshuffle.dataframes.merges.merge_layout import KINDS, SIDES, Layout, asof_layout_of, layout_of
from joinshuffle.dataframes.merges.merge_spec import MergeSpec
from joinshuffle.dataframes.running.lowering import lowered
from joinshuffle.dataframes.validation import UNIQUE_SIDES, check_unique
from joinshuffle.errors import Error
from joinshuffle.execution.driver.dealing import checked_partitions

_PANDAS_PARTITION_BYTES = 32 << 20
_SHUFFLE_METHODS = (None, "p2p", "tasks", "disk")


def merge(
    left: Any,
    right: Any,
    how: str = "inner",
    on: Any = None,
    left_on: Any = None,
    right_on: Any = None,
    left_index: bool = False,
    right_index: bool = False,
    sort: bool = False,
    suffixes: Sequence[str | None] = ("_x", "_y"),
    *,
    indicator: bool | str = False,
    validate: str | None = None,
    broadcast: bool | float | None = None,
    npartitions: int | None = None,
    shuffle_method: str | None = None,
) -> dd.DataFrame:
    """Return the result of `pandas.merge` as a lazy Dask DataFrame. Missing keys match each other.

    `validate` is checked at once. `broadcast=True` copies the smaller side to every worker, and False shuffles both.
    A float for `broadcast`, and `shuffle_method`, are taken as Dask takes them, but measured sizes decide instead.
    """
    if sort:
        raise Error("js.merge does not sort. Sort its result with sort_values instead of sort=True.")
    _check_choice("how", how, list(KINDS))
    _check_choice("validate", validate, [None, *UNIQUE_SIDES])
    _check_choice("shuffle_method", shuffle_method, _SHUFFLE_METHODS)
    if not isinstance(broadcast, numbers.Real | None):
        raise Error(f"broadcast must be True, False, a number or None, not {broadcast!r}.")
    options = {"on": on, "left_on": left_on, "right_on": right_on, "left_index": left_index, "right_index": right_index}
    options["suffixes"] = suffixes
    inputs = _inputs(left, right, options)
    layout = layout_of([side.meta for side in inputs], how, options, indicator)
    forced = broadcast if isinstance(broadcast, bool) else None
    spec = _spec(inputs, layout, npartitions, broadcast=forced)
    if validate:
        check_unique(spec, validate)
    return step_of(spec).collection  # type: ignore[no-any-return]


def merge_asof(
    left: Any,
    right: Any,
    on: Any = None,
    left_on: Any = None,
    right_on: Any = None,
    left_index: bool = False,
    right_index: bool = False,
    by: Any = None,
    left_by: Any = None,
    right_by: Any = None,
    suffixes: Sequence[str | None] = ("_x", "_y"),
    tolerance: Any = None,
    allow_exact_matches: bool = True,
    direction: str = "backward",
    *,
    npartitions: int | None = None,
) -> dd.DataFrame:
    """Return the result of `pandas.merge_asof` as a lazy Dask DataFrame, in the order of `left`.

    Neither side has to be sorted. Of right rows that tie, it takes the one that pandas takes after a stable sort.
    """
    options = {"on": on, "left_on": left_on, "right_on": right_on, "left_index": left_index, "right_index": right_index}
    options |= {"by": by, "left_by": left_by, "right_by": right_by, "suffixes": suffixes}
    inputs = _inputs(left, right, options)
    layout = asof_layout_of([side.meta for side in inputs], options)
    nearness = checked_nearness(inputs, layout, direction, tolerance, allow_exact_matches)
    return step_of(_spec(inputs, layout, npartitions, nearness=nearness)).collection  # type: ignore[no-any-return]


def _check_choice(name: str, given: Any, choices: Sequence[str | None]) -> None:
    if not isinstance(given, str | None) or given not in choices:
        raise Error(f"{name} must be one of {', '.join(filter(None, choices))}, not {given!r}.")


def _inputs(left: Any, right: Any, options: dict[str, Any]) -> tuple[Step, Step]:
    frames = [side.to_frame() if isinstance(side, pd.Series | dd.Series) else side for side in (left, right)]
    for frame, name in zip(frames, SIDES, strict=True):
        if not isinstance(frame, pd.DataFrame | dd.DataFrame):
            raise Error(f"The {name} side must be a pandas or Dask DataFrame, not {type(frame).__name__}.")
    # Dask sorts a pandas frame whose index meets known divisions, so that the result can keep them.
    is_by_indexes = options["left_index"] and options["right_index"]
    sorts = is_by_indexes and any(isinstance(frame, dd.DataFrame) and frame.known_divisions for frame in frames)
    first, second = (
        Step.of(frame) if isinstance(frame, dd.DataFrame) else _of_pandas(frame, sorts) for frame in frames
    )
    return first, second


def _of_pandas(frame: pd.DataFrame, sorts: bool) -> Step:
    partitions = math.ceil(frame.memory_usage().sum() / _PANDAS_PARTITION_BYTES) if len(frame) > 1 else 1
    can_sort = frame.index.dtype != object and frame.index.nlevels == 1 and not frame.index.hasnans
    return Step.of_pandas(frame.sort_index(kind="stable") if sorts and can_sort else frame, max(partitions, 1))


def _spec(inputs: tuple[Step, Step], layout: Layout, npartitions: Any, **options: Any) -> MergeSpec:
    npartitions = checked_partitions(npartitions)
    check_keys(inputs, layout)
    token = token_of(
        list(inputs),
        repr(layout.kind),
        layout.keys,
        layout.index,
        list(layout.labels),
        layout.columns,
        npartitions,
        options,
    )
    meta = merged_meta([side.meta for side in inputs], layout)
    return MergeSpec(inputs, layout, meta, token, lowered, npartitions, **options)
