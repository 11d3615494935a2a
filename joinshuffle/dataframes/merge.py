"""`js.merge` checks its arguments, plans the join, and returns it as a Dask DataFrame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import dask.dataframe as dd
import pandas as pd

from joinshuffle.cluster.dask_internals.frame_metadata import name_of
from joinshuffle.dataframes.carriers import Pickled
from joinshuffle.dataframes.merge_layout import KINDS, SIDES, Layout, layout_of
from joinshuffle.dataframes.merge_plan import Merged
from joinshuffle.dataframes.operands import Operand, operand_of
from joinshuffle.dataframes.validation import UNIQUE_SIDES, check_unique
from joinshuffle.errors import Error
from joinshuffle.execution.driver.engine import shared_engine
from joinshuffle.plan.nodes import Query

_ORIGIN = "_joinshuffle_origin"  # A result keeps its Dask name and its merge under this attribute.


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
    broadcast: bool | None = None,
) -> dd.DataFrame:
    """Return the result of `pandas.merge`, in any row order, as a lazy Dask DataFrame. Missing keys match each other.

    `validate` is checked at once. `broadcast=True` copies the smaller side to every worker, and False shuffles both.
    """
    if sort:
        raise Error("js.merge gives rows in any order. Sort its result with sort_values instead of sort=True.")
    if how not in list(KINDS):
        raise Error(f"how must be one of {', '.join(KINDS)}, not {how!r}.")
    if validate is not None and validate not in list(UNIQUE_SIDES):
        raise Error(f"validate must be one of {', '.join(UNIQUE_SIDES)}, not {validate!r}.")
    frames = [side.to_frame() if isinstance(side, pd.Series | dd.Series) else side for side in (left, right)]
    engine = shared_engine()
    operands = [operand_of(frame, name, engine.client) for frame, name in zip(frames, SIDES, strict=True)]
    keys = {"on": on, "left_on": left_on, "right_on": right_on, "left_index": left_index, "right_index": right_index}
    layout = layout_of([operand.meta for operand in operands], how, keys | {"suffixes": suffixes}, indicator)
    operands = [_earlier_merge(frames[side], side, layout) or operands[side] for side in (0, 1)]
    merged = Merged(operands, layout, broadcast)
    if validate:
        check_unique(engine, merged, validate)

    requests = merged.assembly.requests
    plan, columns = merged.planned(dict.fromkeys(requests.values()))
    outputs = tuple((name, columns[request]) for name, request in requests.items() if request in columns)
    pickles = {column for request, column in columns.items() if isinstance(request.encoding, Pickled)}
    query = Query(plan, outputs, text="-- js.merge")
    result: dd.DataFrame = engine.to_dask(query, merged.assembly, merged.meta, unstable=pickles)
    object.__setattr__(result, _ORIGIN, (name_of(result), merged))
    return result


def _earlier_merge(frame: Any, side: int, layout: Layout) -> Operand | None:
    """Return the merge that made `frame`, if its plan can be continued. A change in place rules that out."""
    origin: tuple[str, Merged] | None = vars(frame).get(_ORIGIN)
    if origin is None or origin[0] != name_of(frame):
        return None
    return origin[1] if all(origin[1].can_give(slot.position) for slot in layout.slots if slot.side == side) else None
